package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

func (a *audit) checkDocument(data []byte) {
	doc, err := parseProfile(data)
	if err != nil {
		a.errorf("malformed", "%v", err)
		return
	}
	if len(data) > 128<<10 {
		a.warnf("large", "verifiers need not accept a profile over 128 KiB")
	}
	top, _ := jsonobj.Parse(doc.Raw())
	a.checkKeys(doc.Keys(), top)
	a.checkPlacement(top, doc.Version())
	a.checkWebhook(doc.WebhookURL(), top)
}

// keysRelease is the first UCP version whose verifiers read "keys".
const keysRelease = "2026-08-25"

func (a *audit) checkKeys(set jwk.Set, top jsonobj.Object) {
	list := top.At("keys")
	if list == nil {
		list = top.At("signing_keys")
	}
	var elements []json.RawMessage
	_ = json.Unmarshal(list, &elements) // it fails only if there is no list
	ids, thumbprints := map[string]bool{}, map[string]string{}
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
		switch members, _ := jsonobj.Parse(elements[i]); {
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
	}
}

func (a *audit) checkPlacement(top jsonobj.Object, version string) {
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
	case current != nil && legacy == nil && version < keysRelease:
		a.warnf("no_signing_keys", `verifiers on this profile's UCP version read only "signing_keys"; list the keys there too`)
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
