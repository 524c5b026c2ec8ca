package integration

// These tests run the manual's snippets for proxies as they are printed, changed only in their addresses.

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
)

// snippetProgram takes a snippet's imports, the origin, the profile, the snippet and an address.
const snippetProgram = `package main

import (
	"log"
	"net/http"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	%s
)

func main() {
	key, _ := jwk.Generate(jwk.ES256)
	merchantConfig := ucpsig.MerchantConfig{
		Origin:  %q,
		Profile: []byte(%q),
		Keys:    []*jwk.PrivateKey{key},
		Store:   idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Network: profile.Network{AllowLoopback: true},
	}
	mux := http.NewServeMux()
	%s
	log.Fatal(http.ListenAndServe(%q, mux))
}`

func startSnippet(t *testing.T, imports, origin, document, snippet, address string) {
	dir := t.TempDir()
	file := filepath.Join(dir, "main.go")
	NoError(t, os.WriteFile(file, fmt.Appendf(nil, snippetProgram, imports, origin, document, snippet, address), 0o600))
	Run(t, Command("", nil, "go", "build", "-o", filepath.Join(dir, "shop"), file))
	Start(t, Command(dir, nil, "./shop"))
	Listening(t, address)
}

// goBlock returns the first block of Go on a page that contains a text.
func goBlock(t *testing.T, page, text string) string {
	for _, block := range Blocks(Page(page), "go") {
		if strings.Contains(block, text) {
			return block
		}
	}
	t.Fatalf("%s has no Go with %s", page, text)
	return ""
}

func TestTheDocumentedMCPServerBehindTheDocumentedNginx(t *testing.T) {
	nginx, dir, public, private := program(t, "nginx"), t.TempDir(), FreeAddress(), FreeAddress()
	origin := "http://" + public
	const imports = `"context"; "errors"; "github.com/modelcontextprotocol/go-sdk/jsonrpc"; "github.com/modelcontextprotocol/go-sdk/mcp"`
	const restOfShop = `
		merchantConfig.Owner = func(context.Context, ucpsig.Resource) (string, error) { return ucpsig.Anyone, nil }
		shop, _ := ucpsig.NewMerchant(merchantConfig)
		mux.Handle("GET /.well-known/", shop.ProfileHandler())
		takeOrder := func(_ context.Context, id string) (string, error) {
			if id == "unlucky" {
				return "", errors.New("the payment processor timed out")
			}
			return "completed", nil
		}
	`
	document := strings.ReplaceAll(string(ShopProfile(thisRelease, origin, Checkout)), `/mcp"`, `/ucp/v1/mcp"`)
	snippet := goBlock(t, "docs/running.md", "StrippedPrefix") + restOfShop + goBlock(t, "docs/mcp.md", "shop.MCP")
	startSnippet(t, imports, origin, document, snippet, private)

	locations := strings.ReplaceAll(Blocks(Page("docs/running.md"), "nginx")[0], "127.0.0.1:8080", private)
	NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, `daemon off; master_process off; pid pid; events {} http {
		client_body_temp_path t1; proxy_temp_path t2; fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
		access_log off; server { listen %s; %s } }`, public, locations), 0o600))
	Start(t, Command(dir, nil, nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr"))
	Listening(t, public)

	business := Must(newBuyingAgent(t).Discover(t.Context(), origin))
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: business.MCPEndpoint(), HTTPClient: business.Client()}, nil)
	NoError(t, err)
	defer func() { _ = session.Close() }()
	arguments := map[string]any{"id": "c", "checkout": map[string]any{}}
	result := Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "complete_checkout", Arguments: arguments}))
	Contains(t, fmt.Sprint(result.StructuredContent), "status:completed")

	buyer := servedBuyer(t)
	pay := func() string {
		const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"complete_checkout",` +
			`"arguments":{"meta":{},"id":"unlucky","checkout":{}}}}`
		r := Must(http.NewRequestWithContext(t.Context(), "POST", business.MCPEndpoint(), strings.NewReader(call)))
		r.Header.Set("Accept", "application/json, text/event-stream")
		return Text(Must(buyer.Transport(nil).RoundTrip(r)).Body)
	}
	Contains(t, pay(), "-32603")
	Contains(t, pay(), "response_not_kept")
}

// servedBuyer returns a platform that only signs, and whose profile another process can fetch.
func servedBuyer(t *testing.T) *signature.Signer {
	mux, origin := serveMux(t)
	buyer := newBuyer(t, origin+"/.well-known/ucp", Checkout)
	mux.HandleFunc("/.well-known/ucp", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(buyer.Document) })
	return buyer.Signer
}

// A foreignShop knows nothing of ucpsig, and checks nothing. It acts on the checkout "cut" and then hangs up.
type foreignShop struct {
	owners sync.Map
	keys   sync.Map
	acts   chargeBook
}

func (s *foreignShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, _, isAction := strings.Cut(strings.TrimPrefix(r.URL.Path, "/ucp/checkout-sessions/"), "/")
	if r.URL.Path == "/ucp/checkout-sessions" {
		s.owners.Store("checkout "+Text(r.Body), r.Header.Get("Owner"))
		s.keys.Store(r.Header.Get("Idempotency-Key"), true)
		w.WriteHeader(http.StatusCreated)
		return
	}
	if isAction && s.acts.charge(id) == "cut/1" {
		panic(http.ErrAbortHandler)
	}
	w.(http.Flusher).Flush() // so the length is not declared
	_, _ = io.WriteString(w, `{"id":"c","status":"completed"}`)
}

func (s *foreignShop) serveOwner(w http.ResponseWriter, r *http.Request) {
	owner, isKnown := s.owners.Load(r.FormValue("kind") + " " + r.FormValue("id"))
	if !isKnown {
		http.NotFound(w, r)
		return
	}
	_, _ = fmt.Fprint(w, owner)
}

func (s *foreignShop) start(t *testing.T, address string) (stop func()) {
	server := &http.Server{Handler: s}
	listener := Must(net.Listen("tcp", address))
	go func() { _ = server.Serve(listener) }()
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	return stop
}

func TestTheDocumentedProxyForAShopInAnotherLanguage(t *testing.T) {
	shop, public, private := new(foreignShop), FreeAddress(), FreeAddress()
	stop := shop.start(t, private)
	lookups, lookupOrigin := serveMux(t)
	lookups.HandleFunc("GET /owner", shop.serveOwner)
	origin := "http://" + public
	snippet := strings.NewReplacer("127.0.0.1:3000", private, "http://127.0.0.1:3001", lookupOrigin).
		Replace(goBlock(t, "docs/running.md", "httputil.ReverseProxy"))
	const imports = `"context"; "errors"; "io"; "net"; "net/http/httputil"; "net/url"; "time"`
	startSnippet(t, imports, origin, string(ShopProfile(thisRelease, origin, Checkout)), snippet, public)

	ann, bob := servedBuyer(t), servedBuyer(t)
	post := func(from *signature.Signer, path, key, body string) string {
		r := Must(http.NewRequestWithContext(t.Context(), "POST", origin+"/ucp/checkout-sessions"+path, strings.NewReader(body)))
		r.Header.Set("Idempotency-Key", key)
		r.Header.Set("Owner", "*")
		resp := Must(from.Transport(nil).RoundTrip(r))
		isSigned := resp.Header.Get("Signature") != ""
		return fmt.Sprintf("%d replayed=%s signed=%t %s", resp.StatusCode, resp.Header.Get("Idempotent-Replayed"), isSigned, Text(resp.Body))
	}
	for _, id := range []string{"c", "retried", "rekeyed", "cut"} {
		Contains(t, post(ann, "", id, id), "201 ")
	}
	_, sawBareKey := shop.keys.Load("c")
	Equal(t, "the shop got the caller's own key", sawBareKey, false)

	Contains(t, post(bob, "/c/complete", "1", "{}"), "not_found")
	Contains(t, post(ann, "/unknown/complete", "1", "{}"), "not_found")
	Contains(t, post(ann, "/c/complete", "1", "{}"), "200 replayed= signed=true")
	Contains(t, post(ann, "/c/complete", "1", "{}"), "200 replayed=true signed=true")
	Contains(t, post(ann, "/c/complete", "2", "{}"), "already_completed")

	// net/http would send a request without a body again.
	Contains(t, post(ann, "/cut/complete", "3", ""), "502 replayed= ")
	Contains(t, post(ann, "/cut/complete", "3", ""), "502 replayed=true")
	Contains(t, post(ann, "/cut/complete", "4", ""), "response_not_kept")

	stop()
	Contains(t, post(ann, "/retried/complete", "5", "{}"), "503 ")
	Contains(t, post(ann, "/rekeyed/complete", "6", "{}"), "503 ")
	shop.start(t, private)
	Contains(t, post(ann, "/retried/complete", "5", "{}"), "200 replayed= ")
	Contains(t, post(ann, "/rekeyed/complete", "7", "{}"), "200 replayed= ")

	for id, want := range map[string]int{"c": 1, "unknown": 0, "cut": 1, "retried": 1, "rekeyed": 1} {
		Equal(t, "charges for "+id, shop.acts.count(id), want)
	}
}
