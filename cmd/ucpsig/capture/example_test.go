package capture_test

import (
	"fmt"
	"log"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/capture"
)

func ExampleRead() {
	messages, err := capture.Read([]byte(`curl https://shop.example/carts --json '{"quantity":1}'`))
	if err != nil {
		log.Fatal(err)
	}
	m := messages[0]
	fmt.Println(m.Method, m.Header.Get("Host"), m.Target, string(m.Body))
	// Output: POST shop.example /carts {"quantity":1}
}
