package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// checkoutOfSize returns a checkout's JSON of about size bytes, on one line or indented.
func checkoutOfSize(size int, indented bool) string {
	item := `{"id":"li_1","item":{"id":"sku_1","title":"Café mug, <b>blue</b>","price":1250},"quantity":2}`
	layOut := func(items int) string {
		text := `{"id":"c1","currency":"EUR","buyer":{"email":"zoe@buyer.example"},"line_items":[` +
			strings.Repeat(item+",", items-1) + item + "]}"
		if !indented {
			return text
		}
		var out bytes.Buffer
		Must(0, json.Indent(&out, []byte(text), "", "  "))
		return out.String()
	}
	perItem := len(layOut(2)) - len(layOut(1))
	return layOut(max(size/perItem, 1))
}

// BenchmarkInterfaces times whole commands, from parsing the flags to printing, but not the start of a
// process. "floors" is the ratio to one SHA-256 of the body and one ECDSA operation.
func BenchmarkInterfaces(b *testing.B) {
	p := newParty(b)
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	for _, size := range []int{200, 20_000, 400_000} {
		for _, shape := range []struct {
			name, head string
			indented   bool
		}{
			{name: "request", head: "POST /ucp/checkout-sessions HTTP/1.1\nHost: shop.example\n\n"},
			{name: "indented-response", head: "HTTP/1.1 200 OK\n\n", indented: true},
		} {
			body := []byte(checkoutOfSize(size, shape.indented))
			unsigned := shape.head + string(body)
			sum := sha256.Sum256(body)
			sig := Must(ecdsa.SignASN1(rand.Reader, key, sum[:]))

			b.Run(fmt.Sprintf("sign/%s/%d", shape.name, size), func(b *testing.B) {
				args := []string{"sign", "--key", p.key, "--profile-url", agentURL, file(b, unsigned)}
				timeAgainstFloor(b, args, func() {
					sum := sha256.Sum256(body)
					Must(ecdsa.SignASN1(rand.Reader, key, sum[:]))
				})
			})
			b.Run(fmt.Sprintf("verify/%s/%d", shape.name, size), func(b *testing.B) {
				args := []string{"verify", "--profile", p.profile, file(b, p.sign(b, unsigned))}
				timeAgainstFloor(b, args, func() {
					sum := sha256.Sum256(body)
					Equal(b, "the floor verifies", ecdsa.VerifyASN1(&key.PublicKey, sum[:], sig), true)
				})
			})
		}
	}
}

// timeAgainstFloor runs a command and its floor in turn, so that a busy machine slows both alike.
func timeAgainstFloor(b *testing.B, args []string, floor func()) {
	var inTool, inFloor time.Duration
	b.ReportAllocs()
	for b.Loop() {
		c := &cli{ctx: b.Context(), stdout: io.Discard, stderr: io.Discard}
		start := time.Now()
		exit := c.run(args)
		inTool += time.Since(start)
		Equal(b, "exit", exit, 0)

		start = time.Now()
		floor()
		inFloor += time.Since(start)
	}
	b.ReportMetric(float64(inTool)/float64(b.N), "ns/op")
	b.ReportMetric(float64(inTool)/float64(inFloor), "floors")
}
