package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// compressingProxies are programs, each with its arguments and a config for two addresses.
var compressingProxies = map[string]struct {
	args   []string
	config string
}{
	"caddy": {[]string{"run", "--adapter", "caddyfile", "--config"}, `{
	admin off
	auto_https off
}
http://%s {
	bind 127.0.0.1
	encode zstd gzip
	reverse_proxy %s
}
`},
	"haproxy": {[]string{"-db", "-f"}, `global
	maxconn 100
listen shop
	mode http
	timeout connect 30s
	timeout client 30s
	timeout server 30s
	bind %s
	compression algo gzip
	compression type application/json
	server shop %s
`},
}

func TestResponsesVerifyBehindAProxyThatCompresses(t *testing.T) {
	order := `{"note":"` + strings.Repeat("green tea ", 500) + `"}`
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, order)
	})
	for name, proxy := range compressingProxies {
		t.Run(name, func(t *testing.T) {
			path, dir, address := program(t, name), t.TempDir(), FreeAddress()
			mux, backend := serveMux(t)
			origin, byHand := "http://"+address, signaturetest.NewParty(t, shopURL)
			mux.Handle("/ucp/", newDoorShop(mux, origin, nil).REST(api))
			mux.Handle("/unsigned", api)
			mux.Handle("/signed", Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: byHand.Signer})).Middleware(api))
			NoError(t, os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, proxy.config, address, strings.TrimPrefix(backend, "http://")), 0o600))
			Start(t, Command(dir, []string{"HOME=" + dir, "XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir}, path, append(proxy.args, "config")...))
			Listening(t, address)

			check := func(client *http.Client, path, signer string, compressed bool) {
				t.Helper()
				resp, err := client.Post(origin+path, "application/json", strings.NewReader("{}"))
				NoError(t, err)
				id, _ := signature.IdentityFrom(resp.Request.Context())
				Equal(t, path+" is whole", Text(resp.Body) == order, true)
				Equal(t, path+" is signed by", id.Profile, signer)
				Equal(t, path+" was compressed", resp.Uncompressed, compressed)
			}
			check(http.DefaultClient, "/unsigned", "", true)
			business := Must(newBuyingAgent(t).Discover(t.Context(), origin))
			check(business.Client(), "/ucp/checkout-sessions/c/complete", business.ProfileURL, false)
			verifier := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: signaturetest.Profiles(byHand)}))
			check(&http.Client{Transport: verifier.Transport(nil)}, "/signed", shopURL, true)
		})
	}
}
