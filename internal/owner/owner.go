// Package owner decides whether two profile URLs are one platform, which has a URL for each
// release of UCP that it speaks.
package owner

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

// A Claimant is a platform that wants to count as another.
type Claimant struct {
	URL string        // normalized
	Key jwk.PublicKey // the key that signed its request, or the zero key
}

// Is reports whether c counts as the platform at a trusted, normalized URL. Only what that
// URL's profile says is evidence, because the claimant can publish whatever it likes.
func (c Claimant) Is(ctx context.Context, trusted string, profiles profile.Source) (bool, error) {
	if c.URL == trusted {
		return true, nil
	}
	var keyID string // naming it refreshes a cached profile that is from before a rotation
	mayShareKey := c.Key.ID() != "" && differByRelease(c.URL, trusted)
	if mayShareKey {
		keyID = c.Key.ID()
	}
	document, err := profiles.Profile(ctx, trusted, keyID)
	if err != nil {
		return false, err
	}
	for _, listed := range document.SupportedVersions() {
		if normal, _ := profile.NormalizeURL(listed); normal == c.URL {
			return true, nil
		}
	}
	isTheKey := func(e jwk.Entry) bool { return e.Err == nil && e.Key.Thumbprint() == c.Key.Thumbprint() }
	return mayShareKey && slices.ContainsFunc(document.Keys().Entries(), isTheKey), nil
}

// differByRelease reports whether two URLs are the same, but for one segment of the path that
// names a release. One of them may lack that segment.
func differByRelease(a, b string) bool {
	pathA, queryA, _ := strings.Cut(a, "?")
	pathB, queryB, _ := strings.Cut(b, "?")
	if queryA != queryB || httpx.OriginOf(a) != httpx.OriginOf(b) {
		return false
	}
	x := strings.Split(strings.TrimSuffix(pathA, "/"), "/")
	y := strings.Split(strings.TrimSuffix(pathB, "/"), "/")
	if len(x) < len(y) {
		x, y = y, x
	}
	at := 0
	for at < len(y) && x[at] == y[at] {
		at++
	}
	if at == len(x) || !isRelease(x[at]) {
		return false
	}
	if len(x) == len(y) {
		return isRelease(y[at]) && slices.Equal(x[at+1:], y[at+1:])
	}
	return slices.Equal(x[at+1:], y[at:])
}

func isRelease(segment string) bool {
	_, err := time.Parse(time.DateOnly, segment)
	return err == nil
}
