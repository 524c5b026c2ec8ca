// Command demo runs a platform and a merchant on loopback TLS, and narrates an anonymous
// search, a purchase with an AP2 mandate, a lost answer that is recovered, the order's
// webhook, and what is refused: a stranger, a second payment and forgeries. It exits non-zero
// if any step ends otherwise.
//
// With -serve it runs only the merchant, over plain http, to try the ucpsig tool against.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	address := flag.String("serve", "",
		"run the merchant at this loopback `address`, such as 127.0.0.1:8421, until interrupted")
	publish := flag.String("publish", "", "with -serve, also host this profile `file` at /agent.json")
	flag.Parse()
	if err := run(*address, *publish); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

func run(address, agentProfile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if address != "" {
		return serve(ctx, address, agentProfile)
	}
	return narrate(ctx, os.Stdout)
}
