package ap2

import (
	"slices"

	"github.com/ucpsig/ucpsig/profile"
)

// Offered reports whether a profile lists AP2 under either of its names.
func Offered(doc *profile.Document) bool { return slices.ContainsFunc(capabilityNames[:], doc.Lists) }
