package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const thisRelease, lastRelease = "2026-08-25", "2026-04-08"

var onLoopback = profile.Network{AllowLoopback: true}

func doorKeys() []*jwk.PrivateKey { return []*jwk.PrivateKey{Must(jwk.Generate(jwk.ES256))} }

func ownedByAnyone(context.Context, ucpsig.Resource) (string, error) { return ucpsig.Anyone, nil }

func memoryStore() idempotency.Store { return idempotency.NewMemoryStore(idempotency.MemoryConfig{}) }

// newBuyer returns a platform that only signs, and so has no turns or retries of its own.
func newBuyer(t testing.TB, url string, capabilities ...string) *signaturetest.Party {
	buyer := signaturetest.NewParty(t, url)
	buyer.SetDocument(string(AgentProfile(thisRelease, strings.TrimSuffix(url, profile.WellKnownPath), capabilities...)))
	return buyer
}

// shopConfig is for a shop at shopOrigin that is called without a network.
func shopConfig(store idempotency.Store, buyers ...*signaturetest.Party) ucpsig.MerchantConfig {
	return ucpsig.MerchantConfig{
		Origin:   shopOrigin,
		Profile:  ShopProfile(thisRelease, shopOrigin, Checkout),
		Keys:     doorKeys(),
		Store:    store,
		Owner:    ownedByAnyone,
		Profiles: signaturetest.Profiles(buyers...),
	}
}

// serveMux starts a loopback server whose routes are added once its URL is known.
func serveMux(t *testing.T) (*http.ServeMux, string) {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return mux, server.URL
}

type doorAgent struct {
	*ucpsig.Platform
	url string // of its profile
}

func newAgent(t *testing.T, edit func(*ucpsig.PlatformConfig)) doorAgent {
	mux, origin := serveMux(t)
	cfg := ucpsig.PlatformConfig{
		ProfileURL: origin + profile.WellKnownPath,
		Profile:    AgentProfile(thisRelease, origin, Checkout),
		Keys:       doorKeys(),
		Store:      memoryStore(),
		Network:    onLoopback,
	}
	edit(&cfg)
	a := doorAgent{Platform: Must(ucpsig.NewPlatform(cfg)), url: cfg.ProfileURL}
	mux.Handle("GET "+profile.WellKnownPath, a.ProfileHandler())
	return a
}

func newDoorAgent(t *testing.T, version string, retry ucpsig.RetryConfig, capabilities ...string) doorAgent {
	return newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = AgentProfile(version, strings.TrimSuffix(cfg.ProfileURL, profile.WellKnownPath), capabilities...)
		cfg.Retry = retry
	})
}

// newBuyingAgent resends at once, which is safe at a shop that keeps keys.
func newBuyingAgent(t *testing.T) doorAgent {
	return newDoorAgent(t, thisRelease, ucpsig.RetryConfig{ResendAfter: time.Millisecond}, Checkout)
}

// newDoorShop serves the profile of a shop whose public address is origin.
func newDoorShop(mux *http.ServeMux, origin string, edit func(*ucpsig.MerchantConfig)) *ucpsig.Merchant {
	cfg := ucpsig.MerchantConfig{
		Origin: origin, Profile: ShopProfile(thisRelease, origin, Checkout), Keys: doorKeys(),
		Store: memoryStore(), Owner: ownedByAnyone, Network: onLoopback,
	}
	if edit != nil {
		edit(&cfg)
	}
	shop := Must(ucpsig.NewMerchant(cfg))
	mux.Handle("GET "+profile.WellKnownPath, shop.ProfileHandler())
	return shop
}

// A chargeBook counts the charges for each checkout.
type chargeBook struct {
	mu      sync.Mutex
	charges map[string]int
}

// charge returns a receipt that tells a second charge from the first.
func (l *chargeBook) charge(id string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.charges == nil {
		l.charges = map[string]int{}
	}
	l.charges[id]++
	return fmt.Sprintf("%s/%d", id, l.charges[id])
}

func (l *chargeBook) count(id string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.charges[id]
}

// Glue begins: all that a shop writes to have tokens, anonymous callers, two releases and rotation.

type gluedShop struct {
	origin         string
	profile, older []byte
	key            *jwk.PrivateKey
	store          idempotency.Store
	tokens         map[string]ucpsig.Credentials
	owner          func(context.Context, ucpsig.Resource) (string, error)
	complete       func(id, buyer string) (receipt string)
}

func (s gluedShop) mount(mux *http.ServeMux) (setKeys func(...*jwk.PrivateKey) error, err error) {
	shop, err := ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin: s.origin, Profile: s.profile, OlderProfiles: [][]byte{s.older}, Keys: []*jwk.PrivateKey{s.key}, Store: s.store,
		Owner: s.owner, Network: profile.Network{AllowLoopback: true}, AllowAnonymous: true,
		Authenticate: func(r *http.Request) (ucpsig.Credentials, error) {
			token, sent := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
			credentials, known := s.tokens[token]
			if sent && !known {
				return credentials, errors.New("the token is unknown or has expired")
			}
			return credentials, nil
		},
	})
	if err != nil {
		return nil, err
	}
	mux.Handle("GET /.well-known/", shop.ProfileHandler())
	mux.Handle("POST /ucp/checkout-sessions/{id}/complete", shop.REST(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := ucpsig.CallerFrom(r.Context())
		w.Header().Set("Content-Type", "application/json")
		if caller.Capabilities[Checkout] == "" {
			_, _ = w.Write(caller.Incompatible(Checkout))
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"ucp": caller.UCP(Checkout), "receipt": s.complete(r.PathValue("id"), caller.Subject)})
	})))
	return shop.SetKeys, nil
}

// Glue ends.

func TestAWholeShopTakesUnder60LinesOfGlue(t *testing.T) {
	_, rest, _ := strings.Cut(string(Must(os.ReadFile("doors_test.go"))), "\n// Glue begins")
	glue, _, found := strings.Cut(rest, "\n// Glue ends")
	if lines := strings.Count(glue, "\n"); !found || lines >= 60 {
		t.Errorf("the glue has %d lines, blank ones included", lines)
	}

	mux, origin := serveMux(t)
	agent, first, charges := newBuyingAgent(t), doorKeys()[0], new(chargeBook)
	setKeys := Must(gluedShop{
		origin: origin, key: first, store: memoryStore(), owner: ownedByAnyone,
		profile:  Supporting(ShopProfile(thisRelease, origin, Checkout), lastRelease, origin+"/.well-known/ucp/"+lastRelease),
		older:    ShopProfile(lastRelease, origin, Checkout),
		tokens:   map[string]ucpsig.Credentials{"ann": {Profile: agent.url, Subject: "ann"}, "bob": {Profile: agent.url, Subject: "bob"}},
		complete: func(id, buyer string) string { return charges.charge(id) + " for " + buyer },
	}.mount(mux))

	var signedBy string
	pay := func(client *http.Client, as doorAgent, id, token string) string {
		r := Must(http.NewRequestWithContext(t.Context(), "POST", origin+"/ucp/checkout-sessions/"+id+"/complete", strings.NewReader("{}")))
		r.Header.Set("Idempotency-Key", "key of "+id)
		if client == http.DefaultClient {
			r.Header.Set("UCP-Agent", Must(profile.FormatAgent(as.url)))
		}
		if token != "" {
			r.Header.Set("Authorization", "Bearer "+token)
		}
		resp := Must(client.Do(r))
		signer, _ := signature.IdentityFrom(resp.Request.Context())
		signedBy = signer.KeyID
		return Answer(resp.StatusCode, Text(resp.Body))
	}
	clientOf := func(a doorAgent) *http.Client { return Must(a.Discover(t.Context(), origin)).Client() }
	signing, plain := clientOf(agent), http.DefaultClient

	Contains(t, pay(signing, agent, "a", ""), `"a/1 for "`)
	Contains(t, pay(signing, agent, "a", "ann"), `"a/2 for ann"`) // each buyer has a scope
	Contains(t, pay(plain, agent, "a", "ann"), `"a/2 for ann"`)   // the token alone reaches it
	Contains(t, pay(plain, agent, "a", "bob"), `"a/3 for bob"`)
	Contains(t, pay(plain, agent, "a", ""), `"a/4 for "`) // an anonymous caller cannot read the signer's
	Contains(t, pay(plain, agent, "a", ""), `"a/4 for "`)
	Contains(t, pay(signing, agent, "b", "expired"), "401")
	Contains(t, pay(signing, agent, "b", "ann"), `"b/1 for ann"`)

	behind := newDoorAgent(t, lastRelease, ucpsig.RetryConfig{}, Checkout)
	Contains(t, pay(clientOf(behind), behind, "c", ""), `"version":"`+lastRelease+`"`)
	Contains(t, pay(signing, agent, "c", ""), `"version":"`+thisRelease+`"`)
	Equal(t, "an unknown release", pay(plain, newDoorAgent(t, "2026-01-23", ucpsig.RetryConfig{}, Checkout), "d", ""), "422 version_unsupported")
	Contains(t, pay(plain, newDoorAgent(t, thisRelease, ucpsig.RetryConfig{}), "d", ""), "capabilities_incompatible")
	Equal(t, "charges without an agreement", charges.count("d"), 0)

	next := doorKeys()[0]
	NoError(t, setKeys(first, next))
	Contains(t, pay(signing, agent, "e", ""), `"e/1 for "`)
	Equal(t, "key while the next is published", signedBy, first.ID())
	NoError(t, setKeys(next, first))
	Contains(t, pay(signing, agent, "e", ""), `"e/1 for "`)
	Equal(t, "key after the rotation", signedBy, next.ID())
	Contains(t, pay(clientOf(behind), behind, "c", ""), `"c/1 for "`)
	Equal(t, "key for the older release", signedBy, next.ID())
}
