package ap2

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// MerchantConfig configures a [Merchant]. The first six fields are required.
type MerchantConfig struct {
	// ProfileURL is the business's own profile URL, which a mandate must name.
	ProfileURL string

	// Key returns the ES256 or ES384 key to sign with, and Profile returns the
	// profile as it is published. Both are asked each time, so keys can rotate.
	Key     func() *jwk.PrivateKey
	Profile func() *profile.Document

	// Negotiated returns the platform that a request names and what was agreed with
	// it by [profile.Negotiate]. It returns zero values if the request names none.
	Negotiated func(*http.Request) (platformURL string, platform *profile.Document, agreement profile.Agreement)

	// Checkout returns the JSON of the checkout or booking session with this id as it stands,
	// or nil if there is none. It needs at least id, currency, totals and line_items, with
	// the values that a response would have. Whatever it has of status, payment and
	// fulfillment is checked too. An error gives 503.
	Checkout func(ctx context.Context, id string) ([]byte, error)

	// Store remembers for 48 hours which checkouts were signed, so that a caller
	// cannot avoid the mandate by completing under a profile that lacks AP2. Use
	// the store of your idempotency guard.
	Store idempotency.Store

	// Trust reports whether the business takes a platform's word that the buyer
	// agreed. The URL is normalized as by [profile.NormalizeURL]. By default no
	// platform is trusted, so every mandate is refused.
	Trust func(ctx context.Context, platformURL string) bool

	// RequireMandate asks a mandate of every completion. By default one is needed
	// only if AP2 was negotiated for the request or for its checkout.
	RequireMandate bool

	// Profiles, if set, is asked for a trusted platform's profile again when a
	// mandate names a key that the negotiated profile lacks.
	Profiles profile.Source

	// OnRefusal is told of each refused request, and each checkout that could not be signed.
	OnRefusal func(*http.Request, *signature.Error)

	MaxBodyBytes int64             // of a request, a response or one event; the default is 4 MiB
	Budget       *signature.Budget // limits all bodies together; the default is one of its own
	Now          func() time.Time  // the default is time.Now
}

// A Merchant is the business's side of AP2, as two middlewares that go on either
// side of the idempotency guard. It is safe for concurrent use.
//
//	m.SignCheckouts(ap2.REST, guard.Middleware(m.CheckMandates(ap2.REST, api)))
type Merchant struct {
	cfg    MerchantConfig
	budget *httpx.Budget
	signed *once.Set // the checkouts and tasks that were made under AP2
}

// A Binding is the way that a handler takes UCP's operations.
type Binding bool

// The bindings.
const (
	REST Binding = false
	MCP  Binding = true
)

// NewMerchant returns a Merchant, or an error that says what to mend in cfg.
func NewMerchant(cfg MerchantConfig) (*Merchant, error) {
	var err error
	cfg.ProfileURL, err = profile.NormalizeURL(cfg.ProfileURL)
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.ProfileURL: %w", err)
	}
	hasFunctions := cfg.Key != nil && cfg.Profile != nil && cfg.Negotiated != nil && cfg.Checkout != nil
	if !hasFunctions || cfg.Store == nil {
		return nil, errors.New("for AP2, MerchantConfig needs Key, Profile, Negotiated, Checkout and Store")
	}
	if !usable(cfg.Key().Public()) {
		return nil, errKeyType
	}
	if err := config.Default("MerchantConfig.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	if cfg.OnRefusal == nil {
		cfg.OnRefusal = func(*http.Request, *signature.Error) {}
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	signed := once.NewSet(cfg.Store, once.SetConfig{
		Mark:         "signed",
		Value:        []byte("signed"),
		Retention:    48 * time.Hour, // a checkout lasts 6 hours unless it says otherwise
		StoreTimeout: once.StoreTimeout,
	})
	return &Merchant{cfg: cfg, budget: (*httpx.Budget)(cfg.Budget).OrDefault(), signed: signed}, nil
}

// An exchange is one request as it passes through either middleware.
type exchange struct {
	*Merchant
	binding wire.Binding
	w       http.ResponseWriter
	r       *http.Request
	account *httpx.Account

	platformURL string
	platform    *profile.Document
	agreement   profile.Agreement
	negotiated  bool // AP2 is in the agreement

	call     *wire.Call
	checkout []byte // as it stands, once it has been looked up
}

func (m *Merchant) middleware(binding Binding, next http.Handler, serve func(*exchange, http.Handler)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		x := &exchange{Merchant: m, w: w, r: r.WithContext(r.Context()), account: m.budget.Open(id.Profile)}
		defer x.account.Close()
		if binding == MCP {
			x.binding = wire.MCP
		}
		x.platformURL, x.platform, x.agreement = m.cfg.Negotiated(r)
		x.negotiated = Active(x.agreement.Capabilities)
		serve(x, next)
	})
}

func (x *exchange) readCall() *signature.Error {
	call, fault := x.binding.ReadIncoming(x.r, wire.Site{}, x.account, x.cfg.MaxBodyBytes)
	if fault != nil {
		return failureOf(fault)
	}
	x.call = call
	if call.Fault != nil {
		return failureOf(call.Fault)
	}
	return nil
}

func (x *exchange) readBody() ([]byte, *signature.Error) {
	data, err := x.account.ReadBody(&x.r.Body, x.r.ContentLength, x.cfg.MaxBodyBytes)
	if err != nil {
		return nil, httpx.BodyRefusal(signature.NewError, err, x.cfg.MaxBodyBytes)
	}
	return data, nil
}

func ambiguous(err error) *signature.Error {
	return refuse(signature.CodeInvalidRequest, "the request is malformed, or could be read in two ways: %v", err)
}

// refuseUnrun refuses a request whose handler has not run, and frees its key. A failure
// with status 200 is an outcome of the operation, which UCP puts in an envelope.
func (x *exchange) refuseUnrun(failure *signature.Error) {
	idempotency.MarkNotDone(x.r.Context())
	if idempotency.MayHaveRun(x.r.Context()) && failure.Code != signature.CodeUnavailable {
		failure = signature.NewError(idempotency.CodeResponseNotKept,
			"an earlier attempt at this request was interrupted and may have had its effect, and this one is refused "+
				"("+string(failure.Code)+"); read the resource to learn the result", failure)
	}
	x.cfg.OnRefusal(x.r, failure)
	if failure.Status == http.StatusOK {
		x.call.WriteErrorResult(x.w, x.envelope(failure))
		return
	}
	x.binding.Refuse(x.w, x.r, failure)
}

// envelope takes the shape that the agreed release gives capabilities_incompatible.
func (x *exchange) envelope(failure *signature.Error) []byte {
	agreement := x.agreement
	if agreement.Version == "" {
		agreement.Version = x.cfg.Profile().Version()
	}
	var body struct {
		UCP      json.RawMessage     `json:"ucp"`
		Status   string              `json:"status,omitempty"`
		Messages []map[string]string `json:"messages"`
	}
	_ = json.Unmarshal(agreement.Incompatible("", ""), &body) // it has this shape
	message := body.Messages[0]
	message["code"] = string(failure.Code)
	message["content"] = failure.Message
	if message["message"] != "" {
		message["message"] = failure.Message
	}
	data, _ := json.Marshal(body) // it was decoded from JSON
	return data
}

// The kinds of thing that the store remembers as made under AP2. These words are stored.
const (
	signedCheckout = "ap2 checkout"
	signedTask     = "ap2 task" // an MCP task whose result is a checkout
)

// markKey is stored, so it must never change.
func (x *exchange) markKey(kind, id string) string { return once.Hash(kind, x.cfg.ProfileURL, id) }

func (x *exchange) mark(kind, id string) error {
	err := x.signed.Add(x.r.Context(), x.markKey(kind, id), x.platformURL)
	return storeFailure(err)
}

func (x *exchange) isMarked(kind, id string) (bool, error) {
	marked, err := x.signed.Has(x.r.Context(), x.markKey(kind, id), x.platformURL)
	return marked, storeFailure(err)
}

func storeFailure(err error) error {
	if err == nil {
		return nil
	}
	return signature.NewError(signature.CodeUnavailable, "the record of signed checkouts is unavailable", err)
}
