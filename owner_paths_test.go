package ucpsig_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

var kindsByCollection = map[string]string{"checkout-sessions": "checkout", "booking-sessions": "booking", "carts": "cart", "orders": "order"}

// A routing is what a router gives its handler: an ID, and the rest of the path.
type routing struct{ router, kind, id, rest string }

// routings returns how http.ServeMux and each kind of lenient router would route a request.
func routings(r *http.Request) (all []routing) {
	mux := http.NewServeMux()
	for collection, kind := range kindsByCollection {
		route := func(_ http.ResponseWriter, r *http.Request) {
			all = append(all, routing{router: "ServeMux", kind: kind, id: r.PathValue("id"), rest: r.PathValue("rest")})
		}
		mux.HandleFunc("/ucp/"+collection+"/{id}", route)
		mux.HandleFunc("/ucp/"+collection+"/{id}/{rest...}", route)
	}
	mux.ServeHTTP(httptest.NewRecorder(), r)

	for name, segments := range map[string][]string{
		"splits":            strings.Split(r.URL.EscapedPath(), "/"),
		"cleans":            strings.Split(path.Clean(r.URL.EscapedPath()), "/"),
		"decodes":           strings.Split(r.URL.Path, "/"),
		"decodes, cleans":   strings.Split(path.Clean(r.URL.Path), "/"),
		"takes backslashes": strings.Split(path.Clean(strings.ReplaceAll(r.URL.Path, `\`, "/")), "/"),
	} {
		if name == "splits" || name == "cleans" {
			for i := range segments {
				segments[i] = Must(url.PathUnescape(segments[i]))
			}
		}
		if len(segments) < 4 || !strings.EqualFold(segments[1], "ucp") || segments[3] == "" {
			continue
		}
		if kind := kindsByCollection[strings.ToLower(segments[2])]; kind != "" {
			all = append(all, routing{router: name, kind: kind, id: segments[3], rest: strings.ToLower(strings.Join(segments[4:], "/"))})
		}
	}
	return all
}

// drawSpelling draws one of UCP's routes, with words added, and with slashes and letters respelt.
func drawSpelling(t *rapid.T) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "part") }
	collections := []string{"checkout-sessions", "booking-sessions", "carts", "orders"}
	words := []string{"ucp", pick(collections...), pick("a", "b"), pick("complete", "cancel", "", "x")}
	for range rapid.IntRange(0, 3).Draw(t, "additions") {
		word := pick(append([]string{"a", "b", "", "..", ".", "%2e%2E", "complete", "cancel", "x"}, collections...)...)
		words = slices.Insert(words, rapid.IntRange(1, len(words)).Draw(t, "at"), word)
	}
	var spelt strings.Builder
	for i, word := range words {
		if len(word) > 3 && word[0] != '%' {
			word = pick(word, word, strings.ToUpper(word), fmt.Sprintf("%%%x%s", word[0], word[1:]))
		}
		if i == 0 {
			spelt.WriteString("/" + word)
		} else {
			spelt.WriteString(pick("/", "/", "/", "/", "%2F", "%2f", "%5C", "//") + word)
		}
	}
	return strings.TrimSuffix(spelt.String(), "/")
}

// A swappedStore can be replaced under a running shop.
type swappedStore struct{ idempotency.Store }

func TestNoSpellingOfAPathGetsPastTheOwnerOrTheTurn(t *testing.T) {
	SeedProperties(t)
	m := newBazaar(t)
	store := new(swappedStore)
	m.cfg.Store = store
	var checksItself bool
	var asked []ucpsig.Resource
	m.cfg.Owner = func(_ context.Context, r ucpsig.Resource) (string, error) {
		asked = append(asked, r)
		if checksItself || r.ID == "a" || r.ID == "b" {
			return ucpsig.Anyone, nil
		}
		return "", nil
	}
	m.handle = func(w http.ResponseWriter, r *http.Request) { tell(w, r, "completed") }
	ann := m.customer("ann")
	ann = ann.unsigned().with(" " + ann.url)
	shop := m.replica()

	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			c := call{method: rapid.SampledFrom([]string{"POST", "PUT", "GET"}).Draw(t, "method"), path: drawSpelling(t)}
			checksItself = rapid.Bool().Draw(t, "the shop checks owners itself")
			store.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
			asked = nil
			if ann.ask(shop, c) != isPaid {
				continue
			}
			named := slices.Clone(asked)
			for _, to := range routings(ann.request(c)) {
				if !checksItself && !slices.Contains(named, ucpsig.Resource{Kind: to.kind, ID: to.id}) {
					t.Fatalf("%s %s is routed as %+v, but Owner was asked about %v", c.method, c.path, to, named)
				}
				takesTurn := to.rest == "complete" || to.rest == "cancel" || (to.rest == "" && c.method == "PUT")
				op := map[string]string{"checkout": "complete_checkout", "booking": "complete_booking_session"}[to.kind]
				if takesTurn && op != "" && ann.ask(shop, asTool.of(intent{op: op, id: to.id})) != isPaidAlready {
					t.Fatalf("%s %s is routed as %+v, but that turn was not taken", c.method, c.path, to)
				}
			}
		}
	})
}
