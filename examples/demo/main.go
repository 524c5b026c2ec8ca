// Command demo runs a platform and a merchant on loopback TLS, and narrates an anonymous
// search, a purchase with an AP2 mandate, a lost answer that is recovered, the order's
// webhook, and what is refused: a stranger, a second payment and forgeries. It exits non-zero
// if any step ends otherwise.
package main

import (
	"context"
	"log"
	"os"
)

func main() {
	if err := narrate(context.Background(), os.Stdout); err != nil {
		log.Fatal("demo failed: ", err)
	}
}
