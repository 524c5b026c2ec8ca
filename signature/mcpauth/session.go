package mcpauth

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// CodeSessionNotFound is our code for the 404 that Config.BindSessions gives for a
// session that is unknown or is another caller's. The two look alike.
const CodeSessionNotFound signature.Code = "session_not_found"

const headerSession = "Mcp-Session-Id"

// sessions keeps a finished key in the store for each session and its opener.
type sessions struct {
	cfg    idempotency.Config
	engine *once.Engine
}

func newSessions(cfg idempotency.Config) *sessions {
	return &sessions{cfg, once.New(cfg.Store, once.Config{
		Wait: time.Second, StoreTimeout: cmp.Or(cfg.StoreTimeout, once.StoreTimeout), MaxUnsavedBytes: once.MaxUnsavedBytes, Logger: cfg.Logger,
	})}
}

func (s *sessions) begin(r *http.Request, h http.Header) (*once.Attempt, once.Record, error) {
	id, _ := signature.IdentityFrom(r.Context())
	scope := ""
	if s.cfg.Scope != nil && id.Profile == "" { // the server cannot tell an identity's scopes apart
		defer httpx.Preserve(r)()
		scope = s.cfg.Scope(r)
	}
	return s.engine.Begin(r.Context(), once.Claim{
		Key:         once.Hash("session", id.Profile, id.Origin, id.Subject, scope, strings.Join(h[headerSession], "\n")),
		Fingerprint: "session", Owner: id.Profile, Lease: once.Lease, Retention: cmp.Or(s.cfg.Retention, once.Retention),
	})
}

// check refuses a request that names a session which its sender did not open.
func (s *sessions) check(r *http.Request) *signature.Error {
	if len(r.Header[headerSession]) == 0 {
		return nil
	}
	switch unknown, found, err := s.begin(r, r.Header); {
	case found.State == once.Done:
		return nil
	case unknown == nil:
		return signature.NewError(signature.CodeUnavailable, "the session's owner could not be looked up, so nothing was run; try again", err)
	default:
		unknown.Release()
		return signature.NewError(CodeSessionNotFound, "there is no such session for this caller; open a new one", nil)
	}
}

// record makes r's sender the owner of a session that the response opens, before
// the client can use it. If the store fails, the client has to open another.
func (s *sessions) record(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	return httpx.BeforeHeader(w, func() {
		if opened := w.Header().Get(headerSession); opened != "" && opened != r.Header.Get(headerSession) {
			if a, _, _ := s.begin(r, w.Header()); a != nil {
				a.Complete(nil)
			}
		}
	})
}
