package integration

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gowebpki/jcs"
	"github.com/lestrrat-go/jwx/v2/jwa"
	jwxjws "github.com/lestrrat-go/jwx/v2/jws"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// An assembledSigner signs a checkout with gowebpki/jcs and jwx. It does the least that
// gives a valid signature: it trusts the checkout to be an object that has members but no
// "ap2" yet, so it need not parse it again, and it checks no limit and no number.
type assembledSigner struct{ key jwxjws.SignOption }

func newAssembledSigner(t testing.TB, key *ecdsa.PrivateKey, keyID string) assembledSigner {
	header := jwxjws.NewHeaders()
	NoError(t, header.Set(jwxjws.KeyIDKey, keyID))
	return assembledSigner{key: jwxjws.WithKey(jwa.ES256, key, jwxjws.WithProtectedHeaders(header))}
}

func (s assembledSigner) sign(checkout []byte) ([]byte, error) {
	payload, err := jcs.Transform(checkout)
	if err != nil {
		return nil, err
	}
	authorization, err := jwxjws.Sign(nil, s.key, jwxjws.WithDetachedPayload(payload))
	if err != nil {
		return nil, err
	}
	members := checkout[:bytes.LastIndexByte(checkout, '}')]
	return slices.Concat(members, []byte(`,"ap2":{"merchant_authorization":"`), authorization, []byte(`"}}`)), nil
}

// checkoutToSign returns a checkout with as many line items as bring it to this size.
func checkoutToSign(size int) []byte {
	const (
		start = `{"id":"chk_1","status":"ready_for_complete","currency":"EUR","line_items":[`
		item  = `{"id":"li_%d","item":{"id":"sku_%[1]d","title":"Thé vert no. %[1]d","price":490},"quantity":2},`
		end   = `],"totals":[{"type":"total","amount":980}]}`
	)
	checkout := []byte(start)
	for i := 0; len(checkout)+len(end) < size; i++ {
		checkout = fmt.Appendf(checkout, item, i)
	}
	return append(bytes.TrimSuffix(checkout, []byte(",")), end...)
}

// BenchmarkSignCheckoutAgainstJCSAndJWX reports our rate as a multiple of theirs. The two take
// turns with one key, in batches, so that each pays for collecting most of its own garbage.
func BenchmarkSignCheckoutAgainstJCSAndJWX(b *testing.B) {
	private := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	key := Must(jwk.FromSigner(private))
	business := publishedAlone(key)
	theirs := newAssembledSigner(b, private, key.ID()).sign
	ours := func(checkout []byte) ([]byte, error) { return ap2.SignCheckout(b.Context(), key, checkout) }

	for _, size := range []int{200, 20_000, 400_000} {
		checkout := checkoutToSign(size)
		b.Run(fmt.Sprint(size, " bytes"), func(b *testing.B) {
			const batch = 20
			microseconds := func(sign func([]byte) ([]byte, error)) float64 {
				var signed []byte
				began := time.Now()
				for range batch {
					signed = Must(sign(checkout))
				}
				took := time.Since(began)
				NoError(b, ap2.VerifyCheckout(signed, business))
				return took.Seconds() * 1e6 / batch
			}
			var ourTime, theirTime float64
			for b.Loop() {
				ourTime += microseconds(ours)
				theirTime += microseconds(theirs)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ourTime/float64(b.N), "µs/ours")
			b.ReportMetric(theirTime/float64(b.N), "µs/theirs")
			b.ReportMetric(theirTime/ourTime, "x-their-rate")
		})
	}
}
