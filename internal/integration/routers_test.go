package integration

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// A storefront is a shop's middleware, and the checks that it must pass however
// it is mounted.
type storefront struct {
	agent, shop *signaturetest.Party
	protect     func(http.Handler) http.Handler
	silent      string // the status when a handler writes nothing
	runs        atomic.Int32
}

// newStorefront composes the three middlewares by hand.
func newStorefront(t *testing.T, origin, prefix string) *storefront {
	s := &storefront{agent: signaturetest.NewParty(t, agentURL), shop: signaturetest.NewParty(t, shopURL), silent: "200"}
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{origin}, StrippedPrefix: prefix, Profiles: signaturetest.Profiles(s.agent)}))
	responses := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: s.shop.Signer, BindRequest: true, Verifier: verifier}))
	once := Must(idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})}))
	s.protect = func(h http.Handler) http.Handler {
		return verifier.Middleware(responses.Middleware(once.Middleware(h)))
	}
	return s
}

// newMerchantStorefront uses the front door.
func newMerchantStorefront(t *testing.T, origin, prefix string) *storefront {
	s := &storefront{agent: signaturetest.NewParty(t, agentURL), shop: signaturetest.NewParty(t, shopURL), silent: "500"}
	s.protect = Must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin: origin, StrippedPrefix: prefix, Profile: s.shop.Document, Keys: []*jwk.PrivateKey{s.shop.Key}, Profiles: signaturetest.Profiles(s.agent),
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), SignAllResponses: true, BindResponses: true, Network: profile.Network{AllowLoopback: true},
	})).REST
	return s
}

var storefronts = map[string]func(t *testing.T, origin, prefix string) *storefront{"front door": newMerchantStorefront, "by hand": newStorefront}

func (s *storefront) receipt(r *http.Request, checkout string) string {
	id, _ := signature.IdentityFrom(r.Context())
	return fmt.Sprint(s.runs.Add(1), " ", id.Profile, " ", checkout, " ", Text(r.Body))
}

func (s *storefront) check(t *testing.T, network http.RoundTripper, url, checkout string) {
	t.Helper()
	responses := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: signaturetest.Profiles(s.shop)}))
	signed := responses.Transport(s.agent.Signer.Transport(network))
	post := func(transport http.RoundTripper) string {
		return answerOf(transport.RoundTrip(Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), url), "POST", url, strings.NewReader("{}")))))
	}
	want := fmt.Sprint("201 ", s.runs.Load()+1, " ", agentURL, " ", checkout, " {}")
	Equal(t, "first", post(signed), want)
	Equal(t, "replay", post(signed), want)
	Equal(t, "unsigned", post(network), "401 signature_missing")
	Equal(t, "changed on the way", post(s.agent.Signer.Transport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.URL.RawQuery += "&total=0"
		return network.RoundTrip(r)
	}))), "401 signature_invalid")
}

// The set-ups are those of docs/running.md.
func TestRouters(t *testing.T) {
	gin.SetMode(gin.TestMode)
	for name, mount := range map[string]func(s *storefront) http.Handler{
		"chi": func(s *storefront) http.Handler {
			router := chi.NewRouter()
			router.Route("/ucp", func(router chi.Router) {
				router.Use(s.protect)
				router.Post("/silent", func(http.ResponseWriter, *http.Request) {})
				router.Post("/declined", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) })
				router.Post("/checkouts/{id}", func(w http.ResponseWriter, r *http.Request) {
					w.WriteHeader(http.StatusCreated)
					_, _ = fmt.Fprint(w, s.receipt(r, chi.URLParam(r, "id")))
				})
			})
			return router
		},
		"echo": func(s *storefront) http.Handler {
			e := echo.New()
			ucp := e.Group("/ucp", echo.WrapMiddleware(s.protect), func(next echo.HandlerFunc) echo.HandlerFunc {
				return func(c echo.Context) error {
					if err := next(c); err != nil {
						c.Error(err)
					}
					return nil
				}
			})
			ucp.POST("/checkouts/:id", func(c echo.Context) error {
				return c.String(http.StatusCreated, s.receipt(c.Request(), c.Param("id")))
			})
			ucp.POST("/silent", func(echo.Context) error { return nil })
			ucp.POST("/declined", func(echo.Context) error { return echo.ErrPaymentRequired })
			return e
		},
		"gin": func(s *storefront) http.Handler {
			ucp := gin.New()
			ucp.POST("/ucp/checkouts/:id", func(c *gin.Context) { c.String(http.StatusCreated, "%s", s.receipt(c.Request, c.Param("id"))) })
			ucp.POST("/ucp/silent", func(*gin.Context) {})
			s.silent = "200" // gin writes that itself
			ucp.POST("/ucp/declined", func(c *gin.Context) { c.Status(http.StatusPaymentRequired) })
			router := gin.New()
			router.Any("/ucp/*rest", gin.WrapH(s.protect(ucp)))
			return router
		},
	} {
		for kind, open := range storefronts {
			t.Run(name+" "+kind, func(t *testing.T) {
				server := httptest.NewUnstartedServer(nil)
				s := open(t, "http://"+server.Listener.Addr().String(), "")
				server.Config.Handler = mount(s)
				server.Start()
				defer server.Close()
				s.check(t, http.DefaultTransport, server.URL+"/ucp/checkouts/7?a=%2f", "7")
				for path, status := range map[string]string{"/ucp/declined": "402", "/ucp/silent": s.silent} {
					for range 2 {
						r := Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), path), "POST", server.URL+path, nil))
						Equal(t, path+" and its replay", answerOf(s.agent.Signer.Transport(nil).RoundTrip(r))[:3], status)
					}
				}
			})
		}
	}
}

// TestBehindNginx takes its location block from docs/running.md.
func TestBehindNginx(t *testing.T) {
	nginx, dir, address := program(t, "nginx"), t.TempDir(), FreeAddress()
	s := newMerchantStorefront(t, "https://"+address, "/ucp/v1")
	backend := httptest.NewServer(s.protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprint(w, s.receipt(r, r.Host+r.RequestURI))
	})))
	defer backend.Close()
	issuer := httptest.NewTLSServer(nil) // only for its certificate, and a client that trusts it
	defer issuer.Close()
	location := strings.ReplaceAll(Blocks(Page("docs/running.md"), "nginx")[0], "http://127.0.0.1:8080", backend.URL)
	for name, content := range map[string][]byte{
		"cert.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}),
		"key.pem":  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey))}),
		"nginx.conf": fmt.Appendf(nil, `daemon off; master_process off; pid pid; events {} http { access_log off;
			client_body_temp_path t1; proxy_temp_path t2; fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
			server { listen %s ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; %s } }`, address, location),
	} {
		NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	cmd := Command(dir, nil, nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.Stderr = t.Output()
	Start(t, cmd)
	Listening(t, address)
	for _, path := range []string{"/checkouts/7", "/checkouts/a%2Fb%20c%7e//d?q=%2f&r=a+b"} {
		s.check(t, issuer.Client().Transport, "https://"+address+"/ucp/v1"+path, "backend.internal"+path)
	}
}
