package digest_test

import (
	"fmt"

	"github.com/ucpsig/ucpsig/digest"
)

// A digest covers the exact bytes, so the same JSON without its space does not match.
func Example() {
	body := []byte(`{"hello": "world"}`)
	field := digest.Make(body)
	fmt.Println(field)
	fmt.Println(digest.Check(field, body))
	fmt.Println(digest.Check(field, []byte(`{"hello":"world"}`)))
	// Output:
	// sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:
	// <nil>
	// the Content-Digest does not match the body
}
