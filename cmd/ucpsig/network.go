package main

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/profile"
)

// networkFlags declares the flags of commands that fetch a profile, and returns the source that they set up.
func (c *cli) networkFlags(flags *pflag.FlagSet) *source {
	s := &source{}
	flags.BoolVar(&s.network.AllowLoopback, "allow-loopback", false, "allow profiles on this machine, also over http")
	const prefixUsage = "allow profiles in a private range, such as 10.0.0.0/8 (`CIDR`, repeatable)"
	flags.Func("allow-prefix", prefixUsage, func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		s.network.AllowPrefixes = append(s.network.AllowPrefixes, prefix)
		return err
	})
	flags.Func("cacert", "trust the certificate authorities in `FILE` and not the system's", func(path string) error {
		if path == "" {
			return nil
		}
		pem, err := c.readText(path)
		if err != nil {
			return err
		}
		s.network.RootCAs = x509.NewCertPool()
		if !s.network.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("it has no PEM certificate")
		}
		return nil
	})
	return s
}

// networkHint names the flags that would let a fetch past the address guard. A resolver
// does not tell the guard's refusal from a host that does not exist.
func networkHint(err error) string {
	refusal, fromResolver := errors.AsType[*profile.Error](err)
	isAboutHost := fromResolver && refusal.Is(profile.ErrInvalidURL) && refusal.Err != nil
	if isAboutHost || errors.Is(err, netguard.ErrRefused) {
		return addressFlags
	}
	return ""
}

const addressFlags = " (for this machine pass --allow-loopback, and for a private range --allow-prefix)"

// redirectTarget returns the whole URL that resp redirects to, without a query or password, or "".
func redirectTarget(resp *http.Response) string {
	to, err := resp.Location()
	if err != nil {
		return ""
	}
	return httpx.WithoutQuery(to.Redacted())
}

// parseOrigin returns an origin in its usual spelling. what names it in an error.
func parseOrigin(what, text string) (string, error) {
	u, err := httpx.ParseURL(text)
	if err != nil {
		return "", fmt.Errorf("%s %w, as in https://shop.example", what, err)
	}
	hasPathOrQuery := strings.Trim(u.Path, "/") != "" || u.RawQuery != ""
	if hasPathOrQuery || strings.Contains(u.Host, "*") {
		return "", fmt.Errorf("%s must be only a scheme and one host, as in https://shop.example", what)
	}
	return u.Scheme + "://" + u.Host, nil
}
