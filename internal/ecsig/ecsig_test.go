package ecsig_test

import (
	"bytes"
	"encoding/asn1"
	"math/big"
	"testing"

	"github.com/ucpsig/ucpsig/internal/ecsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// FuzzDER holds both conversions against encoding/asn1.
func FuzzDER(f *testing.F) {
	for _, seed := range [][]byte{{}, {0, 0x7f}, {0, 0, 0x80}, bytes.Repeat([]byte{0xff}, 96)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, start []byte) {
		for _, width := range []int{32, 48} {
			raw := make([]byte, 2*width)
			copy(raw, start)
			want := Must(asn1.Marshal([]*big.Int{new(big.Int).SetBytes(raw[:width]), new(big.Int).SetBytes(raw[width:])}))
			Equal(t, "DER", string(ecsig.AppendDER(nil, raw)), string(want))
			back, _ := ecsig.Raw(want, width)
			Equal(t, "raw", string(back), string(raw))
		}
	})
}
