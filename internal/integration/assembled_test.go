package integration

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/yaronf/httpsign"

	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// An assembledShop is what a team would put together from httpsign and pgx. It does the least
// that makes a completion signed and durable. It knows its one platform's key, and has no
// profile, owner, turn, lease or expiry.
type assembledShop struct {
	db       *pgxpool.Pool
	verifier httpsign.Verifier
	signer   httpsign.Signer
	api      http.HandlerFunc
}

func (s assembledShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := httpsignVerify(s.verifier, r); err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	key := r.Header.Get("UCP-Agent") + r.Header.Get("Idempotency-Key")
	fingerprint := sha256.Sum256([]byte(r.URL.Path + r.Header.Get("Content-Digest")))
	claimed := Must(s.db.Exec(r.Context(), "INSERT INTO keys (key, fingerprint) VALUES ($1, $2) ON CONFLICT DO NOTHING", key, fingerprint[:]))
	if claimed.RowsAffected() == 0 {
		w.WriteHeader(http.StatusConflict)
		return
	}

	answer := httptest.NewRecorder()
	answer.HeaderMap = w.Header() //nolint:staticcheck // it saves a copy
	s.api(answer, r)
	body := answer.Body.Bytes()
	Must(s.db.Exec(r.Context(), "UPDATE keys SET status = $2, body = $3 WHERE key = $1", key, answer.Code, body))

	resp := &http.Response{StatusCode: answer.Code, Header: w.Header(), Body: io.NopCloser(bytes.NewReader(body))}
	resp.Header.Set("Content-Digest", Must(httpsign.GenerateContentDigestHeader(&resp.Body, sha256Only)))
	input, value, err := httpsign.SignResponse("sig1", s.signer, resp, nil)
	resp.Header.Set("Signature-Input", Must(input, err))
	resp.Header.Set("Signature", value)
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
}

// BenchmarkAgainstAssembled has 16 clients complete checkouts on one PostgreSQL. Its metric
// is the Merchant's rate as a multiple of the assembled shop's.
func BenchmarkAgainstAssembled(b *testing.B) {
	url := startPostgres(b).url
	pool := Must(pgxpool.New(b.Context(), url+"&pool_max_conns=16"))
	b.Cleanup(pool.Close)
	Must(pool.Exec(b.Context(), `CREATE TABLE keys (key TEXT COLLATE "C" PRIMARY KEY, fingerprint BYTEA, status INTEGER, body BYTEA)`))

	s := newSale(b)
	s.serve(saleRow{name: "httpsign and two statements", route: withTurn, signs: true}, assembledShop{
		db:       pool,
		verifier: httpsignVerifier(s.agent.Key.Public(), defaultFields),
		signer:   httpsignSigner(doorKeys()[0], httpsign.Headers("@status", "content-digest", "content-type")),
		api:      answerKibibyte,
	})
	store := sqlStore(poolOf16(b, url), sqlstore.PostgreSQL)
	s.shop("The Merchant, without a turn", withoutTurn, store)
	s.shop("The Merchant", withTurn, store)
	s.compare(b, 16, 2000)
}
