package profile_test

import (
	"net/netip"
	"net/url"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

func TestBadConfigsSayHowToMendThem(t *testing.T) {
	for want, cfg := range map[string]profile.HandlerConfig{
		"Keys is empty": {Document: []byte(minimal)},
		"Document":      {Keys: public(newKey("a"))},
		"a minute":      {Document: []byte(minimal), Keys: public(newKey("a")), MaxAge: time.Second},
	} {
		_, err := profile.NewHandler(cfg)
		ErrorContains(t, err, want)
	}
	for want, cfg := range map[string]profile.ResolverConfig{
		"Timeout is negative": {Timeout: -1}, "128 KiB": {MaxBytes: 1}, "a minute": {MinTTL: time.Second}, "at least MinTTL": {MaxTTL: time.Second},
		"4 times": {CacheBytes: 1}, "needs Network.Proxy": {Network: profile.Network{InsecureProxyChecksHost: true}},
		"Proxy must be a URL": {Network: profile.Network{Proxy: &url.URL{Scheme: "socks5", Host: "localhost:1"}}},
		"invalid prefix":      {Network: profile.Network{AllowPrefixes: make([]netip.Prefix, 1)}},
	} {
		_, err := profile.NewResolver(cfg)
		ErrorContains(t, err, want)
	}
}
