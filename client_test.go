package ucpsig_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/lestrrat-go/jwx/v2/jwa"
	jwxkey "github.com/lestrrat-go/jwx/v2/jwk"
	"github.com/lestrrat-go/jwx/v2/jws"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

func echoHeader(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get(name)) }
}

func TestCallsGoOutUnderOurNameUnlessTheyHaveOne(t *testing.T) {
	s := publishing(t, string(ShopProfile(current, "$")))
	s.Handle("/", echoHeader("User-Agent"))
	client := Must(newAgent(t, nil).Discover(t.Context(), s.url)).Client()
	Equal(t, "by default", answer(client.Get(s.url)), "200 ucpsig")
	r := Must(http.NewRequest("GET", s.url, nil))
	r.Header.Set("User-Agent", "shopper/2")
	Equal(t, "the caller's", answer(client.Do(r)), "200 shopper/2")
}

func TestWebBotAuthFormChoosesTheSignatureAgent(t *testing.T) {
	s := publishing(t, string(ShopProfile(current, "$")))
	s.Handle("/", echoHeader("Signature-Agent"))
	for form, want := range map[signature.WebBotAuthForm]string{
		"":                 `200 "$"`,
		signature.FormIETF: `200 sig1-bot="$"`,
		signature.FormUCP:  `200 sig1-bot="$/.well-known/ucp";type=jwks_uri`,
	} {
		a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
			cfg.WebBotAuthKey = Must(jwk.Generate(jwk.Ed25519))
			cfg.WebBotAuthForm = form
			cfg.Keys = append(cfg.Keys, cfg.WebBotAuthKey)
		})
		Equal(t, string(form), answer(Must(a.Discover(t.Context(), s.url)).Client().Get(s.url)), strings.ReplaceAll(want, "$", a.url))
	}
}

// checkRequestSignature verifies January's detached JWS with the key that the request's profile publishes.
func checkRequestSignature(r *http.Request) error {
	header, sig, isDetached := strings.Cut(r.Header.Get("Request-Signature"), "..")
	if !isDetached {
		return fmt.Errorf("%s has no Request-Signature", r.Method)
	}
	var published struct {
		Keys []json.RawMessage `json:"signing_keys"`
	}
	if err := json.Unmarshal([]byte(Text(Must(http.Get(Must(profile.ParseAgent(r.Header)))).Body)), &published); err != nil {
		return err
	}
	key := Must(jwxkey.ParseKey(published.Keys[0]))
	attached := []byte(header + "." + base64.RawURLEncoding.EncodeToString([]byte(Text(r.Body))) + "." + sig)
	if kid := Must(jws.Parse(attached)).Signatures()[0].ProtectedHeaders().KeyID(); kid != key.KeyID() {
		return fmt.Errorf("its kid is %q", kid)
	}
	_, err := jws.Verify(attached, jws.WithKey(jwa.ES256, key))
	return err
}

func TestAShopOnAJanuaryReleaseGetsARequestSignature(t *testing.T) {
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Releases = everyOlderRelease })
	other := newSite(t)
	other.Handle("/", echoHeader("Request-Signature"))
	s := publishing(t, string(ShopProfile("2026-01-23", "$", Checkout)))
	s.Handle("/away", http.RedirectHandler(other.url, http.StatusTemporaryRedirect))
	var verified []string
	s.HandleFunc("/ucp/", func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "the error", checkRequestSignature(r), nil)
		Contains(t, r.Header.Get("Signature-Input"), a.key.ID())
		verified = append(verified, r.Method)
		showCheckout(w, r)
	})
	client := Must(a.Discover(t.Context(), s.url)).Client()
	Equal(t, "another origin", answer(post(t.Context(), client, other.url, "{}")), "200 ")
	Equal(t, "a redirect to it", answer(post(t.Context(), client, s.url+"/away", "{}")), "200 ")
	s.proxy(loseFirst())
	Equal(t, "answer", briefly(post(t.Context(), client, s.url+pay, `{"pay": "é"}`)), "200 completed")
	Equal(t, "verified", strings.Join(verified, " "), "POST GET")

	later := publishing(t, string(ShopProfile(older, "$", Checkout)))
	later.Handle("/", echoHeader("Request-Signature"))
	Equal(t, "a later release", answer(Must(a.Discover(t.Context(), later.url)).Client().Get(later.url)), "200 ")
}
