package main

import (
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestDemoTellsItsStory(t *testing.T) {
	var out strings.Builder
	NoError(t, narrate(t.Context(), &out))
	for _, part := range []string{
		`"products"`, "signature_missing", "Signature-Input", "mandate_scope_mismatch", "saved answer", "charged once",
		"not_found", "already_completed", "digest_mismatch", "signature_invalid", "order_not_owned",
	} {
		Contains(t, out.String(), part)
	}
}
