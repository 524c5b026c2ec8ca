package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pquerna/cachecontrol/cacheobject"
	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
)

var checkCommand = command{
	name: "check", args: "DOMAIN|URL|FILE [DOMAIN|URL|FILE]", minArgs: 1, maxArgs: 2,
	summary: "Audit a profile: its hosting, validity, keys and webhook URL.\n" +
		"Given a business's and a platform's, also show what they would negotiate.\nIt exits 1 if there are errors. Warnings alone exit 0.",
	example: "ucpsig check shop.example platform.json",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		role := flags.String("role", "", "validate one profile for this `ROLE`, merchant or platform (default: the one that it fits)")
		asJSON := flags.Bool("json", false, "print one JSON object")
		newNetwork := c.networkFlags(flags)
		return func(args []string) error {
			network, err := newNetwork()
			if err != nil {
				return err
			}
			result, ok, err := c.check(args, *role, network)
			switch {
			case err != nil:
			case *asJSON:
				err = c.writeJSON(result)
			default:
				err = c.write(result.text())
			}
			if err == nil && !ok {
				return errNo
			}
			return err
		}
	},
}

// A checked is an *audit or a *pairing.
type checked interface{ text() []byte }

func (c *cli) check(targets []string, roleName string, network profile.Network) (result checked, ok bool, err error) {
	var role profile.Role
	if roleName != "" {
		if role, err = parseRole(roleName); len(targets) > 1 {
			err = errors.New("--role is for one profile; of two, give the business's first")
		}
		if err != nil {
			return nil, false, err
		}
	}
	resolver, err := profile.NewResolver(profile.ResolverConfig{Network: network})
	if err != nil {
		return nil, false, err
	}
	var audits []*audit
	for _, target := range targets {
		a := &audit{Target: target, Keys: []string{}, Errors: []finding{}, Warnings: []finding{}, network: network}
		if err := c.load(a, resolver); err != nil {
			return nil, false, err
		}
		audits = append(audits, a)
	}
	a := audits[0]
	if len(audits) == 1 {
		if roleName == "" {
			role = a.likelyRole()
		}
		a.finish(role)
		return a, a.OK, nil
	}
	business, platform := assignRoles(a, audits[1])
	business.finish(profile.Business)
	platform.finish(profile.Platform)
	p := c.negotiate(business, platform, &source{resolver: resolver, network: network})
	return p, p.OK, nil
}

type finding struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type audit struct {
	OK       bool      `json:"ok"`
	Target   string    `json:"target"`
	Role     string    `json:"role,omitempty"`
	Keys     []string  `json:"keys"` // the IDs of those that can verify
	Errors   []finding `json:"errors"`
	Warnings []finding `json:"warnings"`

	network   profile.Network
	doc       *profile.Document // nil if there is none that parses
	elsewhere bool              // whether it is hosted where only a platform's may be
}

func (a *audit) errorf(code, format string, args ...any) {
	a.Errors = append(a.Errors, finding{code, fmt.Sprintf(format, args...)})
}

func (a *audit) warnf(code, format string, args ...any) {
	a.Warnings = append(a.Warnings, finding{code, fmt.Sprintf(format, args...)})
}

func (a *audit) text() []byte {
	out := fmt.Appendf(nil, "%s\n", printable(a.Target))
	if a.Role != "" {
		out = fmt.Appendf(out, "role     %s, on UCP %.40s\n", a.Role, printable(a.doc.Version()))
	}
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

// load reads or fetches the profile, and checks its hosting.
func (c *cli) load(a *audit, resolver *profile.Resolver) error {
	if isFile(a.Target) {
		data, err := c.readText(a.Target)
		if err == nil {
			a.parse(data)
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
	if a.elsewhere = !profile.IsBusinessURL(url); a.elsewhere {
		a.warnf("not_well_known", "only a platform may use this path; a business's is %s", profile.WellKnownPath)
	}
	if err := a.checkHosted(c.ctx, resolver, url); errors.Is(err, profile.ErrMalformed) {
		a.errorf("malformed", "%v", err)
	} else if err != nil {
		a.errorf("unreachable", "%v%s", err, networkHint(err))
	}
	return nil
}

func (a *audit) checkHosted(ctx context.Context, resolver *profile.Resolver, url string) error {
	if err := checkLocal(a.network, url, true); err != nil {
		return err
	}
	resp, err := resolver.Fetch(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 == 3 {
		a.errorf("redirect", "it redirects (%d) to %.200q, and verifiers do not follow; "+
			"serve it at this URL, or give them that one", resp.StatusCode, redirectTarget(resp))
		return nil
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %d and not 200", resp.StatusCode)
	}
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("reading it: %w", err)
	}
	a.checkHeaders(resp.Header)
	a.parse(data)
	return nil
}

// redirectTarget returns the whole URL that resp leads to, without a query or password, or "".
func redirectTarget(resp *http.Response) string {
	to, err := resp.Location()
	if err != nil {
		return ""
	}
	return httpx.WithoutQuery(to.Redacted())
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
