package ucpsig

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// Webhooks returns the handler for your profile's webhook URL. It checks each event's
// signature, asks owner whose order it is, drops duplicates, and runs record, which gets
// the event from [webhook.EventFrom]. If record writes nothing, the answer is 202.
//
// owner returns the profile URL of the business that the order was placed with, from
// your own records, or [webhook.ErrUnknownOrder]. It should only read: when many unknown
// businesses call at once, it is also asked before the signature is checked, so that
// your own are not kept waiting behind strangers.
func (p *Platform) Webhooks(
	owner func(ctx context.Context, c webhook.Claim) (profileURL string, err error),
	record http.Handler,
) http.Handler {
	receiver, err := webhook.NewReceiver(webhook.ReceiverConfig{
		Verifier:            p.verifier,
		Owner:               owner,
		OwnerProfiles:       p.party.chosen,
		Store:               p.cfg.Store,
		Budget:              p.cfg.Budget,
		RequireEventHeaders: p.cfg.RequireEventHeaders,
		AllowUncoveredAgent: p.cfg.AllowUncoveredAgent,
		Reject:              rejectEvent,
		Logger:              p.cfg.Logger,
	})
	if err != nil || record == nil { // senders retry a 503, so no event is lost while this is mended
		return p.observing(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			const problem = "Platform.Webhooks was given no owner function or no handler"
			rejectEvent(w, r, signature.NewError(signature.CodeUnavailable, problem, err))
		}))
	}
	return p.observing(receiver.Middleware(record))
}

func rejectEvent(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	outcomeOf(r).noteRefusal(err)
	err.ServeHTTP(w, r)
}

// outcomeOf returns the Outcome in which the receiver's hooks note what became of an event.
func outcomeOf(r *http.Request) *Outcome {
	if o, ok := r.Context().Value(ctxkey.Outcome).(*Outcome); ok {
		return o
	}
	return new(Outcome)
}

// observing tells Observe how each request to next has ended.
func (p *Platform) observing(next http.Handler) http.Handler {
	if p.cfg.Observe == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o := &Outcome{Status: http.StatusInternalServerError} // if next panics
		r = r.WithContext(context.WithValue(r.Context(), ctxkey.Outcome, o))
		began := time.Now()
		defer func() {
			o.Failed = o.Status >= http.StatusInternalServerError
			o.Replayed = httpx.IsReplay(w.Header())
			o.Duration = time.Since(began)
			p.cfg.Observe(r, *o)
		}()
		o.Status = httpsnoop.CaptureMetrics(next, w, r).Code
	})
}

// webhookOrigin lets Host choose among the origins that our own profiles name. Behind
// a proxy that rewrites Host, it is that of the main profile's webhook URL.
func (p *Platform) webhookOrigin() func(*http.Request) (string, error) {
	urls := []string{p.party.url}
	for _, document := range p.party.documents() {
		urls = append(urls, document.WebhookURL())
	}

	byHost := map[string]string{}
	var fallback string
	for _, url := range urls {
		origin, err := originOf(url)
		if err != nil {
			continue // that profile has no webhook
		}
		_, host, _ := strings.Cut(origin, "://")
		byHost[host] = origin
		fallback = origin
	}
	return func(r *http.Request) (string, error) {
		return cmp.Or(byHost[strings.ToLower(r.Host)], fallback), nil
	}
}
