package ucpsig_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestConfigsThatContradictThemselvesAreRefused(t *testing.T) {
	s := newShop(t, nil)
	at := s.profileURL() + "/older"
	for want, edit := range map[string]func(*ucpsig.MerchantConfig){
		"set Checkout": func(cfg *ucpsig.MerchantConfig) { cfg.AP2.Trust = func(context.Context, string) bool { return true } },
		"OlderProfiles[0] needs": func(cfg *ucpsig.MerchantConfig) {
			cfg.Profile = Supporting(cfg.Profile, older, at)
			cfg.OlderProfiles = [][]byte{Supporting(ShopProfile(older, s.url), "2026-01-23", at+"/still")}
		},
	} {
		cfg := s.cfg
		edit(&cfg)
		_, err := ucpsig.NewMerchant(cfg)
		ErrorContains(t, err, want)
	}
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.WebBotAuthKey = Must(jwk.Generate(jwk.Ed25519)) })
	ErrorContains(t, a.SetWebBotAuthKeys(), "Ed25519")
}

func TestAnOlderProfileIsServedAndUsedWithoutAFetch(t *testing.T) {
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { // nothing is mounted at that path
		cfg.Profile, cfg.OlderProfiles = Supporting(cfg.Profile, older, cfg.Origin+"/older"), [][]byte{ShopProfile(older, cfg.Origin, Checkout)}
		cfg.Observe = nil
	})
	w := httptest.NewRecorder()
	s.ProfileHandler().ServeHTTP(w, httptest.NewRequest("GET", "/older", nil))
	Equal(t, "it is the main profile", strings.Contains(w.Body.String(), current), false)
	Contains(t, w.Body.String(), older)
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Profile = AgentProfile(older, "", Checkout) })
	Equal(t, "answer", a.ask(s, call{}), "200 run 1")
}

func TestAPlatformsOlderProfileMustHaveItsVersion(t *testing.T) {
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Profile = ShopProfile(older, cfg.Origin, Checkout) })
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = Supporting(cfg.Profile, older, cfg.ProfileURL+"/older")
	})
	_, err := a.Discover(t.Context(), s.url)
	ErrorContains(t, err, "add it to PlatformConfig.OlderProfiles")
}

func TestARefusedVersionIsLogged(t *testing.T) {
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Profile = AgentProfile(older, "", Checkout) })
	for reportOnly, want := range map[bool]string{false: "request refused", true: "request would be refused"} {
		var log strings.Builder
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.InsecureReportOnly, cfg.Logger = reportOnly, slog.New(slog.NewTextHandler(&log, nil))
		})
		a.ask(s, call{})
		s.observed(t, 1)
		Contains(t, log.String(), want)
	}
}

func TestClientTakesARequestWithNoHeader(t *testing.T) {
	s := newShop(t, nil)
	r := &http.Request{Method: http.MethodPost, URL: Must(url.Parse(s.url + pay))}
	Equal(t, "answer", answer(newAgent(t, nil).discover(s).Client().Transport.RoundTrip(r)), "200 run 1")
}
