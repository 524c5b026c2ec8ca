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
	"github.com/ucpsig/ucpsig/internal/jsonobj"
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

	// Checkout returns the JSON of the checkout with this id as it stands, or nil
	// if there is none. It needs at least id, currency, totals and line_items, with
	// the values that a response would have. An error gives 503.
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
}

// A Binding is the way that a handler takes UCP's operations.
type Binding bool

// The bindings. On REST a checkout operation has "checkout-sessions" in its path,
// and on MCP its tool's name ends in "_checkout".
const (
	REST Binding = false
	MCP  Binding = true
)

// NewMerchant returns a Merchant, or an error that says what to mend in cfg.
func NewMerchant(cfg MerchantConfig) (*Merchant, error) {
	var err error
	if cfg.ProfileURL, err = profile.NormalizeURL(cfg.ProfileURL); err != nil {
		return nil, fmt.Errorf("MerchantConfig.ProfileURL: %w", err)
	}
	if cfg.Key == nil || cfg.Profile == nil || cfg.Negotiated == nil || cfg.Checkout == nil || cfg.Store == nil {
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
	return &Merchant{cfg, (*httpx.Budget)(cfg.Budget).OrDefault()}, nil
}

// An exchange is one request as it passes through either middleware.
type exchange struct {
	*Merchant
	operation
	binding Binding
	w       http.ResponseWriter
	r       *http.Request
	account *httpx.Account

	platformURL string
	platform    *profile.Document
	agreement   profile.Agreement
}

func (m *Merchant) middleware(binding Binding, next http.Handler, serve func(*exchange, http.Handler)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		x := &exchange{Merchant: m, binding: binding, w: w, r: r.WithContext(r.Context()), account: m.budget.Open(id.Profile)}
		defer x.account.Close()
		x.platformURL, x.platform, x.agreement = m.cfg.Negotiated(r)
		serve(x, next)
	})
}

func (x *exchange) readBody() ([]byte, *signature.Error) {
	data, err := x.account.ReadBody(&x.r.Body, x.r.ContentLength, x.cfg.MaxBodyBytes)
	if err != nil {
		return nil, httpx.BodyRefusal(signature.NewError, err, x.cfg.MaxBodyBytes)
	}
	return data, nil
}

func (x *exchange) readOperation() *signature.Error {
	var err error
	if x.binding == REST {
		x.operation, err = restOperation(x.r)
		return ambiguous(err)
	}
	body, failure := x.readBody()
	if failure != nil {
		return failure
	}
	x.operation, err = mcpOperation(x.r, body)
	return ambiguous(err)
}

func ambiguous(err error) *signature.Error {
	if err == nil {
		return nil
	}
	return refuse(signature.CodeInvalidRequest, "the request is malformed, or could be read in two ways: %v", err)
}

// turnAway refuses a request whose handler has not run, and frees its key.
func (x *exchange) turnAway(failure *signature.Error) {
	idempotency.MarkNotDone(x.r.Context())
	x.answer(failure)
}

// answer sends an error in the binding's form. One with status 200 is an outcome
// of the operation, which UCP puts in an envelope.
func (x *exchange) answer(failure *signature.Error) {
	x.cfg.OnRefusal(x.r, failure)
	data, _ := json.Marshal(failure) // strings always encode
	if failure.Status == http.StatusOK {
		data = x.envelope(failure)
	}
	switch {
	case x.binding == REST:
	case failure.Status == http.StatusOK:
		data = x.reply("result", fmt.Appendf(nil, `{"structuredContent":%s,"content":[{"type":"text","text":%s}]}`, data, jsonobj.Quote(string(data))))
	default:
		data = x.rpcError(failure)
	}
	httpx.WriteJSON(x.w, failure.Status, failure.RetryAfter, data)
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
	message["code"], message["content"] = string(failure.Code), failure.Message
	if message["message"] != "" {
		message["message"] = failure.Message
	}
	data, _ := json.Marshal(body) // it was decoded from JSON
	return data
}

func (x *exchange) rpcError(failure *signature.Error) []byte {
	code := -32000
	if failure.Status/100 == 4 {
		code = -32600
	}
	data, _ := json.Marshal(struct { // strings always encode
		*signature.Error
		RetryAfter int64 `json:"retry_after,omitempty"`
	}{failure, httpx.Seconds(failure.RetryAfter)})
	return x.reply("error", fmt.Appendf(nil, `{"code":%d,"message":%s,"data":%s}`, code, jsonobj.Quote(failure.Message), data))
}

func (x *exchange) reply(member string, value []byte) []byte {
	id, _ := json.Marshal(x.callID) // null if there is none
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"%s":%s}`, id, member, value)
}
