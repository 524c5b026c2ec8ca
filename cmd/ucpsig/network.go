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

// checkLocal refuses a profile URL on this machine before the library does, so
// that the error names the flag that allows it.
func checkLocal(network profile.Network, url string, fetching bool) error {
	u, err := httpx.ParseURL(url)
	if err != nil || network.AllowLoopback {
		return nil // the library says what is wrong with a broken URL
	}
	const hint = " (for local development, pass --allow-loopback)"
	if u.Scheme == "http" {
		return &profile.Error{Kind: profile.ErrInvalidURL, Message: "the profile URL must start with https://" + hint}
	}
	// A prefix may allow this machine too, and the library decides that.
	isRefusedHost := httpx.IsLoopback(u.Hostname()) && len(network.AllowPrefixes) == 0
	if fetching && isRefusedHost {
		return &profile.Error{Kind: profile.ErrInvalidURL, Message: "the profile URL's host is this machine" + hint}
	}
	return nil
}

const addressFlags = "; see --allow-loopback and --allow-prefix"

// networkHint names the flags that would let a fetch past the address guard.
func networkHint(err error) string {
	if errors.Is(err, netguard.ErrRefused) {
		return addressFlags
	}
	return ""
}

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
