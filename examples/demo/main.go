// Command demo runs a platform and a merchant on loopback TLS, and narrates a
// purchase with an AP2 mandate, a changed total that is refused, a lost answer that
// is recovered, the order's webhook, and three forgeries. It exits non-zero if any
// step ends otherwise.
//
// With -serve it runs only the merchant, over plain http, to try the ucpsig tool against.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	address := flag.String("serve", "", "run the merchant at this loopback `address`, such as 127.0.0.1:8421, until interrupted")
	publish := flag.String("publish", "", "with -serve, also host this profile `file` at /agent.json")
	flag.Parse()
	var err error
	if *address != "" {
		err = serve(*address, *publish)
	} else {
		err = narrate(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}
