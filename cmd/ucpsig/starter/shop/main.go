package shop

// This program is a UCP shop on SQLite. Run it in the folder that holds its key and its profile.

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const (
	// origin is where agents reach the shop. If it is https, your TLS proxy passes it on to listen.
	origin = "http://localhost:8080"
	listen = "localhost:8080"

	// allowLoopback lets agents' profiles and webhooks be on this machine. It is for development.
	allowLoopback = true

	// pretendToCharge completes checkouts without taking money. Without it, every payment is
	// declined until you have written charge.
	pretendToCharge = true
)

const database = "merchant.db?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db := must(sql.Open("sqlite", database))
	must(db.ExecContext(ctx, Schema))
	store := must(sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
	sales := &Shop{Origin: origin, DB: db, Store: store, Charge: charge}

	merchantConfig := ucpsig.MerchantConfig{
		Origin:         origin,
		Profile:        must(os.ReadFile("merchant.json")),
		Releases:       []string{"2026-04-08", "2026-01-23", "2026-01-11"}, // the older ones that it speaks
		Keys:           []*jwk.PrivateKey{must(jwk.ParsePrivate(must(os.ReadFile("merchant.pem"))))},
		Store:          store,
		Owner:          sales.Owner,
		AllowSecondRun: true, // safe because every change commits with its answer
		Network:        profile.Network{AllowLoopback: allowLoopback},
		Observe:        logRequest,
		Logger:         slog.Default(),
	}
	shop := must(ucpsig.NewMerchant(merchantConfig))
	sales.Outbox = must(outbox.New(ctx, outbox.Config{DB: db, Sender: shop.Sender(), Logger: slog.Default()}))

	mux := http.NewServeMux()
	mux.Handle("GET /.well-known/ucp", shop.ProfileHandler())
	mux.Handle("GET /.well-known/ucp/", shop.ProfileHandler()) // the older releases
	mux.Handle("/ucp/", shop.REST(sales.API()))
	server := &http.Server{Addr: listen, Handler: mux, ReadTimeout: 30 * time.Second}
	go serve(server)

	deliveryErr := sales.Outbox.Run(ctx) // it sends webhooks until the signal comes
	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	serverErr := server.Shutdown(grace) // running requests finish,
	storeErr := shop.Shutdown(grace)    // and their outcomes reach the database
	if err := errors.Join(deliveryErr, serverErr, storeErr, db.Close()); err != nil {
		log.Fatal(err)
	}
}

// charge is where you call your payment processor. See Shop.Charge.
func charge(_ context.Context, key string, amount int64, _ json.RawMessage) error {
	if !pretendToCharge {
		return ErrDeclined
	}
	slog.Info("pretending to charge", "amount", amount, "key", key)
	return nil
}

func logRequest(_ *http.Request, o ucpsig.Outcome) {
	slog.Info("request", "operation", o.Operation, "status", o.Status, "from", o.Profile, "verified", o.Verified)
}

func serve(server *http.Server) {
	slog.Info("serving", "address", server.Addr)
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
