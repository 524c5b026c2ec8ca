// Command cluster runs the shop that "ucpsig init merchant --program" writes as it would
// run in production: as replicas that share PostgreSQL, with metrics.
//
//	go run . -db postgres://localhost/shop -allow-loopback
//
// That starts three replicas behind a small load balancer. Under an orchestrator,
// run each replica with -replicas 0.
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	database, listen, origin, keyFile string
	allowLoopback                     bool
	lease                             time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.database, "db", "", "PostgreSQL's `URL` (default $DATABASE_URL)")
	flag.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the `address` to serve at")
	flag.StringVar(&s.origin, "origin", "", "the shop's public origin (default http:// and the -listen address)")
	flag.StringVar(&s.keyFile, "key", "merchant.pem",
		"the private key's `file`; the load balancer makes one if there is none")
	flag.BoolVar(&s.allowLoopback, "allow-loopback", false,
		"allow profiles and webhook URLs on this machine, for development")
	flag.DurationVar(&s.lease, "lease", 30*time.Second, "how long a crashed replica blocks the keys that it held")
	replicas := flag.Int("replicas", 3, "how many replicas to start; with 0, be one")
	flag.Parse()
	s.origin = strings.TrimSuffix(cmp.Or(s.origin, "http://"+s.listen), "/")
	s.database = cmp.Or(s.database, os.Getenv("DATABASE_URL"))
	if s.database == "" {
		log.Fatal("give -db postgres://..., or set DATABASE_URL")
	}
	if err := run(s, *replicas); err != nil {
		log.Fatal(err)
	}
}

func run(s settings, replicas int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if replicas > 0 {
		return runBalancer(ctx, s, replicas)
	}
	return runReplica(ctx, s)
}

// serve returns once ctx has ended and running requests have finished.
func serve(ctx context.Context, address string, h http.Handler) error {
	server := &http.Server{Addr: address, Handler: h, ReadTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}

// must is for starting up, when there is nothing to finish yet.
func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
