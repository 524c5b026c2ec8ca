package ucpsig

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"github.com/felixge/httpsnoop"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
)

// REST protects a handler of UCP's REST API. For each request it verifies the
// signature, authenticates, negotiates, runs api once for each Idempotency-Key, and
// signs the response to completing a checkout. Catalog reads need no key.
//
// Whatever api answers is stored and given to every retry, except a 401, 307, 308, 429,
// or 503 with Retry-After, which all say that nothing was done. If api writes nothing,
// the answer is 500. Mount compression outside the result, not inside it.
func (m *Merchant) REST(api http.Handler) http.Handler {
	h := m.once.Middleware(m.checkMandates(ap2.REST, mustAnswer(api, rejectREST)))
	h = m.responses.Middleware(m.signCheckouts(ap2.REST, h))
	return observed(m.cfg.Observe, m.verifier.Middleware(m.negotiate(h, false)))
}

// MCP protects a streamable HTTP handler of UCP's MCP tools, as [Merchant.REST] does.
// A call runs once if it has a key in its meta, and completing or cancelling needs one.
// A session serves only the caller who opened it. Only JSON replies can be signed, so
// set the Go SDK's JSONResponse.
func (m *Merchant) MCP(tools http.Handler) http.Handler {
	calls := m.checkMandates(ap2.MCP, mustAnswer(tools, rejectMCP))
	return observed(m.cfg.Observe, m.mcp.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			calls.ServeHTTP(w, r)
		} else {
			tools.ServeHTTP(w, r) // a stream may well have nothing to say
		}
	})))
}

// checkMandates goes inside the guard, so that a retry is replayed after its mandate has expired.
func (m *Merchant) checkMandates(binding ap2.Binding, next http.Handler) http.Handler {
	if m.ap2 == nil {
		return next
	}
	return m.ap2.CheckMandates(binding, next)
}

// signCheckouts goes outside the guard, so that a failure to sign loses no outcome.
func (m *Merchant) signCheckouts(binding ap2.Binding, next http.Handler) http.Handler {
	if m.ap2 == nil {
		return next
	}
	return m.ap2.SignCheckouts(binding, next)
}

func rejectMCP(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	noteRefusal(r, err)
	mcpauth.Reject(w, r, err)
}

// assemble makes the layers for m's config and policy.
func (m *Merchant) assemble() error {
	cfg := &m.cfg
	verifier, err := signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{cfg.Origin}, StrippedPrefix: cfg.StrippedPrefix, Profiles: m.party.profiles,
		MaxAge: cfg.MaxAge, Limits: cfg.Limits, Budget: cfg.Budget, Credentials: cfg.Authenticate,
		AllowAnonymous: cfg.AllowAnonymous, InsecureReportOnly: cfg.InsecureReportOnly,
		ContinueURL: cfg.ContinueURL, Reject: rejectREST, Observe: m.noteChecked, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	if m.verifier, err = verifier.WithPolicy(signature.Policy{RequireHeaders: m.policy.RequireHeaders}); err != nil {
		return err
	}
	if m.responses, err = m.responseSigner(completesCheckout, rejectREST); err != nil {
		return err
	}
	replies, err := m.responseSigner(func(r *http.Request) bool { return mcpauth.CallFrom(r.Context()).Operation == "complete_checkout" }, rejectMCP)
	if err != nil {
		return err
	}
	once := idempotency.Config{
		Store: cfg.Store, Scope: m.scope, RefuseSecondRun: !cfg.AllowSecondRun, Retention: cfg.Retention, Lease: cfg.Lease,
		MaxBodyBytes: cfg.Limits.MaxBodyBytes, Budget: cfg.Budget, Logger: cfg.Logger,
	}
	if cfg.InsecureReportOnly {
		once.InsecureReportOnly = m.report
	}
	m.mcp, err = mcpauth.New(mcpauth.Config{
		Verifier: m.verifier, Idempotency: once, BindSessions: true, Reject: rejectMCP,
		Before: func(next http.Handler) http.Handler {
			return m.negotiate(replies.Middleware(m.signCheckouts(ap2.MCP, next)), true)
		},
	})
	if err != nil {
		return err
	}
	once.Exempt, once.NotDone, once.Reject = m.readsOnly, notApplied, rejectREST
	m.once, err = idempotency.New(once)
	return err
}

func (m *Merchant) responseSigner(always func(*http.Request) bool, reject signature.RejectFunc) (*signature.ResponseSigner, error) {
	return signature.NewResponseSigner(signature.ResponseSignerConfig{
		SignerFor: func(r *http.Request) (*signature.Signer, error) {
			if m.cfg.SignAllResponses || always(r) {
				return m.party.signer(), nil
			}
			return nil, nil
		},
		BindRequest: m.cfg.BindResponses, Verifier: m.verifier, NoTransform: true, Budget: m.cfg.Budget, Reject: reject, Logger: m.cfg.Logger,
	})
}

func (m *Merchant) noteChecked(r *http.Request, checked signature.Outcome) {
	noteSender(r, checked)
	anonymous := checked.Err != nil && checked.Err.Code == signature.CodeSignatureMissing && m.cfg.AllowAnonymous
	if checked.Err != nil && !anonymous {
		noteRefusal(r, checked.Err)
	}
}

// refused is for refusals that no other package logs.
func (m *Merchant) refused(r *http.Request, err *signature.Error) {
	noteRefusal(r, err)
	if m.cfg.Logger != nil {
		m.cfg.Logger.WarnContext(r.Context(), "ucpsig: request refused", "method", r.Method, "path", r.URL.Path, "error", err)
	}
}

// report keeps the first reason, since that is the one that would have been sent.
func (m *Merchant) report(r *http.Request, err *signature.Error) {
	if m.cfg.Logger != nil {
		m.cfg.Logger.WarnContext(r.Context(), "ucpsig: request would be refused", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	if outcomeOf(r).Code == "" {
		noteRefusal(r, err)
	}
}

// scope gives callers without an identity a scope at this shop that no signer shares.
func (m *Merchant) scope(r *http.Request) string {
	if _, identified := signature.IdentityFrom(r.Context()); identified {
		return ""
	}
	return "anonymous at " + m.cfg.Origin
}

func completesCheckout(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.EqualFold(path.Base(r.URL.Path), "complete")
}

// readsOnly matches the path as it was sent, so that no ID can pass for a catalog route.
func (m *Merchant) readsOnly(r *http.Request) bool {
	parent, operation := path.Split(r.URL.EscapedPath())
	return r.Method == http.MethodPost && (m.policy.ReadOnly ||
		strings.HasSuffix(parent, "/catalog/") && (operation == "search" || operation == "lookup" || operation == "product"))
}

// notApplied picks the statuses that ask for the same request again, with other
// credentials or at another URL (RFC 9110 sections 15.4 and 15.5.2).
func notApplied(_ *http.Request, resp *idempotency.Response) bool {
	return resp.Status == http.StatusUnauthorized || resp.Status == http.StatusTemporaryRedirect || resp.Status == http.StatusPermanentRedirect
}

// mustAnswer turns a handler's silence into a 500, and drops what is written after the
// handler has returned. Both happen when a router such as echo handles errors further out.
func mustAnswer(next http.Handler, reject signature.RejectFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var answered, returned atomic.Bool
		open := func() bool {
			answered.Store(true)
			return !returned.Load()
		}
		next.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
			WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
				return func(status int) {
					if status/100 == 1 && status != http.StatusSwitchingProtocols || open() {
						next(status)
					}
				}
			},
			Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
				return func(p []byte) (int, error) {
					if !open() {
						return 0, io.ErrClosedPipe
					}
					return next(p)
				}
			},
			ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
				return func(src io.Reader) (int64, error) { open(); return next(src) }
			},
			Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
				return func() { open(); next() }
			},
			Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
				return func() (net.Conn, *bufio.ReadWriter, error) { open(); return next() }
			},
		}), r)
		if returned.Store(true); !answered.Load() {
			reject(w, r, signature.NewError(idempotency.CodeResponseNotKept,
				"the handler gave no answer, and the request may have had its effect; read the resource to learn the result", r.Context().Err()))
		}
	})
}
