// This program is a UCP agent that buys one item_1. Run it in the folder that holds its key and
// its profile, with the shop's origin and a name for the purchase:
//
//	go run . http://localhost:8080 first
//
// However often it is stopped and run again with that name, it makes that one purchase.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

const (
	// origin is where shops reach the agent. If it is https, your TLS proxy passes it on to listen.
	origin = "http://localhost:8081"
	listen = "localhost:8081"

	// allowLoopback lets shops be on this machine. It is for development.
	allowLoopback = true
)

const database = "platform.db?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"

func main() {
	flag.Parse()
	shop := cmp.Or(flag.Arg(0), "http://localhost:8080")
	name := cmp.Or(flag.Arg(1), "first")

	ctx := context.Background()
	db := must(sql.Open("sqlite", database))
	must(db.ExecContext(ctx, schema))
	agent := must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: origin + "/.well-known/ucp",
		Profile:    must(os.ReadFile("platform.json")),
		Releases:   []string{"2026-04-08", "2026-01-23", "2026-01-11"}, // the older ones that it speaks
		Keys:       []*jwk.PrivateKey{must(jwk.ParsePrivate(must(os.ReadFile("platform.pem"))))},
		Store:      must(sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.SQLite})),
		Network:    profile.Network{AllowLoopback: allowLoopback},
		Logger:     slog.Default(),
	}))
	s := &shopper{agent: agent, db: db}

	mux := http.NewServeMux()
	mux.Handle("GET /.well-known/ucp", agent.ProfileHandler())
	mux.Handle("GET /.well-known/ucp/", agent.ProfileHandler()) // the older releases
	mux.Handle("POST /webhooks/orders", agent.Webhooks(s.ownerOf, http.HandlerFunc(s.record)))
	server := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second}
	listener := must(net.Listen("tcp", listen)) // first, because a shop fetches our key to verify a call
	go func() { _ = server.Serve(listener) }()

	log.Print("buying; if an earlier run was stopped while it paid, this can take two minutes")
	p := must(s.buy(ctx, shop, name))
	fmt.Printf("on UCP %s, the checkout %q is %q\n", p.version, p.checkoutID, p.status)
	if p.status != "completed" {
		os.Exit(1)
	}
	fmt.Printf("the shop's webhook reported the order %q\n", must(s.awaitEvent(ctx, p)))
	fmt.Printf("the purchase %q is done; to make another, give a new name after the shop's origin\n", name)

	grace, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // so that the shop gets the answer to its webhook
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
