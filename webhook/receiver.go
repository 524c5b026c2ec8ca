package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// CodeOrderNotOwned is sent with status 403 when an order is unknown, or is another
// business's. The two look alike, so that nobody can probe for order IDs. UCP has no code
// for this.
const CodeOrderNotOwned signature.Code = "order_not_owned"

// ErrUnknownOrder is what ReceiverConfig.Owner returns for an order that it has no record of.
var ErrUnknownOrder = errors.New("unknown order")

// A Claim is a business's statement that an order is its own.
type Claim struct {
	Signer     string // its normalized profile URL; order IDs are unique only within one business
	OrderID    string
	CheckoutID string // empty if the body has none, or is ambiguous about it
}

// ReceiverConfig configures a [Receiver]. Verifier and Owner are required.
type ReceiverConfig struct {
	// Verifier checks each event's signature. A webhook must always be signed, so its
	// settings for anonymous callers, other credentials and report-only mode do not apply.
	Verifier *signature.Verifier

	// Owner returns the profile URL of the business that the order was placed with,
	// from your own records. [ErrUnknownOrder] gives 403. Any other error, such as
	// "not committed yet", gives 503, which senders retry.
	Owner func(ctx context.Context, c Claim) (profileURL string, err error)

	// OwnerProfiles lets your own merchants in when the Verifier's budget for fetching
	// unknown profiles is spent, as after a restart. Owner is then also asked before the
	// signature is checked, so it must only read. If it names the sender, the profile is
	// taken from here. Give it the Approved view of the Verifier's [profile.Resolver].
	OwnerProfiles profile.Source

	// Budget limits the bodies of the events that are being handled, each of which counts
	// twice because Event has a copy. By default the Receiver has its own.
	Budget *signature.Budget

	// Store remembers events for 48 hours, to drop duplicates. By default the latest 100,000 are
	// remembered in memory, which replicas do not share. It can be the one that guards requests.
	// While it is full, new events are accepted without being remembered.
	Store idempotency.Store

	// RequireEventHeaders refuses events without a covered Webhook-Id and
	// Webhook-Timestamp, which Playground-style senders lack. A signer whose profile
	// is a draft, or is dated 2026-10-16 or later, needs them whatever this says.
	RequireEventHeaders bool

	// AllowUncoveredAgent accepts a signature that leaves UCP-Agent out, as the
	// specification's own example does. Ownership is checked all the same.
	AllowUncoveredAgent bool

	Reject signature.RejectFunc // writes a refusal; the default is UCP's REST error body
	Logger *slog.Logger         // is told of refusals and store failures
}

// A Receiver accepts order webhooks for a platform. It is safe for concurrent use.
type Receiver struct {
	cfg        ReceiverConfig
	duplicates *dedup
}

// NewReceiver returns a Receiver, or an error that says what is wrong with cfg.
func NewReceiver(cfg ReceiverConfig) (*Receiver, error) {
	if cfg.Verifier == nil {
		return nil, errors.New("ReceiverConfig.Verifier is required; make one with your platform's origin")
	}
	if cfg.Owner == nil {
		return nil, errors.New("ReceiverConfig.Owner is required, or any store could report on any order")
	}
	policy := signature.Policy{RequireBusiness: true, AllowUncoveredAgent: cfg.AllowUncoveredAgent}
	cfg.Verifier = cfg.Verifier.WithPolicy(policy)
	cfg.Budget = httpx.BudgetOrDefault(cfg.Budget)
	cfg.Reject = refusal.Rejecter(cfg.Reject, cfg.Logger)
	return &Receiver{cfg: cfg, duplicates: newDedup(cfg.Store, cfg.Logger)}, nil
}

// Middleware runs next for each new event that its order's owner signed. next
// should record the event and return. If it writes nothing the answer is 202, or
// 503 if its context had ended by then.
//
// An event counts as seen only once next has answered 2xx. After that a duplicate
// gets 202 without next running, and while next runs, 503.
func (rc *Receiver) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := rc.verifySignature(r)
		if err != nil {
			rc.cfg.Reject(w, r, err)
			return
		}
		r = r.WithContext(signature.WithIdentity(r.Context(), id))
		account := httpx.OpenAccount(rc.cfg.Budget, id.Profile)
		defer account.Close()
		event, err := rc.readEvent(r, id, account)
		if err != nil {
			rc.cfg.Reject(w, r, err)
			return
		}
		ctx := context.WithValue(r.Context(), ctxkey.Event, event)
		err = rc.duplicates.serve(w, r.WithContext(ctx), next, duplicateKey(r, id, event), id.Profile)
		if err != nil {
			rc.cfg.Reject(w, r, err)
		}
	})
}

// duplicateKey returns what a duplicate has in common with e. It returns "" if nothing would
// tell a duplicate from an order that has returned to an earlier state. The body is part of
// the key, since some senders reuse an ID for later updates.
func duplicateKey(r *http.Request, id signature.Identity, e Event) string {
	for _, name := range []string{e.ID, coveredHeader(id, r, httpx.HeaderKey)} {
		if name != "" && !once.IsUnset(name) {
			sum := sha256.Sum256(e.Body)
			return once.Hash("webhook", id.Profile, id.Origin, name, string(sum[:]))
		}
	}
	return ""
}

// verifySignature returns the business that signed r.
func (rc *Receiver) verifySignature(r *http.Request) (signature.Identity, *signature.Error) {
	id, err := rc.cfg.Verifier.VerifyRequest(r)
	if err == nil {
		return id, nil
	}
	if errors.Is(err, profile.ErrBusy) && rc.cfg.OwnerProfiles != nil {
		// If this fails too, the first error stands. Any other would tell a forger that the
		// order exists.
		id, ok := rc.verifyAsOwner(r)
		if ok {
			return id, nil
		}
	}
	failure, _ := errors.AsType[*signature.Error](err) // as VerifyRequest promises
	return signature.Identity{}, asWebhookRefusal(*failure)
}

// verifyAsOwner gives a second chance to a business whose profile there was no budget to
// fetch. It asks Owner first, so the URL that it fetches is one from the user's own records.
func (rc *Receiver) verifyAsOwner(r *http.Request) (signature.Identity, bool) {
	account := httpx.OpenAccount(rc.cfg.Budget, "")
	defer account.Close()
	body, err := account.ReadBody(&r.Body, r.ContentLength, httpx.BodyLimit)
	if err != nil {
		return signature.Identity{}, false
	}
	claim, _, err := readOrder(body)
	if err != nil {
		return signature.Identity{}, false
	}
	claim.Signer, _ = profile.ParseAgent(r.Header) // the verifier has parsed it already
	if err := rc.checkOwner(r.Context(), claim); err != nil {
		return signature.Identity{}, false
	}
	verifier := rc.cfg.Verifier.WithPolicy(signature.Policy{Profiles: rc.cfg.OwnerProfiles})
	id, err := verifier.VerifyRequest(r)
	return id, err == nil
}

// asWebhookRefusal keeps a verifier's code, and gives it the status that senders act on.
func asWebhookRefusal(err signature.Error) *signature.Error {
	switch err.Code {
	case signature.CodeProfileUnreachable:
		err.Status = http.StatusServiceUnavailable
		err.RetryAfter = time.Second
	case signature.CodeUnavailable, signature.CodeBodyTooLarge, signature.CodeInvalidRequest:
		// These keep their own status.
	default:
		err.Status = http.StatusUnauthorized
	}
	if slices.Contains(err.Uncovered, "ucp-agent") {
		err.Message += " (a platform can waive ucp-agent with ReceiverConfig.AllowUncoveredAgent)"
	}
	err.ContinueURL = ""
	return &err
}

// readEvent returns the event in a request that id signed, if id owns its order. It charges
// the body and the event's copy of it to account.
func (rc *Receiver) readEvent(
	r *http.Request, id signature.Identity, account *httpx.Account,
) (Event, *signature.Error) {
	body, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited) // the verifier has limited it
	if err != nil {
		return Event{}, refusal.Body(err, httpx.Unlimited)
	}
	fits := account.Take(2 * int64(len(body)))
	if !fits {
		return Event{}, refusal.Body(httpx.ErrOverBudget, 0)
	}
	if encoding := httpx.ContentEncoding(r.Header); encoding != "" && !json.Valid(body) {
		message := fmt.Sprintf("the body is compressed (Content-Encoding %.20q); send the order's JSON as it is", encoding)
		return Event{}, signature.NewError(signature.CodeInvalidRequest, message, nil)
	}
	claim, idInBody, err := readOrder(body)
	if err != nil {
		return Event{}, signature.NewError(signature.CodeInvalidRequest, err.Error(), nil)
	}
	claim.Signer = id.Profile
	event := Event{
		ID:      cmp.Or(coveredHeader(id, r, headerID), idInBody),
		Time:    parseTime(coveredHeader(id, r, headerTime)),
		OrderID: claim.OrderID,
		Body:    bytes.Clone(body), // the handler may change it, and r.Body must stay as verified
	}
	if err := rc.checkEventHeaders(r, id, event); err != nil {
		return Event{}, err
	}
	if err := rc.checkOwner(r.Context(), claim); err != nil {
		return Event{}, err
	}
	return event, nil
}

// checkOwner checks that the user's records give the order to the claim's signer.
func (rc *Receiver) checkOwner(ctx context.Context, c Claim) *signature.Error {
	const notOwned = "this order is not known to belong to the signer's profile"
	owner, err := rc.cfg.Owner(ctx, c)
	if errors.Is(err, ErrUnknownOrder) {
		return signature.NewError(CodeOrderNotOwned, notOwned, err)
	}
	if err != nil {
		return signature.NewError(signature.CodeUnavailable, "the order's owner could not be looked up; try again", err)
	}
	normal, err := profile.NormalizeURL(owner)
	if err == nil && normal == c.Signer {
		return nil
	}
	if profile.IsBusinessURL(normal) || owner == "" {
		return signature.NewError(CodeOrderNotOwned, notOwned, nil)
	}
	mistake := fmt.Errorf("the Owner function returned %.200q, which is not a business's profile URL; "+
		"that is an origin and %s, as in Business.ProfileURL", httpx.WithoutQuery(owner), profile.WellKnownPath)
	if httpx.OriginOf(normal) == httpx.OriginOf(c.Signer) { // the sender retries a 503, so its event is not lost
		const message = "this platform has recorded the order's owner by its origin and not by its profile URL, " +
			"which its operator has to mend; try again"
		return signature.NewError(signature.CodeUnavailable, message, mistake)
	}
	return signature.NewError(CodeOrderNotOwned, notOwned, mistake)
}
