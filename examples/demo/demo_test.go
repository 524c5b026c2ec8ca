package main

import (
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestDemoTellsItsStory(t *testing.T) {
	var out strings.Builder
	NoError(t, narrate(&out))
	for _, part := range []string{"Signature-Input", "mandate_scope_mismatch", "charged once", "digest_mismatch", "signature_invalid", "order_not_owned"} {
		Contains(t, out.String(), part)
	}
}
