package profile

import "time"

// The UCP releases that changed the rules. Versions are dates, so they compare
// as text, and a date between two releases follows the earlier one.
const (
	firstRelease    = "2026-01-11" // capabilities are an array, and a service is one object
	registryRelease = "2026-01-23" // both become arrays of entries, by name
	exactRelease    = "2026-04-08" // versions must match exactly
	currentRelease  = "2026-08-25" // verifiers read "keys", and entries must be bound to their names
)

func isDate(version string) bool {
	_, err := time.Parse(time.DateOnly, version)
	return err == nil
}
