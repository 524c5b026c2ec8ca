package rfc9421_test

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

func Example() {
	request, err := http.NewRequest(http.MethodGet, "https://Example.com:443/a%2Fb?q=1", nil)
	if err != nil {
		log.Fatal(err)
	}
	var covered []rfc9421.Component
	for _, identifier := range []string{"@authority", "@path", `@query-param;name="q"`} {
		c, err := rfc9421.ParseComponent(identifier)
		if err != nil {
			log.Fatal(err)
		}
		covered = append(covered, c)
	}
	input, err := rfc9421.NewInput(covered, rfc9421.Params{Created: time.Unix(1798200000, 0), KeyID: "k1"})
	if err != nil {
		log.Fatal(err)
	}
	message := rfc9421.FromRequest(request)
	base, err := message.Base(input)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(base)) // sign this, then call Attach
	// Output:
	// "@authority": example.com
	// "@path": /a%2Fb
	// "@query-param";name="q": 1
	// "@signature-params": ("@authority" "@path" "@query-param";name="q");created=1798200000;keyid="k1"
}
