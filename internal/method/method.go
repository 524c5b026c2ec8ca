// Package method holds the one list of methods that carry an Idempotency-Key,
// on which the signer and the replay guard must agree.
package method

import "net/http"

// NeedsKey reports whether requests with this method change something.
func NeedsKey(m string) bool {
	return m == http.MethodPost || m == http.MethodPut || m == http.MethodPatch || m == http.MethodDelete
}
