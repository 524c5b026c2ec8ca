package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

type finding struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// An audit is what check finds in one profile. Its exported fields are what --json prints.
type audit struct {
	OK       bool      `json:"ok"`
	Target   string    `json:"target"`
	Role     string    `json:"role,omitempty"`
	Keys     []string  `json:"keys"` // the IDs of those that can verify
	Errors   []finding `json:"errors"`
	Warnings []finding `json:"warnings"`

	network        profile.Network
	doc            *profile.Document // nil if there is none that parses
	onPlatformPath bool              // whether it is hosted where only a platform's may be
}

func (a *audit) errorf(code, format string, args ...any) {
	a.Errors = append(a.Errors, finding{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (a *audit) warnf(code, format string, args ...any) {
	a.Warnings = append(a.Warnings, finding{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (a *audit) passed() bool { return a.OK }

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

func (a *audit) parse(data []byte) {
	doc, err := parseProfile(data)
	if err != nil {
		a.errorf("malformed", "%v", err)
		return
	}
	a.doc = doc
	if len(data) > 128<<10 {
		a.warnf("large", "verifiers need not accept a profile over 128 KiB")
	}
}

// likelyRole guesses whose profile it is, because a profile does not say.
func (a *audit) likelyRole() profile.Role {
	raw := a.doc.Raw()
	isBusiness := profile.Validate(raw, profile.Business) == nil
	isPlatform := profile.Validate(raw, profile.Platform) == nil
	if isBusiness == isPlatform {
		// Only a business must have an endpoint, and only a platform takes webhooks.
		hasEndpoint := bytes.Contains(raw, []byte(`"endpoint"`))
		isBusiness = hasEndpoint && a.doc.WebhookURL() == "" && !a.onPlatformPath
	}
	if isBusiness {
		return profile.Business
	}
	return profile.Platform
}

// finish checks the document for a role, and gives the verdict.
func (a *audit) finish(role profile.Role) {
	if a.doc != nil {
		a.Role = roleNames[role]
		top, _ := jsonobj.Parse(a.doc.Raw())
		a.checkValidity(role)
		if role == profile.Business {
			a.checkEndpoints(top)
		}
		a.checkKeys(a.doc.Keys(), keyList(a.doc.Raw()))
		a.checkPlacement(top)
		a.checkWebhook(a.doc.WebhookURL(), top)
	}
	a.OK = len(a.Errors) == 0
}

func (a *audit) checkValidity(role profile.Role) {
	err := profile.Validate(a.doc.Raw(), role)
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, problem := range joined.Unwrap() {
			if errors.Unwrap(problem) == nil { // the others are about keys, which have their own codes
				a.errorf("invalid", "%v", problem)
			}
		}
	}
	for _, warning := range profile.Warnings(a.doc.Raw(), role) {
		a.warnf("entry_ignored", "%s", warning)
	}
}

// checkEndpoints finds the capabilities whose operations no platform can call. UCP's schema
// allows that, so a profile whose service is misnamed is still valid.
func (a *audit) checkEndpoints(top jsonobj.Object) {
	var offered []string
	for _, operation := range wire.Table {
		if a.doc.Lists(operation.Capability) && !slices.Contains(offered, operation.Capability) {
			offered = append(offered, operation.Capability)
		}
	}
	for _, capability := range offered {
		service := serviceOf(capability)
		hasA2A := bytes.Contains(top.At("ucp", "services", service), []byte(`"a2a"`))
		if hasA2A || slices.Contains(a.doc.Services(), service) {
			continue
		}
		a.errorf("no_endpoint", "%s has no endpoint; platforms look for it in ucp.services[%q], "+
			"and the services that have one are %.60q", capability, service, a.doc.Services())
	}
}

// serviceOf returns the service of one of UCP's own capabilities, which is the start of its name.
func serviceOf(capability string) string {
	const prefix = "dev.ucp."
	name, _, _ := strings.Cut(strings.TrimPrefix(capability, prefix), ".")
	return prefix + name
}

// checkKeys takes the keys twice: as the library reads them, and in the same order as they are written.
func (a *audit) checkKeys(set jwk.Set, written []json.RawMessage) {
	idByThumbprint := map[string]string{}
	hasES256 := false
	for i, e := range set.Entries() {
		switch {
		case errors.Is(e.Err, jwk.ErrPrivate): // checkPlacement reports these, in every list
			continue
		case isForOtherUse(e.Err):
			a.warnf("key_skipped", "key %d (%.100q) is skipped: %v", i+1, e.ID, e.Err)
			continue
		case e.Err != nil:
			a.errorf("key_unusable", "key %d (%.100q) cannot be used: %v", i+1, e.ID, e.Err)
			continue
		case slices.Contains(a.Keys, e.ID):
			a.errorf("duplicate_kid", "more than one key has the kid %.100q, and verifiers use only one", e.ID)
			continue
		}
		if other, seen := idByThumbprint[e.Key.Thumbprint()]; seen {
			a.warnf("duplicate_key", "%.100q and %.100q are the same key, so removing one revokes nothing", other, e.ID)
		}
		members, _ := jsonobj.Parse(written[i])
		a.checkCoordinates(e.Key, members)
		switch {
		case members.Text("kid") == "":
			a.errorf("no_kid", "key %d has no kid, which other verifiers need to find it", i+1)
		case members.Text("use") == "" || members.Text("alg") == "":
			a.warnf("no_use_or_alg", `key %.100q lacks "use" or "alg", which some verifiers need`, e.ID)
		}
		if e.Key.Algorithm() == jwk.ES256 {
			hasES256 = true
		}
		idByThumbprint[e.Key.Thumbprint()] = e.ID
		a.Keys = append(a.Keys, e.ID)
	}
	if len(a.Keys) == 0 {
		a.errorf("no_keys", `there is no usable signing key in the top-level "keys"`)
	} else if !hasES256 {
		a.warnf("no_es256", "there is no ES256 (P-256) key, the only kind that every verifier must support")
	}
}

var coordinateSizes = map[jwk.Algorithm]int{jwk.ES256: 32, jwk.ES384: 48}

// checkCoordinates warns of lengths that this library mends and others refuse.
func (a *audit) checkCoordinates(key jwk.PublicKey, members jsonobj.Object) {
	want, hasCoordinates := coordinateSizes[key.Algorithm()]
	if !hasCoordinates {
		return
	}
	for _, name := range []string{"x", "y"} {
		size := base64.RawURLEncoding.DecodedLen(len(strings.TrimRight(members.Text(name), "=")))
		if size == want {
			continue
		}
		why := "it has lost a leading zero"
		if size > want {
			why = "Java's BigInteger adds a leading zero as a sign"
		}
		a.warnf("coordinate_length", `%q of key %.100q has %d bytes and not %d (%s), which other verifiers refuse; `+
			`"ucpsig keys" prints it correctly`, name, key.ID(), size, want, why)
	}
}

// checkPlacement looks at every list of keys in the profile, not only the one that verifiers read.
func (a *audit) checkPlacement(top jsonobj.Object) {
	current := a.checkList(top, "keys")
	legacy := a.checkList(top, "signing_keys")
	a.checkList(top, "ucp.keys")
	a.checkList(top, "ucp.signing_keys")
	switch {
	case current == nil && legacy != nil:
		a.warnf("only_signing_keys",
			`verifiers on UCP 2026-08-25 or later may read only "keys"; list the keys there too`)
	case current != nil && legacy == nil:
		a.warnf("no_signing_keys", `verifiers on UCP 2026-04-08 read only "signing_keys", and would find no keys; `+
			`to serve them too, set MirrorSigningKeys or use "ucpsig keys --mirror"`)
	case !maps.Equal(current, legacy):
		a.errorf("keys_out_of_step",
			`"keys" and "signing_keys" differ, so a key works, or stays valid, only for some verifiers`)
	}
}

// checkList checks the list of keys at a path. It returns their thumbprints by kid, or nil if there is no list.
func (a *audit) checkList(top jsonobj.Object, path string) map[string]string {
	array := top.At(strings.Split(path, ".")...)
	if array == nil {
		return nil
	}
	if strings.HasPrefix(path, "ucp.") {
		a.errorf("keys_misplaced", `verifiers do not read %q; put "keys" at the top level`, path)
	}
	const maxKeys = 1024
	set, _ := jwk.ParseSet(array, maxKeys)
	thumbprints := map[string]string{}
	for _, e := range set.Entries() {
		thumbprints[e.ID] = e.Key.Thumbprint()
		if errors.Is(e.Err, jwk.ErrPrivate) {
			a.errorf("private_key_published", "key %.100q in %q: %v", e.ID, path, e.Err)
		}
	}
	return thumbprints
}

func (a *audit) checkWebhook(url string, top jsonobj.Object) {
	if url == "" {
		if bytes.Contains(top.Bytes(), []byte(`"webhook_url"`)) {
			a.warnf("webhook_url_misplaced",
				`a webhook_url is read only from "config" in the list ucp.capabilities["dev.ucp.shopping.order"]`)
		}
		return
	}
	u, err := httpx.ParseURL(url)
	if err != nil {
		a.errorf("webhook_url", "the webhook URL %v", err)
		return
	}
	addr, err := netip.ParseAddr(u.Hostname())
	isRefusedAddress := err == nil && a.network.CheckAddr(addr) != nil
	isRefusedLoopback := httpx.IsLoopback(u.Hostname()) && !a.network.AllowLoopback
	if isRefusedAddress || isRefusedLoopback {
		a.errorf("webhook_url", "the webhook URL's host is not public, so senders refuse it")
	}
}
