package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pquerna/cachecontrol/cacheobject"
	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
)

var checkCommand = command{
	name: "check", args: "DOMAIN|URL|FILE", minArgs: 1, maxArgs: 1,
	summary: "Audit a profile for signing: its hosting, keys and webhook URL.\nIt exits 1 if there are errors. Warnings alone exit 0.",
	example: "ucpsig check shop.example",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		asJSON := flags.Bool("json", false, "print one JSON object")
		newNetwork := c.networkFlags(flags)
		return func(args []string) error {
			network, err := newNetwork()
			if err != nil {
				return err
			}
			a := &audit{Target: args[0], Keys: []string{}, Errors: []finding{}, Warnings: []finding{}, network: network}
			if err := c.check(a); err != nil {
				return err
			}
			if a.OK = len(a.Errors) == 0; *asJSON {
				err = c.writeJSON(a)
			} else {
				err = c.write(a.text())
			}
			if err == nil && !a.OK {
				return errNo
			}
			return err
		}
	},
}

type finding struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type audit struct {
	OK       bool      `json:"ok"`
	Target   string    `json:"target"`
	Keys     []string  `json:"keys"` // the IDs of those that can verify
	Errors   []finding `json:"errors"`
	Warnings []finding `json:"warnings"`

	network profile.Network
}

func (a *audit) errorf(code, format string, args ...any) {
	a.Errors = append(a.Errors, finding{code, flagTerms.Replace(fmt.Sprintf(format, args...))})
}

func (a *audit) warnf(code, format string, args ...any) {
	a.Warnings = append(a.Warnings, finding{code, fmt.Sprintf(format, args...)})
}

func (a *audit) text() []byte {
	out := fmt.Appendf(nil, "%s\n", printable(a.Target))
	for _, id := range a.Keys {
		out = fmt.Appendf(out, "key      %s\n", printable(id))
	}
	for _, f := range a.Errors {
		out = fmt.Appendf(out, "error    %s: %s\n", f.Code, printable(f.Message))
	}
	for _, f := range a.Warnings {
		out = fmt.Appendf(out, "warning  %s: %s\n", f.Code, printable(f.Message))
	}
	return fmt.Appendf(out, "errors: %d, warnings: %d\n", len(a.Errors), len(a.Warnings))
}

// isFile takes a mistyped file name for one too, so that it is not looked up as a domain.
func isFile(target string) bool {
	if strings.Contains(target, "://") {
		return false
	}
	info, err := os.Stat(target)
	return err == nil && !info.IsDir() || target == "-" || strings.ContainsAny(strings.TrimSuffix(target, "/"), `/\`) ||
		slices.Contains([]string{".json", ".txt"}, strings.ToLower(filepath.Ext(target)))
}

func (c *cli) check(a *audit) error {
	if isFile(a.Target) {
		data, err := c.readText(a.Target)
		if err == nil {
			a.checkDocument(data)
		}
		return err
	}
	if !strings.Contains(a.Target, "://") {
		a.Target = "https://" + a.Target
	}
	if trimmed := strings.TrimSuffix(a.Target, "/"); strings.Count(trimmed, "/") == 2 {
		a.Target = trimmed + profile.WellKnownPath
	}
	url, err := profile.NormalizeURL(a.Target)
	if err != nil {
		a.errorf("invalid_url", "%v", err)
		return nil
	}
	if !strings.HasPrefix(url, "https:") {
		a.warnf("not_https", "plain http works only in local development")
	}
	if !profile.IsBusinessURL(url) {
		a.warnf("not_well_known", "only a platform may use this path; a business's is %s", profile.WellKnownPath)
	}
	if err := a.checkHosted(c.ctx, url); err != nil {
		a.errorf("unreachable", "%v", err)
	}
	return nil
}

func (a *audit) checkHosted(ctx context.Context, url string) error {
	transport, err := a.network.Transport()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // as long as verifiers wait
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true
	resp, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 == 3 {
		a.errorf("redirect", "it redirects (%d) to %.200q, and verifiers do not follow; serve it at this URL", resp.StatusCode, resp.Header.Get("Location"))
		return nil
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %d and not 200", resp.StatusCode)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, httpx.ProfileLimit+1))
	if err != nil {
		return fmt.Errorf("reading it: %w", err)
	}
	a.checkHeaders(resp.Header)
	a.checkDocument(data)
	return nil
}

func (a *audit) checkHeaders(h http.Header) {
	const want = `send "Cache-Control: public, max-age=300", or any max-age from 60`
	value := strings.Join(h["Cache-Control"], ", ")
	switch cc, err := cacheobject.ParseResponseCacheControl(value); {
	case err != nil || cc.PrivatePresent || cc.NoStore || cc.NoCachePresent || !cc.Public || cc.MaxAge < 60:
		a.errorf("cache_control", "Cache-Control is %.100q; %s", value, want)
	case max(cc.MaxAge, cc.SMaxAge) > 3600:
		a.warnf("long_max_age", "caches may keep a revoked key for %d seconds", max(cc.MaxAge, cc.SMaxAge))
	}
	if h.Get("ETag") == "" {
		a.warnf("no_etag", "without an ETag, verifiers download the whole profile at every refresh")
	}
	if kind := h.Get("Content-Type"); !strings.Contains(strings.ToLower(kind), "json") {
		a.warnf("content_type", "Content-Type is %.100q and not application/json", kind)
	}
}
