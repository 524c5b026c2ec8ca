package jwk_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ucpsig/ucpsig/jwk"
)

// A key is made once, and loaded each time that the program starts.
func Example() {
	generated, err := jwk.Generate(jwk.ES256)
	if err != nil {
		log.Fatal(err)
	}
	secret, err := generated.ExportPEM() // keep this in your secret store
	if err != nil {
		log.Fatal(err)
	}

	key, err := jwk.ParsePrivate(secret)
	if err != nil {
		log.Fatal(err)
	}
	sig, err := key.Sign(context.Background(), []byte("message"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(sig), key.Public().Verify([]byte("message"), sig))
	// Output: 64 <nil>
}

func ExamplePrivateKey_WithID() {
	key, err := jwk.Generate(jwk.Ed25519)
	if err != nil {
		log.Fatal(err)
	}
	key, err = key.WithID("shop-2026")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(key) // printing a key is safe
	// Output: jwk.PrivateKey(EdDSA, kid shop-2026)
}
