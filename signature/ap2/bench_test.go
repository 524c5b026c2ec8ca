package ap2_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// A shape is a way for a checkout to be large: its part, repeated between two brackets.
// In the part, # stands for a number that differs each time.
type shape struct{ name, open, part, close string }

var shapes = []shape{
	{"items", "[", `{"id":"li_#","item":{"id":"sku_#","title":"Teapot no. #","price":4900},"quantity":2,"totals":[{"type":"total","amount":9800}]}`, "]"},
	{"sorted", "[", `{"id":"li_#","item":{"id":"sku_#","price":4900,"title":"Teapot no. #"},"quantity":2,"totals":[{"amount":9800,"type":"total"}]}`, "]"},
	{"indented", "[", "\n    {\n      \"quantity\": 2,\n      \"id\": \"li_#\"\n    }", "]"},
	{"wide", "{", `"k#":1`, "}"},
	{"deep", "[", strings.Repeat(`{"z":1,"a":`, 100) + "#" + strings.Repeat("}", 100), "]"},
	{"long strings", "[", `"` + strings.Repeat("Thé vert, 緑茶, green tea. ", 100) + `"`, "]"},
	{"escapes", "[", `"\u003cb\u003eTh\u00e9 \"#\"\u003c\/b\u003e\n\ud83c\udf75"`, "]"},
	{"integers", "[", `#`, "]"},
	{"fractions", "[", `-#.25e-3`, "]"},
}

func (s shape) checkout(size int) []byte {
	var parts []string
	for i, total := 0, len(teapots); total < size; i++ {
		scattered := fmt.Sprint(1 + i*7919%1_000_003)
		parts = append(parts, strings.ReplaceAll(s.part, "#", scattered))
		total += len(parts[i]) + len(",")
	}
	return []byte(swap(teapots, `[{"id":"teapot","quantity":2}]`, s.open+strings.Join(parts, ",")+s.close))
}

// BenchmarkFloors reports each step's time in floors. A floor is one SHA-256 and one
// json.Valid of the checkout. The two alternate, and their medians are compared, so
// that other work on the machine counts for little.
func BenchmarkFloors(b *testing.B) {
	for _, size := range []int{200, 20_000, 400_000} {
		for _, s := range shapes {
			if len(s.part) < size {
				benchmarkSteps(b, fmt.Sprint(size, "/", s.name), s.checkout(size))
			}
		}
	}
}

func benchmarkSteps(b *testing.B, name string, checkout []byte) {
	signed := []byte(sign(string(checkout)))
	token := mandateFor(string(signed))
	p := purchase()
	p.Checkout = checkout
	selection := jsonobj.Select("id", "order.id", "order_id")
	text := string(checkout)
	quoted := jsonobj.Quote(text)
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"SignCheckout", func() error { return second(ap2.SignCheckout(b.Context(), shopKey, checkout)) }},
		{"VerifyCheckout", func() error { return ap2.VerifyCheckout(signed, p.Business) }},
		{"VerifyMandate", func() error { return second(ap2.VerifyMandate(token, p)) }},
		{"Selection", func() error { return second(selection.Read(checkout)) }},
		{"Parse", func() error { return second(jsonobj.Parse(checkout)) }},
		{"Split", func() error { return second(jsonobj.Split(checkout)) }},
		{"Quote", func() error { jsonobj.Quote(text); return nil }},
		{"String", func() error { jsonobj.String(quoted); return nil }},
	} {
		b.Run(name+"/"+step.name, func(b *testing.B) {
			b.ReportAllocs()
			var steps, floors []time.Duration
			for b.Loop() {
				began := time.Now()
				err := step.run()
				steps = append(steps, time.Since(began))
				NoError(b, err)
				began = time.Now()
				sha256.Sum256(checkout)
				json.Valid(checkout)
				floors = append(floors, time.Since(began))
			}
			b.ReportMetric(median(steps), "ns/op")
			b.ReportMetric(median(steps)/median(floors), "floors")
		})
	}
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}
