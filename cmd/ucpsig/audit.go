package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

func (a *audit) parse(data []byte) {
	var err error
	if a.doc, err = parseProfile(data); err != nil {
		a.errorf("malformed", "%v", err)
	} else if len(data) > 128<<10 {
		a.warnf("large", "verifiers need not accept a profile over 128 KiB")
	}
}

// likelyRole guesses whose profile it is, for a profile does not say. Only a
// business must have an endpoint, and only a platform takes webhooks.
func (a *audit) likelyRole() profile.Role {
	raw := a.doc.Raw()
	business, platform := profile.Validate(raw, profile.Business) == nil, profile.Validate(raw, profile.Platform) == nil
	if business == platform {
		business = !a.elsewhere && a.doc.WebhookURL() == "" && bytes.Contains(raw, []byte(`"endpoint"`))
	}
	if business {
		return profile.Business
	}
	return profile.Platform
}

// finish checks the document for a role.
func (a *audit) finish(role profile.Role) {
	if a.doc != nil {
		a.Role = roleNames[role]
		if problems, ok := profile.Validate(a.doc.Raw(), role).(interface{ Unwrap() []error }); ok {
			for _, problem := range problems.Unwrap() {
				if errors.Unwrap(problem) == nil { // the others are about keys, which have their own codes
					a.errorf("invalid", "%v", problem)
				}
			}
		}
		for _, warning := range profile.Warnings(a.doc.Raw(), role) {
			a.warnf("entry_ignored", "%s", warning)
		}
		top, _ := jsonobj.Parse(a.doc.Raw())
		a.checkKeys(a.doc.Keys(), keyList(a.doc.Raw()))
		a.checkPlacement(top)
		a.checkWebhook(a.doc.WebhookURL(), top)
	}
	a.OK = len(a.Errors) == 0
}

// keysRelease is the first UCP version whose verifiers read "keys".
const keysRelease = "2026-08-25"

func (a *audit) checkKeys(set jwk.Set, elements []json.RawMessage) {
	ids, thumbprints, portable := map[string]bool{}, map[string]string{}, false
	for i, e := range set.Entries() {
		switch {
		case errors.Is(e.Err, jwk.ErrPrivate): // checkPlacement reports these, in every list
			continue
		case errors.Is(e.Err, jwk.ErrUnsupported) || errors.Is(e.Err, jwk.ErrNotForSigning):
			a.warnf("key_skipped", "key %d (%.100q) is skipped: %v", i+1, e.ID, e.Err)
			continue
		case e.Err != nil:
			a.errorf("key_unusable", "key %d (%.100q) cannot be used: %v", i+1, e.ID, e.Err)
			continue
		case ids[e.ID]:
			a.errorf("duplicate_kid", "more than one key has the kid %.100q, and verifiers use only one", e.ID)
			continue
		}
		if other, seen := thumbprints[e.Key.Thumbprint()]; seen {
			a.warnf("duplicate_key", "%.100q and %.100q are the same key, so removing one revokes nothing", other, e.ID)
		}
		members, _ := jsonobj.Parse(elements[i])
		a.checkCoordinates(e.Key, members)
		portable = portable || e.Key.Algorithm() == jwk.ES256
		switch {
		case members.Text("kid") == "":
			a.errorf("no_kid", "key %d has no kid, which other verifiers need to find it", i+1)
		case members.Text("use") == "" || members.Text("alg") == "":
			a.warnf("no_use_or_alg", `key %.100q lacks "use" or "alg", which some verifiers need`, e.ID)
		}
		ids[e.ID], thumbprints[e.Key.Thumbprint()] = true, e.ID
		a.Keys = append(a.Keys, e.ID)
	}
	if len(a.Keys) == 0 {
		a.errorf("no_keys", `there is no usable signing key in the top-level "keys"`)
	} else if !portable {
		a.warnf("no_es256", "there is no ES256 (P-256) key, the only kind that every verifier must support")
	}
}

// checkCoordinates warns of lengths that this library mends and others refuse.
func (a *audit) checkCoordinates(key jwk.PublicKey, members jsonobj.Object) {
	width := map[jwk.Algorithm]int{jwk.ES256: 32, jwk.ES384: 48}[key.Algorithm()]
	for _, name := range []string{"x", "y"} {
		size := base64.RawURLEncoding.DecodedLen(len(strings.TrimRight(members.Text(name), "=")))
		if width == 0 || size == width {
			continue
		}
		why := "it has lost a leading zero"
		if size > width {
			why = "Java's BigInteger adds a leading zero as a sign"
		}
		a.warnf("coordinate_length", `%q of key %.100q has %d bytes and not %d (%s), which other verifiers refuse; "ucpsig keys" prints it correctly`,
			name, key.ID(), size, width, why)
	}
}

func (a *audit) checkPlacement(top jsonobj.Object) {
	lists := map[string]map[string]string{} // thumbprints by kid
	for _, name := range []string{"keys", "signing_keys", "ucp.keys", "ucp.signing_keys"} {
		array := top.At(strings.Split(name, ".")...)
		if array == nil {
			continue
		}
		if strings.HasPrefix(name, "ucp.") {
			a.errorf("keys_misplaced", `verifiers do not read %q; put "keys" at the top level`, name)
		}
		set, _ := jwk.ParseSet(array, 1024)
		lists[name] = map[string]string{}
		for _, e := range set.Entries() {
			if lists[name][e.ID] = e.Key.Thumbprint(); errors.Is(e.Err, jwk.ErrPrivate) {
				a.errorf("private_key_published", "key %.100q in %q: %v", e.ID, name, e.Err)
			}
		}
	}
	switch current, legacy := lists["keys"], lists["signing_keys"]; {
	case current != nil && legacy != nil && !maps.Equal(current, legacy):
		a.errorf("keys_out_of_step", `"keys" and "signing_keys" differ, so a key works, or stays valid, only for some verifiers`)
	case current == nil && legacy != nil:
		a.warnf("only_signing_keys", `verifiers on UCP %s or later may read only "keys"; list the keys there too`, keysRelease)
	case current != nil && legacy == nil:
		a.warnf("no_signing_keys", `verifiers on UCP 2026-04-08 read only "signing_keys", and would find no keys; to serve them too, set MirrorSigningKeys or use "ucpsig keys --mirror"`)
	}
}

func (a *audit) checkWebhook(url string, top jsonobj.Object) {
	if url == "" {
		if bytes.Contains(top.Bytes(), []byte(`"webhook_url"`)) {
			a.warnf("webhook_url_misplaced", `a webhook_url is read only from "config" in the list ucp.capabilities["dev.ucp.shopping.order"]`)
		}
		return
	}
	u, err := httpx.ParseURL(url)
	if err != nil {
		a.errorf("webhook_url", "the webhook URL %v", err)
		return
	}
	addr, err := netip.ParseAddr(u.Hostname())
	if err == nil && a.network.CheckAddr(addr) != nil || httpx.IsLoopback(u.Hostname()) && !a.network.AllowLoopback {
		a.errorf("webhook_url", "the webhook URL's host is not public, so senders refuse it")
	}
}
