package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// CodeOrderNotOwned is our code for the 403: the order is unknown, or is another
// business's. The two look alike, so that nobody can probe for order IDs.
const CodeOrderNotOwned signature.Code = "order_not_owned"

// ErrUnknownOrder is for ReceiverConfig.Owner to return.
var ErrUnknownOrder = errors.New("unknown order")

const (
	headerID   = "Webhook-Id"
	headerTime = "Webhook-Timestamp"
)

// A Claim is a business's statement that an order is its own.
type Claim struct {
	Signer     string // its normalized profile URL; order IDs are unique only within one business
	OrderID    string
	CheckoutID string // empty if the body has none, or is ambiguous about it

	// Unverified reports that the signature has not been checked yet, so Owner must
	// record nothing. It is set only with ReceiverConfig.OwnerProfiles, and Owner is
	// asked again after the check.
	Unverified bool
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
	// unknown profiles is spent, as after a restart. Owner is then asked first, and if
	// it names the sender, the profile is taken from here. Give it the Approved view of
	// the Verifier's [profile.Resolver].
	OwnerProfiles profile.Source

	// Budget limits the bodies of the events that are being handled, each of which counts
	// twice because Event has a copy. Default: one of its own.
	Budget *signature.Budget

	// Store remembers events, to drop duplicates. Default: one in memory, which
	// replicas do not share. It can be the one that guards requests.
	Store     idempotency.Store
	Retention time.Duration // how long an event is remembered; default 48 hours

	// RequireEventHeaders refuses events without a covered Webhook-Id and
	// Webhook-Timestamp, which Playground-style senders lack. A signer whose profile
	// is dated 2026-10-16 or later needs them whatever this says.
	RequireEventHeaders bool

	// AllowUncoveredAgent accepts a signature that leaves UCP-Agent out, as the
	// specification's own example does. Ownership is checked all the same.
	AllowUncoveredAgent bool

	Reject signature.RejectFunc // default: UCP's REST error body
	Logger *slog.Logger         // is told of refusals and store failures
}

// A Receiver accepts order webhooks for a platform. It is safe for concurrent use.
type Receiver struct {
	cfg        ReceiverConfig
	duplicates *dedup
	budget     *httpx.Budget
	reject     signature.RejectFunc
}

// NewReceiver returns a Receiver.
func NewReceiver(cfg ReceiverConfig) (*Receiver, error) {
	if cfg.Verifier == nil {
		return nil, errors.New("ReceiverConfig.Verifier is required; make one with your platform's origin")
	}
	if cfg.Owner == nil {
		return nil, errors.New("ReceiverConfig.Owner is required, or any store could report on any order")
	}
	duplicates, err := newDedup(cfg.Store, cfg.Retention, cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("ReceiverConfig.%w", err)
	}
	policy := signature.Policy{RequireBusiness: true, AllowUncoveredAgent: cfg.AllowUncoveredAgent}
	if cfg.RequireEventHeaders {
		policy.RequireHeaders = []string{headerID, headerTime}
	}
	if cfg.Verifier, err = cfg.Verifier.WithPolicy(policy); err != nil {
		return nil, err
	}
	return &Receiver{cfg, duplicates, (*httpx.Budget)(cfg.Budget).OrDefault(), httpx.Rejecter(cfg.Reject, cfg.Logger)}, nil
}

// Middleware runs next for each new event that its order's owner signed. next
// should record the event and return. If it writes nothing the answer is 202, or
// 503 if its context had ended by then.
//
// An event counts as seen only once next has answered 2xx. After that a duplicate
// gets 202 without next running, and while next runs, 503.
func (rc *Receiver) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, event, held, err := rc.check(r)
		defer held.Close()
		if err == nil {
			ctx := context.WithValue(signature.WithIdentity(r.Context(), id), eventKey{}, event)
			err = rc.duplicates.serve(w, r.WithContext(ctx), next, eventKeyOf(r, id, event), id.Profile)
		}
		if err != nil {
			rc.reject(w, r, err)
		}
	})
}

// eventKeyOf returns what a duplicate has in common with e, or "" if nothing tells
// one from an order that has returned to an earlier state. The body is part of it,
// since some senders reuse an ID for later updates.
func eventKeyOf(r *http.Request, id signature.Identity, e Event) string {
	for _, name := range [...]string{e.ID, covered(id, r, "Idempotency-Key")} {
		if name != "" && !once.IsUnset(name) {
			sum := sha256.Sum256(e.Body)
			return once.Hash("webhook", id.Profile, id.Origin, name, string(sum[:]))
		}
	}
	return ""
}

// VerifyRequest checks the signature and the order's owner, as the middleware
// does, but does not drop duplicates. An error is a *signature.Error with the
// status to answer.
func (rc *Receiver) VerifyRequest(r *http.Request) (signature.Identity, Event, error) {
	id, event, held, err := rc.check(r)
	held.Close()
	if err != nil {
		return signature.Identity{}, Event{}, err
	}
	return id, event, nil
}

// check returns the account that holds the body, for its caller to close.
func (rc *Receiver) check(r *http.Request) (id signature.Identity, e Event, held *httpx.Account, failure *signature.Error) {
	id, err := rc.cfg.Verifier.VerifyRequest(r)
	if errors.Is(err, profile.ErrBusy) && rc.cfg.OwnerProfiles != nil {
		id, err = rc.verifyOwner(r, err)
	}
	if err != nil {
		refused, _ := errors.AsType[*signature.Error](err) // as VerifyRequest promises
		return id, e, held, webhookAnswer(*refused)
	}
	if e.Body, err = httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited); err != nil { // the verifier has limited it
		return id, e, held, httpx.BodyRefusal(signature.NewError, err, httpx.Unlimited)
	}
	if held = rc.budget.Open(id.Profile); !held.Take(2 * int64(len(e.Body))) {
		return id, e, held, httpx.BodyRefusal(signature.NewError, httpx.ErrOverBudget, 0)
	}
	e.Body = bytes.Clone(e.Body) // the handler may change it, and r.Body must stay as verified
	c, bodyID, err := readOrder(e.Body)
	if err != nil {
		return id, e, held, signature.NewError(signature.CodeInvalidRequest, err.Error(), nil)
	}
	c.Signer = id.Profile
	e.OrderID = c.OrderID
	e.ID = cmp.Or(covered(id, r, headerID), bodyID)
	e.Time = parseTime(covered(id, r, headerTime))
	if failure := rc.checkEventHeaders(r, id, e); failure != nil {
		return id, e, held, failure
	}
	return id, e, held, rc.checkOwner(r.Context(), c)
}

// checkEventHeaders requires Webhook-Id and Webhook-Timestamp where the config or the signer's release does.
func (rc *Receiver) checkEventHeaders(r *http.Request, id signature.Identity, e Event) *signature.Error {
	const timeForms = "Webhook-Timestamp must be in Unix seconds or RFC 3339"
	if !rc.cfg.RequireEventHeaders && !coversEventHeaders(id.Document.Version()) {
		if id.Covers(headerTime) && e.Time.IsZero() && rc.cfg.Logger != nil {
			rc.cfg.Logger.WarnContext(r.Context(), "ucpsig: an event has no time, because "+timeForms,
				"profile", httpx.WithoutQuery(id.Profile))
		}
		return nil
	}
	var uncovered []string
	for _, name := range [...]string{headerID, headerTime} {
		if !id.Covers(name) {
			uncovered = append(uncovered, strings.ToLower(name))
		}
	}
	if uncovered != nil {
		message := "in the signer's UCP release, the signature must also cover " + strings.Join(uncovered, ", ")
		refusal := signature.NewError(signature.CodeSignatureInvalid, message, nil)
		refusal.Uncovered = uncovered
		return refusal
	}
	if e.Time.IsZero() || covered(id, r, headerID) == "" {
		return signature.NewError(signature.CodeInvalidRequest, "Webhook-Id must not be empty, and "+timeForms, nil)
	}
	return nil
}

// coversEventHeaders reports whether senders on a UCP version must sign both event headers.
// The rule entered UCP's draft on 2026-10-16.
func coversEventHeaders(version string) bool {
	_, err := time.Parse(time.DateOnly, version)
	return version == "draft" || err == nil && version >= "2026-10-16"
}

// parseTime reads Unix seconds or RFC 3339, and returns the zero time for anything else.
func parseTime(text string) time.Time {
	// 36 bits reach past the year 4000, and keep out milliseconds.
	if seconds, err := strconv.ParseUint(text, 10, 36); err == nil {
		return time.Unix(int64(seconds), 0).UTC()
	}
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text)) // the RFC allows "t" and "z"
	if err != nil {
		return time.Time{}
	}
	return t.UTC()
}

// verifyOwner gives a second chance to a business whose profile there was no budget
// to fetch. The URL that it fetches is then one from the user's own records.
func (rc *Receiver) verifyOwner(r *http.Request, busy error) (signature.Identity, error) {
	account := rc.budget.Open("")
	defer account.Close()
	body, err := account.ReadBody(&r.Body, r.ContentLength, httpx.BodyLimit)
	if err != nil {
		return signature.Identity{}, busy
	}
	c, _, err := readOrder(body)
	c.Signer, _ = profile.ParseAgent(r.Header) // the verifier got past it
	if c.Unverified = true; err != nil || rc.checkOwner(r.Context(), c) != nil {
		return signature.Identity{}, busy
	}
	v, _ := rc.cfg.Verifier.WithPolicy(signature.Policy{Profiles: rc.cfg.OwnerProfiles}) // only RequireHeaders can be wrong
	if id, err := v.VerifyRequest(r); err == nil {
		return id, nil
	}
	return signature.Identity{}, busy // any other answer would tell a forger that the order exists
}

// covered returns a header as it was signed, or "" if it was not.
func covered(id signature.Identity, r *http.Request, name string) string {
	if !id.Covers(name) {
		return ""
	}
	lines := slices.Clone(r.Header[name])
	for i := range lines {
		lines[i] = strings.Trim(lines[i], " \t")
	}
	return strings.Join(lines, ", ")
}

// webhookAnswer keeps the code, and gives it the status that senders act on.
func webhookAnswer(err signature.Error) *signature.Error {
	switch err.Code {
	case signature.CodeProfileUnreachable:
		err.Status, err.RetryAfter = http.StatusServiceUnavailable, time.Second
	case signature.CodeUnavailable, signature.CodeBodyTooLarge, signature.CodeInvalidRequest:
	default:
		err.Status = http.StatusUnauthorized
	}
	if slices.Contains(err.Uncovered, "ucp-agent") {
		err.Message += " (a platform can waive ucp-agent with ReceiverConfig.AllowUncoveredAgent)"
	}
	err.ContinueURL = ""
	return &err
}

func (rc *Receiver) checkOwner(ctx context.Context, c Claim) *signature.Error {
	owner, err := rc.cfg.Owner(ctx, c)
	if err != nil && !errors.Is(err, ErrUnknownOrder) {
		return signature.NewError(signature.CodeUnavailable, "the order's owner could not be looked up; try again", err)
	}
	if err == nil {
		if owner, err = profile.NormalizeURL(owner); err == nil && owner == c.Signer {
			return nil
		}
	}
	return signature.NewError(CodeOrderNotOwned, "this order is not known to belong to the signer's profile", err)
}
