package wire

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
)

// codeSessionNotFound is for a session that is unknown or is another caller's.
const codeSessionNotFound = "session_not_found"

// sessionMark is stored with each session.
const sessionMark = "session"

// SessionSet configures the set that holds sessions. A zero duration has its default.
func SessionSet(retention, storeTimeout time.Duration) once.SetConfig {
	return once.SetConfig{
		Mark:         sessionMark,
		Retention:    cmp.Or(retention, once.Retention),
		StoreTimeout: cmp.Or(storeTimeout, once.StoreTimeout),
	}
}

const headerSession = "Mcp-Session-Id"

// InSession reports whether r belongs to an MCP session.
func InSession(r *http.Request) bool { return len(r.Header[headerSession]) > 0 }

// A SessionOwner is the caller whom an MCP session may serve. The Go SDK gives every
// tool the context, and so the identity, of the request that opened the session.
type SessionOwner struct {
	Sessions *once.Set

	Profile string
	Origin  string
	Subject string
	Scope   string // only for a caller without a Profile
}

// key is stored, so it must never change.
func (o SessionOwner) key(h http.Header) string {
	return once.Hash(sessionMark, o.Profile, o.Origin, o.Subject, o.Scope, strings.Join(h[headerSession], "\n"))
}

// Check refuses a request that names a session which o did not open.
func (o SessionOwner) Check(r *http.Request) *Fault {
	if !InSession(r) {
		return nil
	}
	opened, err := o.Sessions.Has(r.Context(), o.key(r.Header), o.Profile)
	if err != nil {
		return &Fault{
			Code:    "unavailable",
			Message: "the session's owner could not be looked up, so nothing was run; try again",
			Err:     err,
		}
	}
	if !opened {
		return &Fault{Code: codeSessionNotFound, Message: "there is no such session for this caller; open a new one"}
	}
	return nil
}

// Record returns a writer that makes o the owner of a session which the response
// opens, before the client can use it.
func (o SessionOwner) Record(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	return httpx.BeforeHeader(w, func() {
		opened := w.Header().Get(headerSession)
		if opened != "" && opened != r.Header.Get(headerSession) {
			_ = o.Sessions.Add(r.Context(), o.key(w.Header()), o.Profile) // or else the client opens another
		}
	})
}
