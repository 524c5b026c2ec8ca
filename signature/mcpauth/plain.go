package mcpauth

import (
	"maps"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// servePlain serves clients that accept JSON and no event stream, such as Shopify's
// ucp-cli, which the official SDKs refuse. Of a stream, they get the result alone.
func (g *Guard) servePlain(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accept := strings.Join(r.Header["Accept"], ", ")
		if r.Method != http.MethodPost || !strings.Contains(accept, "application/json") || strings.Contains(accept, "text/event-stream") {
			next.ServeHTTP(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Set("Accept", accept+", text/event-stream")
		id, _ := signature.IdentityFrom(r.Context())
		account := g.budget.Open(id.Profile)
		defer account.Close()
		held := httpx.NewRecorder(nowhere(w.Header().Clone()), g.cfg.Idempotency.MaxBodyBytes, httpx.Record, account)
		if next.ServeHTTP(held, r); held.Status == 0 {
			return
		}
		if httpx.IsEventStream(held.Sent) || held.Overflow {
			result, _ := scan(held.Body)
			if result == nil {
				g.reject(w, r, signature.NewError(idempotency.CodeResponseNotKept, "the call may have run, but its result is missing or too large; read the resource to learn it", nil))
				return
			}
			held.Body = result.Bytes()
			held.Sent.Set("Content-Type", "application/json")
			held.Sent.Del("Content-Length")
		}
		maps.Copy(w.Header(), held.Sent)
		w.WriteHeader(held.Status)
		_, _ = w.Write(held.Body) // fails only if the client has gone
	})
}

// nowhere is a ResponseWriter that keeps only its header.
type nowhere http.Header

func (n nowhere) Header() http.Header       { return http.Header(n) }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
