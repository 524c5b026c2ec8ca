package ucpsig_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

func TestABusinessNeedNotSellByShopping(t *testing.T) {
	hotel := publishing(t, `{"ucp":{"version":"2026-08-25","services":{"dev.ucp.lodging":[
		{"version":"2026-08-25","transport":"rest","endpoint":"$/stay/"}]}}}`)
	hotel.HandleFunc("POST /stay/booking-sessions", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "signed: ", r.Header.Get("Signature") != "")
	})
	b := Must(newAgent(t, nil).Discover(t.Context(), hotel.url))
	Equal(t, "shopping", b.Endpoint(), "")
	Equal(t, "lodging over MCP", b.EndpointOf("dev.ucp.lodging", "mcp"), "")
	url := b.EndpointOf("dev.ucp.lodging", "rest") + "/booking-sessions"
	Equal(t, "answer", answer(post(t.Context(), b.Client(), url, "{}")), "200 signed: true")
}

func TestAPurchaseResumesUnderTheReleaseThatItBeganIn(t *testing.T) {
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Releases = []string{older} })
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Releases = []string{older} })
	ctx := signature.WithIdempotencyKey(t.Context(), "saved")
	for range 2 {
		b := Must(a.DiscoverVersion(ctx, s.url, older))
		Equal(t, "version", b.Version, older)
		Equal(t, "answer", answer(post(ctx, b.Client(), s.url+"/ucp/carts", "{}")), "200 run 1")
	}
	Equal(t, "under the newest release", answer(post(ctx, a.discover(s).Client(), s.url+"/ucp/carts", "{}")), "200 run 2")

	_, err := a.DiscoverVersion(ctx, s.url, "2026-01-23")
	ErrorContains(t, err, "PlatformConfig.Releases")
	_, err = a.DiscoverVersion(ctx, newShop(t, nil).url, older)
	Equal(t, "supported", fmt.Sprint(ErrorAs[*profile.VersionError](t, err).Supported), "["+current+"]")
}

func TestCredentialsAreFreshAndSignedOnEachAttempt(t *testing.T) {
	var traced []string
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.SignHeaders = []string{"Authorization"}
		cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
			return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				traced = append(traced, r.Header.Get("Authorization"))
				return next.RoundTrip(r)
			})
		}
	})
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Policies = map[string]ucpsig.Policy{"create_cart": {RequireHeaders: []string{"Authorization"}}}
	})
	s.proxy(loseFirst())
	b := a.discover(s)
	issued := 0
	buyer := b.WithCredentials(func(r *http.Request) error {
		issued++
		r.Header.Set("Authorization", fmt.Sprint("token", issued))
		return nil
	})
	Equal(t, "answer", answer(post(t.Context(), buyer.Client(), s.url+"/ucp/carts", "{}")), "200 run 1")
	Equal(t, "attempts", strings.Join(traced, " "), "token1 token2")
	Equal(t, "without credentials", answer(post(t.Context(), b.Client(), s.url+"/ucp/carts", "{}")), "401 signature_invalid")

	traced = nil
	failing := b.WithCredentials(func(*http.Request) error { return errors.New("the token service is down") })
	Equal(t, "with no token to be had", answer(post(t.Context(), failing.Client(), s.url+pay, "{}")), "error")
	Equal(t, "attempts", len(traced), 0)
}

func TestCredentialsNeverFollowARedirectAway(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, nil)
	other := newSite(t)
	echo := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"))
	}
	s.HandleFunc("/echo", echo)
	other.HandleFunc("/echo", echo)
	s.Handle("/home", http.RedirectHandler("/echo", http.StatusPermanentRedirect))
	s.Handle("/away", http.RedirectHandler(other.url+"/echo", http.StatusPermanentRedirect))
	s.Handle("/round", http.RedirectHandler(other.url+"/back", http.StatusPermanentRedirect))
	other.Handle("/back", http.RedirectHandler(s.url+"/echo", http.StatusPermanentRedirect))
	client := a.discover(s).WithCredentials(func(r *http.Request) error {
		r.Header.Set("Authorization", "token")
		r.Header.Set("X-Api-Key", "key")
		return nil
	}).Client()
	for url, want := range map[string]string{
		s.url + "/home":     "200 tokenkey",
		s.url + "/away":     "200 ",
		s.url + "/round":    "200 ",
		other.url + "/echo": "200 ",
	} {
		Equal(t, url, answer(post(t.Context(), client, url, "{}")), want)
	}
}

func TestAttemptsBoundsHowOftenARequestIsSent(t *testing.T) {
	s := newShop(t, nil)
	var requests atomic.Int32
	s.proxy(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		requests.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for _, attempts := range []int{1, 3} {
		a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Retry.Attempts = attempts })
		Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), "429 ")
		Equal(t, "requests", int(requests.Swap(0)), attempts)
	}
}

func TestAClientCertificateReachesABusinessThatAsksForOne(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == profile.WellKnownPath {
			_, _ = w.Write(ShopProfile(current, "https://"+r.Host, Checkout))
			return
		}
		_, _ = fmt.Fprint(w, "certificates: ", len(r.TLS.PeerCertificates))
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	for _, certificates := range [][]tls.Certificate{nil, server.TLS.Certificates} {
		a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
			cfg.Network.RootCAs = roots
			cfg.Network.Certificates = certificates
		})
		b := Must(a.Discover(t.Context(), server.URL))
		Equal(t, "answer", answer(b.Client().Get(b.Endpoint())), fmt.Sprint("200 certificates: ", len(certificates)))
	}
}
