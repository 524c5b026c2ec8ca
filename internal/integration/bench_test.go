package integration

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yaronf/httpsign"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

var defaultFields = httpsign.Headers("@method", "@authority", "@path", "ucp-agent", "idempotency-key", "content-digest", "content-type")

// A workload is one POST between an ES256 signer and a verifier whose Resolver
// has the profile cached.
type workload struct {
	key      *jwk.PrivateKey
	signer   *signature.Signer
	verifier *signature.Verifier
	body     []byte
	signed   http.Header
	base     []byte
}

func newWorkload(b *testing.B, size int) *workload {
	w := &workload{key: Must(jwk.Generate(jwk.ES256)), body: bytes.Repeat([]byte("x"), size)}
	host := httptest.NewTLSServer(Must(profile.NewHandler(profile.HandlerConfig{
		Document: []byte(`{"ucp":{"version":"2026-08-25"}}`), Keys: []jwk.PublicKey{w.key.Public()},
	})))
	b.Cleanup(host.Close)
	roots := x509.NewCertPool()
	roots.AddCert(host.Certificate())
	w.signer = Must(signature.NewSigner(signature.SignerConfig{Key: w.key, Profile: host.URL + profile.WellKnownPath}))
	w.verifier = Must(signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{shopOrigin}, Profiles: Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true, RootCAs: roots}})),
	}))
	r := w.outgoing()
	NoError(b, w.signer.SignRequest(r))
	message := rfc9421.FromRequest(r)
	w.signed, w.base = r.Header, Must(message.Base(Must(rfc9421.Parse(r.Header, rfc9421.Limits{}))[0].Input))
	NoError(b, w.verify(w.incoming()))
	return w
}

func (w *workload) outgoing() *http.Request {
	r := Must(http.NewRequest("POST", shopOrigin+"/ucp/checkout-sessions", bytes.NewReader(w.body)))
	r.Header.Set("Content-Type", "application/json")
	return r
}

func (w *workload) incoming() *http.Request {
	r := w.outgoing()
	r.Header, r.RequestURI = w.signed.Clone(), r.URL.Path
	r.Body = io.NopCloser(struct{ io.Reader }{r.Body}) // as from a network, with no shortcut
	return r
}

func (w *workload) verify(r *http.Request) error {
	_, err := w.verifier.VerifyRequest(r)
	return err
}

// hashes is the floor's share of hashing: the body, and a base of the real length.
func (w *workload) hashes() [sha256.Size]byte {
	runtime.KeepAlive(sha256.Sum256(w.body))
	return sha256.Sum256(w.base)
}

type contender struct {
	name    string
	prepare func() *http.Request // not timed
	run     func(*http.Request) error
	workers int // default 1
}

// race times the contenders in turn, a batch each per round, so that a drifting
// machine affects all alike. It reports medians, with ratios to the first.
func race(b *testing.B, batch int, contenders ...contender) {
	samples := map[string][]float64{}
	for round := 0; b.Loop(); round++ {
		took := make([]float64, len(contenders))
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			c := contenders[i]
			var allocations, allocated float64
			took[i], allocations, allocated = c.measure(b, batch)
			samples[c.name+"-allocs"] = append(samples[c.name+"-allocs"], allocations)
			samples[c.name+"-B"] = append(samples[c.name+"-B"], allocated)
			samples[c.name+"-µs"] = append(samples[c.name+"-µs"], took[i])
		}
		for i, c := range contenders[1:] {
			name := c.name + "/" + contenders[0].name
			samples[name] = append(samples[name], took[i+1]/took[0])
		}
	}
	b.ReportMetric(0, "ns/op") // of a whole round, which means nothing
	for name, values := range samples {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], name)
	}
}

func (c contender) measure(b *testing.B, batch int) (microseconds, allocations, allocated float64) {
	requests := make([]*http.Request, batch)
	for i := range requests {
		requests[i] = c.prepare()
	}
	var (
		before, after runtime.MemStats
		workers       sync.WaitGroup
	)
	runtime.ReadMemStats(&before)
	began := time.Now()
	for share := range slices.Chunk(requests, batch/max(c.workers, 1)) {
		workers.Go(func() {
			for _, r := range share {
				if err := c.run(r); err != nil {
					b.Errorf("%s: %v", c.name, err)
				}
			}
		})
	}
	workers.Wait()
	took, n := time.Since(began), float64(batch)
	runtime.ReadMemStats(&after)
	return took.Seconds() * 1e6 / n, float64(after.Mallocs-before.Mallocs) / n, float64(after.TotalAlloc-before.TotalAlloc) / n
}

func (w *workload) verifyFloor() func(*http.Request) error {
	secret, hash := secretOf[*ecdsa.PrivateKey](w.key), w.hashes()
	der := Must(ecdsa.SignASN1(rand.Reader, secret, hash[:]))
	return func(*http.Request) error {
		if hash := w.hashes(); !ecdsa.VerifyASN1(&secret.PublicKey, hash[:], der) {
			return errors.New("not verified")
		}
		return nil
	}
}

func BenchmarkVerify(b *testing.B) {
	w := newWorkload(b, 1<<10)
	theirs := httpsignVerifier(w.key.Public(), defaultFields)
	race(b, 200,
		contender{name: "floor", prepare: w.incoming, run: w.verifyFloor()},
		contender{name: "httpsign", prepare: w.incoming, run: func(r *http.Request) error { return httpsignVerify(theirs, r) }},
		contender{name: "ucpsig", prepare: w.incoming, run: w.verify},
	)
}

func BenchmarkSign(b *testing.B) {
	w := newWorkload(b, 1<<10)
	secret, theirs := secretOf[*ecdsa.PrivateKey](w.key), httpsignSigner(w.key, defaultFields)
	withUCPHeaders := func() *http.Request { // which ucpsig makes within its time
		r := w.outgoing()
		r.Header["Ucp-Agent"], r.Header["Idempotency-Key"] = w.signed["Ucp-Agent"], w.signed["Idempotency-Key"]
		return r
	}
	race(b, 200,
		contender{name: "floor", prepare: w.outgoing, run: func(*http.Request) error {
			hash := w.hashes()
			_, err := ecdsa.SignASN1(rand.Reader, secret, hash[:])
			return err
		}},
		contender{name: "httpsign", prepare: withUCPHeaders, run: func(r *http.Request) error { return httpsignSign(theirs, r) }},
		contender{name: "ucpsig", prepare: w.outgoing, run: w.signer.SignRequest},
	)
}

// BenchmarkCores holds one goroutine on one core against two on two.
func BenchmarkCores(b *testing.B) {
	w := newWorkload(b, 1<<10)
	for _, c := range []contender{
		{name: "floor", prepare: w.incoming, run: w.verifyFloor()},
		{name: "verify", prepare: w.incoming, run: w.verify},
		{name: "sign", prepare: w.outgoing, run: w.signer.SignRequest},
	} {
		on := func(name string, cores int) contender {
			return contender{name, func() *http.Request { runtime.GOMAXPROCS(cores); return c.prepare() }, c.run, cores}
		}
		b.Run(c.name, func(b *testing.B) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
			race(b, 2000, on("two", 2), on("one", 1))
		})
	}
}

func BenchmarkBodySize(b *testing.B) {
	for _, kib := range []int{1, 64, 1024, 4096} {
		b.Run(fmt.Sprint(kib, "KiB"), func(b *testing.B) {
			w := newWorkload(b, kib<<10)
			undeclared := func() *http.Request {
				r := w.incoming()
				r.ContentLength = -1
				return r
			}
			race(b, max(4, 256/kib),
				contender{name: "verify", prepare: w.incoming, run: w.verify},
				contender{name: "chunked", prepare: undeclared, run: w.verify},
				contender{name: "sign", prepare: w.outgoing, run: w.signer.SignRequest},
			)
		})
	}
}

func BenchmarkRefuse(b *testing.B) {
	w := newWorkload(b, 1<<10)
	broken := func(name string, edit func(h http.Header)) contender {
		return contender{name: name, prepare: func() *http.Request {
			r := w.incoming()
			edit(r.Header)
			return r
		}, run: func(r *http.Request) error {
			if w.verify(r) == nil {
				return errors.New("accepted")
			}
			return nil
		}}
	}
	input := w.signed.Get("Signature-Input")
	race(b, 200,
		contender{name: "verify", prepare: w.incoming, run: w.verify},
		broken("unsigned", func(h http.Header) { h.Del("Signature"); h.Del("Signature-Input") }),
		broken("malformed", func(h http.Header) { h.Set("Signature-Input", input[:len(input)-1]) }),
		broken("uncovered", func(h http.Header) { h.Set("Signature-Input", strings.Replace(input, ` "@path"`, "", 1)) }),
		broken("oversized", func(h http.Header) { h.Set("Signature-Input", strings.Repeat("a,", 5000)) }),
		broken("crafted", func(h http.Header) { h.Set("Signature-Input", "sig1=("+strings.Repeat("a ", 4000)+")") }),
	)
}

// BenchmarkStores times the idempotency middleware alone, with a 1 KiB response.
func BenchmarkStores(b *testing.B) {
	for name, open := range map[string]func(b *testing.B) idempotency.Store{
		"memory": func(*testing.B) idempotency.Store {
			return idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 16 << 30})
		},
		"SQLite": func(b *testing.B) idempotency.Store {
			return sqlStore(openDB(b, "sqlite", sqlitePath(b)), sqlstore.SQLite)
		},
		"PostgreSQL": func(b *testing.B) idempotency.Store {
			return sqlStore(openDB(b, "pgx", startPostgres(b).url), sqlstore.PostgreSQL)
		},
		"Redis": func(b *testing.B) idempotency.Store { return redisStore(redisClient(startRedis(b).url)) },
	} {
		b.Run(name, func(b *testing.B) {
			w := newWorkload(b, 1<<10)
			guarded := Must(idempotency.New(idempotency.Config{Store: open(b)})).Middleware(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
				_, _ = out.Write(w.body)
			}))
			keyed := func(key func() string) func() *http.Request {
				return func() *http.Request {
					r := w.incoming()
					r.Header.Set("Idempotency-Key", key())
					return r.WithContext(signature.WithIdentity(b.Context(), signature.Identity{Profile: agentURL}))
				}
			}
			serve := func(r *http.Request) error {
				out := httptest.NewRecorder()
				if guarded.ServeHTTP(out, r); out.Code != http.StatusOK {
					return errors.New(out.Body.String())
				}
				return nil
			}
			race(b, 50, contender{name: "new", prepare: keyed(rand.Text), run: serve}, contender{name: "replay", prepare: keyed(func() string { return "k" }), run: serve})
		})
	}
}
