package integration

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const (
	shopOrigin = "https://shop.example"
	shopURL    = shopOrigin + profile.WellKnownPath
	agentURL   = "https://agent.example/.well-known/ucp"
	rivalURL   = "https://rival.example/.well-known/ucp"
)

// TestMain lets the test binary be a merchant's replica, in a process of its own.
func TestMain(m *testing.M) {
	runAsReplica()
	if address := os.Getenv("REPLICA_ADDRESS"); address != "" {
		log.Fatal(serveReplica(address))
	}
	m.Run()
}

func serveReplica(address string) error {
	var store idempotency.Store
	if url := os.Getenv("REPLICA_STORE"); strings.HasPrefix(url, "redis:") {
		store = redisStore(redisClient(url))
	} else {
		db := Must(sql.Open("pgx", url))
		db.SetMaxOpenConns(8)
		store = sqlStore(db, sqlstore.PostgreSQL)
	}
	profiles := profile.Static(map[string][]byte{agentURL: []byte(os.Getenv("REPLICA_AGENT")), rivalURL: []byte(os.Getenv("REPLICA_RIVAL"))})
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{shopOrigin}, Profiles: profiles}))
	charge := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		receipt := rand.Text()
		fmt.Println(receipt)               // to the ledger that the replicas share
		time.Sleep(100 * time.Millisecond) // so that copies arrive meanwhile
		_, _ = io.WriteString(w, receipt)
	})
	mux := http.NewServeMux()
	mux.Handle("/pay", verifier.Middleware(Must(idempotency.New(idempotency.Config{Store: store})).Middleware(charge)))
	mux.Handle("/ucp/", carelessShop(store, profiles))
	return (&http.Server{Addr: address, Handler: mux, ReadTimeout: time.Minute}).ListenAndServe()
}

// A deployment is two replicas on one store.
type deployment struct {
	store        *server
	agent, rival *signaturetest.Party
	replicas     [2]string
	ledger       string
}

func eachDeployment(t *testing.T, test func(*testing.T, *deployment)) {
	for name, start := range map[string]func(testing.TB) *server{"PostgreSQL": startPostgres, "Redis": func(t testing.TB) *server { return startRedis(t) }} {
		t.Run(name, func(t *testing.T) {
			d := &deployment{
				store: start(t), agent: signaturetest.NewParty(t, agentURL), rival: signaturetest.NewParty(t, rivalURL),
				ledger: filepath.Join(t.TempDir(), "ledger"),
			}
			ledger := Must(os.OpenFile(d.ledger, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
			t.Cleanup(func() { _ = ledger.Close() })
			for i := range d.replicas {
				d.replicas[i] = FreeAddress()
				cmd := Command("", []string{
					"REPLICA_ADDRESS=" + d.replicas[i], "REPLICA_STORE=" + d.store.url,
					"REPLICA_AGENT=" + string(d.agent.Document), "REPLICA_RIVAL=" + string(d.rival.Document),
				}, Must(os.Executable()))
				cmd.Stdout = ledger
				Start(t, cmd)
				Listening(t, d.replicas[i])
			}
			test(t, d)
		})
	}
}

func (d *deployment) charges() string {
	return strings.Join(strings.Fields(string(Must(os.ReadFile(d.ledger)))), " ")
}

// via sends whatever it is given to one replica, as a load balancer would.
func (d *deployment) via(replica int) http.RoundTripper {
	return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.URL.Scheme, r.URL.Host, r.Close = "http", d.replicas[replica%2], true
		r.Body = Must(r.GetBody())
		return http.DefaultTransport.RoundTrip(r)
	})
}

func payment(from *signaturetest.Party, key, body string) *http.Request {
	r := Must(http.NewRequest("POST", shopOrigin+"/pay", strings.NewReader(body)))
	r.Header.Set("Idempotency-Key", key)
	return Must(r, from.Signer.SignRequest(r))
}

// answerOf is Answer for a round trip, and says whether to retry.
func answerOf(resp *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	text := Answer(resp.StatusCode, Text(resp.Body))
	if resp.Header.Get("Retry-After") != "" {
		text += ", retry"
	}
	return text
}

const retryLater = "503 unavailable, retry"

func TestConcurrentCopiesRunOnce(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d *deployment) {
		r, answers := payment(d.agent, "k", "{}"), make([]string, 200)
		var copies sync.WaitGroup
		for i := range answers {
			copies.Go(func() { answers[i] = answerOf(d.via(i).RoundTrip(r)) })
		}
		copies.Wait()
		Equal(t, "charges", len(strings.Fields(d.charges())), 1)
		Contains(t, strings.Join(answers, "\n"), "200 "+d.charges())
		for _, answer := range answers {
			if answer != retryLater {
				Equal(t, "answer", answer, "200 "+d.charges())
			}
		}
	})
}

func TestKeyBelongsToOnePayloadAndOneSigner(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d *deployment) {
		first := answerOf(d.via(0).RoundTrip(payment(d.agent, "k", "{}")))
		Equal(t, "another payload", answerOf(d.via(1).RoundTrip(payment(d.agent, "k", "[]"))), "409 idempotency_conflict")
		rivals := answerOf(d.via(1).RoundTrip(payment(d.rival, "k", "{}")))
		Equal(t, "each has its own charge", strings.ReplaceAll(first+" "+rivals, "200 ", ""), d.charges())
	})
}

func TestLostResponseIsReplayed(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d *deployment) {
		NoError(t, Must(d.via(0).RoundTrip(payment(d.agent, "k", "{}"))).Body.Close()) // never read
		resp := Must(d.via(1).RoundTrip(payment(d.agent, "k", "{}")))
		Equal(t, "replayed", resp.Header.Get(idempotency.ReplayedHeader), "true")
		Equal(t, "answer", answerOf(resp, nil), "200 "+d.charges())
	})
}

func TestStoreOutage(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d *deployment) {
		before := answerOf(d.via(0).RoundTrip(payment(d.agent, "before", "{}")))
		d.store.stop()
		for i, key := range []string{"before", "during"} {
			Equal(t, key, answerOf(d.via(i).RoundTrip(payment(d.agent, key, "{}"))), retryLater)
		}
		Equal(t, "charges", "200 "+d.charges(), before)
		d.store.start()
		for i := range d.replicas {
			Eventually(t, "service resumes", func() bool {
				return strings.HasPrefix(answerOf(d.via(i).RoundTrip(payment(d.agent, "during", "{}"))), "200 ")
			})
			Equal(t, "a key from before the crash", answerOf(d.via(i).RoundTrip(payment(d.agent, "before", "{}"))), before)
		}
		Equal(t, "charges", len(strings.Fields(d.charges())), 2)
	})
}
