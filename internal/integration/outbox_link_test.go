package integration

import (
	"context"
	"database/sql"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// A databaseLink is the network between a shop and its PostgreSQL.
type databaseLink struct {
	url        string
	roundTrips atomic.Int64
	frozen     sync.RWMutex // nothing passes while it is locked
}

// newDatabaseLink returns a link that adds delay to each round trip.
func newDatabaseLink(t testing.TB, postgres *server, delay time.Duration) *databaseLink {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	through := Must(url.Parse(postgres.url))
	behind := through.Host
	through.Host = listener.Addr().String()
	link := &databaseLink{url: through.String()}
	request := func() {
		link.roundTrips.Add(1)
		time.Sleep(delay)
	}
	go func() {
		for {
			shop, err := listener.Accept()
			if err != nil {
				return
			}
			database, err := net.Dial("tcp", behind)
			if err != nil {
				_ = shop.Close()
				continue
			}
			go link.carry(database, shop, request)
			go link.carry(shop, database, func() {})
		}
	}()
	return link
}

func (l *databaseLink) carry(to, from net.Conn, each func()) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 1<<20)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		each()
		l.frozen.RLock()
		_, err = to.Write(buffer[:n])
		l.frozen.RUnlock()
		if err != nil {
			return
		}
	}
}

func TestOutboxStopsWhileItsDatabaseIsFrozen(t *testing.T) {
	link := newDatabaseLink(t, startPostgres(t), 0)
	var attempts atomic.Int64
	answer := make(chan struct{})
	platform := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		attempts.Add(1)
		<-answer
	}))
	defer platform.Close()
	box := Must(outbox.New(t.Context(), outbox.Config{DB: openDB(t, "pgx", link.url), Sender: loopbackSender(t)}))
	for i := range 10 {
		NoError(t, box.Enqueue(t.Context(), nil, platform.URL, benchEvent(i/2)))
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- box.Run(ctx) }()
	Eventually(t, "attempts are under way", func() bool { return attempts.Load() == 5 })

	link.frozen.Lock()
	defer link.frozen.Unlock()
	close(answer)
	stop()
	Eventually(t, "Run returns", func() bool { return len(ended) > 0 })
	NoError(t, <-ended)
	Equal(t, "attempts", attempts.Load(), 5)
}

func TestOutboxNeedsAboutOneRoundTripForEachEventOfAnOrder(t *testing.T) {
	const events = 1000
	link := newDatabaseLink(t, startPostgres(t), 0)
	o := newOutboxBench(t, "pgx", link.url)
	tx := Must(o.db.Begin())
	for range events {
		NoError(t, o.Enqueue(t.Context(), tx, o.url, benchEvent(1)))
	}
	NoError(t, tx.Commit())
	before := link.roundTrips.Load()
	o.run(t)
	Eventually(t, "all are accepted", func() bool { return o.accepted.Load() == events })
	if trips := link.roundTrips.Load() - before; trips > 2*events {
		t.Errorf("%d events took %d round trips", events, trips)
	}
}

// BenchmarkOutboxOneOrder works off b.N events of one order, with PostgreSQL 1 ms away.
func BenchmarkOutboxOneOrder(b *testing.B) {
	o := newOutboxBench(b, "pgx", newDatabaseLink(b, startPostgres(b), time.Millisecond).url)
	o.fill(b, b.N, func(tx *sql.Tx, _ int) error { return o.Enqueue(b.Context(), tx, o.url, benchEvent(1)) })
	o.run(b)
	for o.accepted.Load() < int64(b.N) {
		time.Sleep(time.Millisecond)
	}
	reportEventRate(b)
}
