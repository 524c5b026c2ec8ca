package ucpsig_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const (
	shopOrigin  = "https://shop.example"
	agentOrigin = "https://agent.example"
	oldMandates = "dev.ucp.shopping.ap2_mandate"
)

var everyOlderRelease = []string{"2026-04-08", "2026-01-23", "2026-01-11"}

// offlineShop returns the config of a shop that needs no server.
func offlineShop(document []byte, releases ...string) ucpsig.MerchantConfig {
	cfg := ucpsig.MerchantConfig{
		Origin:   shopOrigin,
		Profile:  document,
		Releases: releases,
		Keys:     []*jwk.PrivateKey{newKey()},
		Store:    idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Owner:    ownedByAnyone,
		Profiles: profile.Static(nil),
	}
	if strings.Contains(string(document), Mandates) {
		cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return nil, nil }
	}
	return cfg
}

func getProfile(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest("GET", path, nil))
	return w
}

func servedFor(h http.Handler, release string) *profile.Document {
	return Must(profile.Parse(getProfile(h, profile.WellKnownPath+"/"+release).Body.Bytes()))
}

// keyless returns a profile's JSON with its members sorted and its keys left out.
func keyless(document []byte) string {
	var top map[string]any
	Must(0, json.Unmarshal(document, &top))
	delete(top, "keys")
	delete(top, "signing_keys")
	return string(Must(json.Marshal(top)))
}

const fullShop = `{"name":"Shop","ucp":{"version":"2026-08-25",
	"services":{
		"dev.ucp.shopping":[
			{"version":"2026-04-08","transport":"rest","endpoint":"https://shop.example/ignored"},
			{"version":"2026-08-25","transport":"rest","endpoint":"https://shop.example/ucp"},
			{"version":"2026-08-25","transport":"mcp","endpoint":"https://shop.example/mcp"}],
		"dev.ucp.common":[{"version":"2026-08-25","transport":"mcp","endpoint":"https://shop.example/mcp"}]},
	"capabilities":{
		"dev.ucp.shopping.checkout":[{"version":"2026-08-25","schema":"https://ucp.dev/a"}],
		"dev.ucp.shopping.cart":[{"version":"2026-08-25","schema":"https://ucp.dev/a"}],
		"dev.ucp.shopping.order":[{"version":"2026-04-08","schema":"https://ucp.dev/ignored"}],
		"dev.ucp.shopping.permalink":[{"version":"2026-08-25","schema":"https://ucp.dev/a"}],
		"dev.ucp.common.payment.ap2_mandate":[{"version":"2026-08-25","schema":"https://ucp.dev/a",
			"extends":"dev.ucp.shopping.checkout","requires":{"protocol":{"min":"2026-08-25"}}}],
		"com.example.gift":[{"version":"2025-05-05","schema":"https://example.com/gift","config":{"wrap":true},
			"extends":["dev.ucp.shopping.cart","dev.ucp.common.payment.ap2_mandate"]}],
		"com.example.links":[{"version":"2025-05-05","schema":"https://example.com/a","extends":"dev.ucp.shopping.permalink"}],
		"com.example.new":[{"version":"2025-05-05","schema":"https://example.com/a","requires":{"protocol":{"min":"2026-08-25"}}}]},
	"payment_handlers":{"com.example.pay":[{"id":"p","version":"2025-05-05","schema":"https://example.com/pay"}]}}}`

func TestEachReleaseGetsItsOwnShape(t *testing.T) {
	shop := Must(ucpsig.NewMerchant(offlineShop([]byte(fullShop), everyOlderRelease...)))
	for release, want := range map[string]string{
		"2026-04-08": `{"name":"Shop","ucp":{"version":"@",
			"services":{"dev.ucp.shopping":[
				{"version":"@","transport":"rest","endpoint":"https://shop.example/ucp",
					"spec":"~/specification/overview","schema":"~/services/shopping/rest.openapi.json"},
				{"version":"@","transport":"mcp","endpoint":"https://shop.example/mcp",
					"spec":"~/specification/overview","schema":"~/services/shopping/mcp.openrpc.json"}]},
			"capabilities":{
				"dev.ucp.shopping.checkout":[{"version":"@",
					"spec":"~/specification/checkout","schema":"~/schemas/shopping/checkout.json"}],
				"dev.ucp.shopping.cart":[{"version":"@","spec":"~/specification/cart","schema":"~/schemas/shopping/cart.json"}],
				"dev.ucp.shopping.ap2_mandate":[{"version":"@","extends":"dev.ucp.shopping.checkout",
					"spec":"~/specification/ap2-mandates","schema":"~/schemas/shopping/ap2_mandate.json"}],
				"com.example.gift":[{"version":"2025-05-05","schema":"https://example.com/gift","config":{"wrap":true},
					"extends":["dev.ucp.shopping.cart","dev.ucp.shopping.ap2_mandate"]}]},
			"payment_handlers":{"com.example.pay":[{"id":"p","version":"2025-05-05","schema":"https://example.com/pay"}]}}}`,
		"2026-01-23": `{"name":"Shop","ucp":{"version":"@",
			"services":{"dev.ucp.shopping":[
				{"version":"@","transport":"rest","endpoint":"https://shop.example/ucp",
					"spec":"~/specification/overview","schema":"~/services/shopping/openapi.json"},
				{"version":"@","transport":"mcp","endpoint":"https://shop.example/mcp",
					"spec":"~/specification/overview","schema":"~/services/shopping/openrpc.json"}]},
			"capabilities":{
				"dev.ucp.shopping.checkout":[{"version":"@",
					"spec":"~/specification/checkout","schema":"~/schemas/shopping/checkout.json"}],
				"dev.ucp.shopping.ap2_mandate":[{"version":"@","extends":"dev.ucp.shopping.checkout",
					"spec":"~/specification/ap2-mandates","schema":"~/schemas/shopping/ap2_mandate.json"}],
				"com.example.gift":[{"version":"2025-05-05","schema":"https://example.com/gift","config":{"wrap":true},
					"extends":"dev.ucp.shopping.ap2_mandate"}]},
			"payment_handlers":{"com.example.pay":[{"id":"p","version":"2025-05-05","schema":"https://example.com/pay"}]}}}`,
		"2026-01-11": `{"name":"Shop","ucp":{"version":"@",
			"services":{"dev.ucp.shopping":{"version":"@","spec":"~/specification/overview",
				"rest":{"endpoint":"https://shop.example/ucp","schema":"~/services/shopping/rest.openapi.json"},
				"mcp":{"endpoint":"https://shop.example/mcp","schema":"~/services/shopping/mcp.openrpc.json"}}},
			"capabilities":[
				{"name":"dev.ucp.shopping.checkout","version":"@",
					"spec":"~/specification/checkout","schema":"~/schemas/shopping/checkout.json"},
				{"name":"dev.ucp.shopping.ap2_mandate","version":"@","extends":"dev.ucp.shopping.checkout",
					"spec":"~/specification/ap2-mandates","schema":"~/schemas/shopping/ap2_mandate.json"},
				{"name":"com.example.gift","version":"2025-05-05","config":{"wrap":true},"extends":"dev.ucp.shopping.ap2_mandate",
					"spec":"https://example.com/gift","schema":"https://example.com/gift"}]},
			"payment":{"handlers":[{"id":"p","name":"com.example.pay","version":"2025-05-05","spec":"https://example.com/pay",
				"config_schema":"https://example.com/pay","instrument_schemas":[],"config":{}}]}}`,
	} {
		Equal(t, release, keyless(servedFor(shop.ProfileHandler(), release).Raw()), keyless(inRelease(release, want)))
	}
}

// laterShop is on a release that this library does not know, which has moved its files.
const laterShop = `{"ucp":{"version":"@","payment_handlers":{},
	"services":{
		"dev.ucp.shopping":[{"version":"@","transport":"rest","endpoint":"https://shop.example/ucp"}],
		"dev.ucp.common":[{"version":"@","transport":"mcp","endpoint":"https://shop.example/mcp","schema":"~/moved/common"}],
		"dev.ucp.lodging":[{"version":"@","transport":"rest","endpoint":"https://shop.example/rooms"}]},
	"capabilities":{
		"dev.ucp.shopping.checkout":[{"version":"@","spec":"~/moved/checkout","schema":"~/moved/checkout.json"}],
		"dev.ucp.common.location.search":[{"version":"@","schema":"~/moved/search.json"}],
		"dev.ucp.lodging.booking":[{"version":"@","schema":"~/moved/booking.json"}],
		"dev.ucp.common.payment.ap2_mandate":[{"version":"@","schema":"~/moved/ap2.json",
			"extends":["dev.ucp.shopping.checkout","dev.ucp.lodging.booking"]}]}}}`

// inRelease writes a release's date for each @ in a profile, and its site for each ~.
func inRelease(release, document string) []byte {
	return []byte(strings.NewReplacer("@", release, "~", "https://ucp.dev/"+release).Replace(document))
}

func TestALaterProfileListsEveryReleaseBeforeIt(t *testing.T) {
	const between = "2027-01-15"
	cfg := offlineShop(inRelease("2027-06-01", laterShop), between, current, older)
	h := Must(ucpsig.NewMerchant(cfg)).ProfileHandler()
	for release, want := range map[string]string{
		between: laterShop,
		current: `{"ucp":{"version":"@","payment_handlers":{},
			"services":{
				"dev.ucp.shopping":[{"version":"@","transport":"rest","endpoint":"https://shop.example/ucp",
					"spec":"~/specification/overview","schema":"~/services/shopping/rest.openapi.json"}],
				"dev.ucp.common":[{"version":"@","transport":"mcp","endpoint":"https://shop.example/mcp",
					"spec":"~/specification/overview","schema":"~/services/common/mcp.openrpc.json"}]},
			"capabilities":{
				"dev.ucp.shopping.checkout":[{"version":"@",
					"spec":"~/specification/shopping/checkout","schema":"~/schemas/shopping/checkout.json"}],
				"dev.ucp.common.location.search":[{"version":"@",
					"spec":"~/specification/common/location/search","schema":"~/schemas/common/location_search.json"}],
				"dev.ucp.common.payment.ap2_mandate":[{"version":"@","extends":"dev.ucp.shopping.checkout",
					"spec":"~/specification/payment/extensions/ap2-mandates","schema":"~/schemas/common/payment_ap2_mandate.json"}]}}}`,
	} {
		Equal(t, release, keyless(servedFor(h, release).Raw()), keyless(inRelease(release, want)))
	}
	Equal(t, "April has AP2 under its old name", servedFor(h, older).Lists(oldMandates), true)
}

func TestDerivedProfilesAreListedAndFollowTheKeys(t *testing.T) {
	shop := Must(ucpsig.NewMerchant(offlineShop(ShopProfile(current, shopOrigin, Checkout), older, current, older)))
	next := newKey()
	NoError(t, shop.SetKeys(next))
	main := Must(profile.Parse(getProfile(shop.ProfileHandler(), profile.WellKnownPath).Body.Bytes()))
	Equal(t, "supported_versions", fmt.Sprint(main.SupportedVersions()),
		"map[2026-04-08:https://shop.example/.well-known/ucp/2026-04-08]")
	for _, doc := range []*profile.Document{main, servedFor(shop.ProfileHandler(), older)} {
		var read struct {
			SigningKeys []struct{ KID string } `json:"signing_keys"`
		}
		NoError(t, json.Unmarshal(doc.Raw(), &read))
		Equal(t, "keys for April's verifiers", fmt.Sprint(read.SigningKeys), "[{"+next.ID()+"}]")
	}
	Equal(t, "a release that is not listed", getProfile(shop.ProfileHandler(), "/.well-known/ucp/2026-01-23").Code, 404)
}

func TestWrittenProfilesAndURLsWinOverDerivedOnes(t *testing.T) {
	const january = "2026-01-23"
	main := Supporting(ShopProfile(current, shopOrigin, Checkout), january, shopOrigin+"/january")
	cfg := offlineShop(main, older, january)
	cfg.OlderProfiles = [][]byte{ShopProfile(older, "https://old.example", Checkout)}
	h := Must(ucpsig.NewMerchant(cfg)).ProfileHandler()
	Equal(t, "April's endpoint", servedFor(h, older).Endpoint("rest"), "https://old.example/ucp")
	Equal(t, "at the written URL", Must(profile.Parse(getProfile(h, "/january").Body.Bytes())).Version(), january)
}

func TestBadReleasesSayHowToMendThem(t *testing.T) {
	plain := ShopProfile(current, shopOrigin, Checkout)
	schemaless := strings.Replace(string(plain), `"services":{`,
		`"services":{"com.example.spa":[{"version":"2025-05-05","transport":"rest","endpoint":"https://shop.example/spa"}],`, 1)
	for want, cfg := range map[string]ucpsig.MerchantConfig{
		`"2026-04-09"; the known releases are 2026-08-25, 2026-04-08, 2026-01-23`: offlineShop(plain, "2026-04-09"),
		`"2026-13-01"; the known releases`:                                        offlineShop(ShopProfile("2027-06-01", shopOrigin), "2026-13-01"),
		"2027-01-15 is not an earlier release":                                    offlineShop(plain, "2027-01-15"),
		`Releases: no profile can be derived for ""`:                              offlineShop(plain, ""),

		"not an earlier release":        offlineShop(ShopProfile("2026-01-23", shopOrigin), older),
		"needs a URL of its own":        offlineShop(Supporting(plain, older, shopOrigin+profile.WellKnownPath), older),
		`["com.example.spa"].spec is m`: offlineShop([]byte(schemaless), "2026-01-11"),
	} {
		_, err := ucpsig.NewMerchant(cfg)
		ErrorContains(t, err, want)
	}
}

func TestAnyValidProfileDerivesValidOnes(t *testing.T) {
	SeedProperties(t)
	names := []string{
		Checkout, Discount, Order, Mandates, "dev.ucp.shopping.cart", "dev.ucp.shopping.catalog.search",
		"dev.ucp.common.identity_linking", "dev.ucp.common.loyalty",
	}
	key := newKey()
	rapid.Check(t, func(rt *rapid.T) {
		listed := rapid.SliceOfDistinct(rapid.SampledFrom(names), rapid.ID).Draw(rt, "capabilities")
		document := string(AgentProfile(rapid.SampledFrom([]string{current, older}).Draw(rt, "version"), agentOrigin, listed...))
		if rapid.Bool().Draw(rt, "service") {
			document = strings.Replace(document, `"services":{`, `"services":{"dev.ucp.shopping":[{"version":"2026-08-25",
				"transport":"mcp","spec":"https://ucp.dev/a","schema":"https://ucp.dev/b"}]`, 1)
		}
		agent, err := ucpsig.NewPlatform(ucpsig.PlatformConfig{
			Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
			ProfileURL: agentOrigin + profile.WellKnownPath,
			Profile:    []byte(document),
			Keys:       []*jwk.PrivateKey{key},
			Releases:   everyOlderRelease[1:],
		})
		NoError(t, err)
		for _, release := range everyOlderRelease[1:] {
			doc := servedFor(agent.ProfileHandler(), release)
			NoError(t, profile.Validate(doc.Raw(), profile.Platform))
			Equal(t, "version", doc.Version(), release)
			Equal(t, "checkout", doc.Lists(Checkout), slices.Contains(listed, Checkout))
			Equal(t, "AP2", doc.Lists(oldMandates), slices.Contains(listed, Mandates))
			Equal(t, "webhook", doc.WebhookURL() == agentOrigin+"/orders", slices.Contains(listed, Order))
			Equal(t, "later capabilities", doc.Lists("dev.ucp.shopping.cart") || doc.Lists("dev.ucp.common.loyalty"), false)
		}
	})
}

func TestAShopServesPlatformsOfEachRelease(t *testing.T) {
	for release, capabilities := range map[string]string{
		"2026-08-25": `{"dev.ucp.shopping.checkout":[{"version":"2026-08-25"}]}`,
		"2026-04-08": `{"dev.ucp.shopping.checkout":[{"version":"2026-04-08"}]}`,
		"2026-01-23": `{"dev.ucp.shopping.checkout":[{"version":"2026-01-23"}]}`,
		"2026-01-11": `[{"name":"dev.ucp.shopping.checkout","version":"2026-01-11"}]`,
	} {
		party := signaturetest.NewParty(t, agentOrigin+"/profile.json")
		party.SetDocument(`{"ucp":{"version":"` + release + `","capabilities":` + capabilities + `}}`)
		cfg := offlineShop(ShopProfile(current, shopOrigin, Checkout, Order), everyOlderRelease...)
		cfg.Profiles = signaturetest.Profiles(party)
		api := Must(ucpsig.NewMerchant(cfg)).REST(http.HandlerFunc(answerAsTheGuide))
		got := party.Do(api, "POST", shopOrigin+"/ucp/checkout-sessions", "{}").Body.String()
		handlers := `,"payment_handlers":{}`
		if release == "2026-01-11" {
			handlers = ""
		}
		Equal(t, release, got, `{"version":"`+release+`","capabilities":`+capabilities+handlers+`}`)
	}
}

func TestACheckoutListsThePaymentHandlersOfItsRelease(t *testing.T) {
	const (
		pay    = `"com.example.pay":[{"id":"p","version":"2025-05-05"}]`
		wallet = `"com.example.wallet":[{"id":"w","version":"2025-05-05","requires":{"protocol":{"min":"2026-08-25"}}}]`
	)
	document := strings.Replace(string(ShopProfile(current, shopOrigin, Checkout)),
		`"payment_handlers":{}`, `"payment_handlers":{`+pay+","+wallet+"}", 1)
	for release, want := range map[string]string{current: pay + "," + wallet, older: pay} {
		party := signaturetest.NewParty(t, agentOrigin+"/profile.json")
		party.SetDocument(string(AgentProfile(release, agentOrigin, Checkout)))
		cfg := offlineShop([]byte(document), older)
		cfg.Profiles = signaturetest.Profiles(party)
		api := Must(ucpsig.NewMerchant(cfg)).REST(http.HandlerFunc(answerAsTheGuide))
		got := party.Do(api, "POST", shopOrigin+"/ucp/checkout-sessions", "{}").Body.String()
		Contains(t, got, `"payment_handlers":{`+want+"}")
	}
}

// answerAsTheGuide checks for its capability first, as the handler in the merchant guide does.
func answerAsTheGuide(w http.ResponseWriter, r *http.Request) {
	caller, _ := ucpsig.CallerFrom(r.Context())
	if caller.Capabilities[Checkout] == "" {
		_, _ = w.Write(caller.Incompatible(Checkout))
		return
	}
	_, _ = w.Write(caller.UCP(Checkout))
}

func TestATestPartyNegotiatesWithTheShop(t *testing.T) {
	for _, version := range []string{current, older} {
		merchantConfig := offlineShop(ShopProfile(version, shopOrigin, Checkout, Order))

		party := signaturetest.NewParty(t, "https://agent.example/.well-known/ucp")
		party.SetDocument(string(merchantConfig.Profile))
		merchantConfig.Profiles = signaturetest.Profiles(party)
		shop := Must(ucpsig.NewMerchant(merchantConfig))
		response := party.Do(shop.REST(http.HandlerFunc(answerAsTheGuide)), "POST", shopOrigin+pay, `{}`)

		Contains(t, response.Body.String(), `"dev.ucp.shopping.checkout":[{"version":"`+version+`"}]`)
	}
}

// The shop is written by hand: it reads the caller's profile as a server of its release does.
func TestAPlatformCallsAShopAsItsRelease(t *testing.T) {
	agent := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Releases = everyOlderRelease })
	for _, release := range []string{current, older, "2026-01-23"} {
		shop := newSite(t)
		shop.HandleFunc("GET /.well-known/ucp", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(ShopProfile(release, shop.url, Checkout, Discount, Order))
		})
		shop.HandleFunc("POST /ucp/checkout-sessions", func(w http.ResponseWriter, r *http.Request) {
			var caller struct {
				UCP         struct{ Version string }
				SigningKeys []struct{ KID string } `json:"signing_keys"`
			}
			url := strings.Split(r.Header.Get("UCP-Agent"), `"`)[1]
			Must(0, json.Unmarshal([]byte(Text(Must(http.Get(url)).Body)), &caller))
			Contains(t, r.Header.Get("Signature-Input"), `keyid="`+caller.SigningKeys[0].KID+`"`)
			_, _ = fmt.Fprint(w, caller.UCP.Version)
		})
		business := Must(agent.Discover(t.Context(), shop.url))
		Equal(t, "capabilities", fmt.Sprint(slices.Sorted(maps.Keys(business.Capabilities))), "["+Checkout+" "+Order+"]")
		got := answer(post(t.Context(), business.Client(), business.Endpoint()+"/checkout-sessions", "{}"))
		Equal(t, "the release that the shop saw", got, "200 "+release)
	}
}

func TestKeysThatAreReplacedDoNotSpoilAProfile(t *testing.T) {
	private := string(Must(newKey().ExportJWK()))
	plain := string(ShopProfile(current, shopOrigin, Checkout))
	for _, keys := range []string{private, `{"kid":"placeholder","kty":"EC","crv":"P-256","x":"...","y":"..."}`} {
		cfg := offlineShop([]byte(`{"keys":[`+keys+`],`+plain[1:]), older)
		doc := servedFor(Must(ucpsig.NewMerchant(cfg)).ProfileHandler(), older)
		Equal(t, "keys", len(doc.Keys().Entries()), 1)
		Equal(t, "key", doc.Keys().Entries()[0].ID, cfg.Keys[0].ID())
	}
	_, err := ucpsig.NewMerchant(offlineShop([]byte(strings.Replace(plain, `{"ucp":{`, `{"ucp":{"keys":[`+private+`],`, 1))))
	ErrorContains(t, err, "ucp.keys[0] cannot be used")
}
