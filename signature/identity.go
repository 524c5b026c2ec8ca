package signature

import (
	"context"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// An Identity is who sent a message. It shows that the sender controls Profile,
// which anyone can arrange for a URL of their own: what they may do is up to you.
type Identity struct {
	Profile  string            // the sender's profile URL, normalized
	KeyID    string            // empty if the sender was authenticated by other credentials than a signature
	Subject  string            // whom the sender acts for, from VerifierConfig.Credentials; else empty
	Origin   string            // which of our origins the request was for; empty for a response
	Created  time.Time         // when the sender says it signed; zero if it did not say
	Verified time.Time         // when its check ended, by the verifier's clock
	Document *profile.Document // the sender's profile, so that handlers need not fetch it

	signature *rfc9421.Signature
}

// Covers reports whether the signature covers a header field whole, or a
// derived component such as "@query". Do not trust a header unless Covers reports
// true for it, because anyone on the path could have changed it.
func (id Identity) Covers(name string) bool {
	return id.signature != nil && covers(id.signature, strings.ToLower(name), false)
}

type identityKey struct{}

// IdentityFrom returns the identity that the middleware established. It reports
// false for a request that was let through without one.
func IdentityFrom(ctx context.Context) (Identity, bool) {
	id, _ := ctx.Value(identityKey{}).(Identity)
	return id, id.Profile != ""
}

// WithIdentity returns a context that carries id, for middleware of your own
// built on [Verifier.VerifyRequest].
func WithIdentity(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, id)
}
