package signature

import (
	"context"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// An Identity says who sent a message. It proves only that the sender controls the URL
// in Profile. Anyone can publish a profile, so you decide what each one may do.
type Identity struct {
	Profile  string            // the sender's profile URL, normalized
	KeyID    string            // empty if the sender was authenticated by other credentials than a signature
	Subject  string            // whom the sender acts for, from VerifierConfig.Credentials; else empty
	Origin   string            // which of our origins the request was for; empty for a response
	Created  time.Time         // when the sender says it signed; zero if it did not say
	Verified time.Time         // when verification ended, by the verifier's clock
	Document *profile.Document // the sender's profile, so that handlers need not fetch it

	signature *rfc9421.Signature
}

// Covers reports whether the signature protects the whole of the named header, or a part
// of the request line such as "@query". Do not trust a header unless Covers reports true
// for it, because anyone on the path could have changed it.
func (id Identity) Covers(name string) bool {
	return id.signature != nil && covers(id.signature, strings.ToLower(name))
}

// IdentityFrom returns the identity that the middleware established. It reports
// false for a request that was let through without one.
func IdentityFrom(ctx context.Context) (Identity, bool) {
	id, _ := ctx.Value(ctxkey.Identity).(Identity)
	return id, id.Profile != ""
}

// WithIdentity returns a context that carries id, for middleware of your own
// built on [Verifier.Check].
func WithIdentity(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, ctxkey.Identity, id)
}
