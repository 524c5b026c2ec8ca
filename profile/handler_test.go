package profile_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

func TestHandlerFollowsTheHostingRules(t *testing.T) {
	h := publish("\ufeff"+`{"z":1e2, "ucp":{"version":"2026-08-25"}}`, newKey("a"))
	get := func(method, etag string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", nil)
		r.Header.Set("If-None-Match", etag)
		h.ServeHTTP(w, r)
		return w
	}
	first := get("GET", "")
	Equal(t, "Cache-Control", first.Header().Get("Cache-Control"), "public, max-age=300")
	Contains(t, first.Body.String(), `{"z":1e2,"ucp":{"version":"2026-08-25"},"keys":[{`)
	Equal(t, "revalidation", get("GET", first.Header().Get("ETag")).Code, http.StatusNotModified)
	Equal(t, "POST", get("POST", "").Code, http.StatusMethodNotAllowed)

	ErrorContains(t, h.SetKeys(public(newKey("b"), newKey("b"))), "two keys")
	ErrorContains(t, h.SetKeys([]jwk.PublicKey{{}}), "empty")
	Equal(t, "after refused changes", get("GET", "").Body.String(), first.Body.String())
	NoError(t, h.SetKeys(nil))
	Contains(t, get("GET", first.Header().Get("ETag")).Body.String(), `"keys":[]`)
}

func TestHandlerReplacesAndMirrorsKeys(t *testing.T) {
	old := fmt.Sprintf(`[%s,%s,{"kid":"rsa","kty":"RSA"},%s]`, Must(json.Marshal(newKey("old").Public())), Must(newKey("leaked").ExportJWK()),
		strings.Replace(string(Must(json.Marshal(newKey("enc").Public()))), `"sig"`, `"enc"`, 1))
	for _, test := range []struct {
		version        string
		mirror, legacy bool
	}{{"2026-08-25", false, false}, {"2026-08-25", true, true}, {"2026-04-08", false, true}} {
		h := Must(profile.NewHandler(profile.HandlerConfig{
			Document: fmt.Appendf(nil, `{"ucp":{"version":%q},"keys":%s,"signing_keys":%s}`, test.version, old, old),
			Keys:     public(newKey("new")), MirrorSigningKeys: test.mirror,
		}))
		var served map[string]json.RawMessage
		NoError(t, json.Unmarshal(h.Document().Raw(), &served))
		var ids []struct{ KID string }
		NoError(t, json.Unmarshal(served["keys"], &ids))
		Equal(t, "keys", fmt.Sprint(ids), "[{new} {rsa} {enc}]")
		Equal(t, "signing_keys is there", served["signing_keys"] != nil, test.legacy)
		Equal(t, "signing_keys mirrors keys", string(served["signing_keys"]) == string(served["keys"]), test.legacy)
	}
}
