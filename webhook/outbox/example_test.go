package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	// A platform that is busy at first.
	received, busy := make(chan string), make(chan bool, 1)
	busy <- true
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := string(must(io.ReadAll(r.Body)))
		select {
		case <-busy:
			w.WriteHeader(http.StatusServiceUnavailable)
			received <- "refused  " + body
		default:
			received <- "accepted " + body
		}
	}))
	defer platform.Close()

	// The shop. With a ucpsig.Merchant, the Sender is shop.Sender().
	dir := must(os.MkdirTemp("", "shop"))
	defer func() { _ = os.RemoveAll(dir) }()
	db := must(sql.Open("sqlite", filepath.Join(dir, "shop.db")))
	defer func() { _ = db.Close() }()
	must(db.Exec(`CREATE TABLE orders (id TEXT PRIMARY KEY, document BLOB)`))
	sender := must(webhook.NewSender(webhook.SenderConfig{
		Signer:  must(signature.NewSigner(signature.SignerConfig{Key: must(jwk.Generate(jwk.ES256)), Profile: "https://shop.example/.well-known/ucp"})),
		Network: profile.Network{AllowLoopback: true}, // only for this example
	}))
	ctx, stop := context.WithCancel(context.Background())
	box := must(outbox.New(ctx, outbox.Config{DB: db, Sender: sender}))
	stopped := make(chan error)
	go func() { stopped <- box.Run(ctx) }()

	// Each change to the order is stored together with its event, or not at all.
	save := func(order []byte) error {
		tx := must(db.BeginTx(ctx, nil))
		defer func() { _ = tx.Rollback() }()
		must(tx.ExecContext(ctx, `REPLACE INTO orders VALUES ('1001', ?)`, order))
		if err := box.Enqueue(ctx, tx, platform.URL, webhook.NewEvent(order)); err != nil {
			return err
		}
		return tx.Commit()
	}
	fmt.Println(save([]byte(`{"id":"1001","status":"paid"}`)), save([]byte(`{"id":"1001","status":"shipped"}`)))

	for range 3 {
		fmt.Println(<-received)
	}
	stop()
	fmt.Println(<-stopped)
	// Output:
	// <nil> <nil>
	// refused  {"id":"1001","status":"paid"}
	// accepted {"id":"1001","status":"paid"}
	// accepted {"id":"1001","status":"shipped"}
	// <nil>
}
