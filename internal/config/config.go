// Package config applies defaults to the numbers in a config struct.
package config

import (
	"cmp"
	"fmt"
	"time"
)

// Default replaces a zero *field with fallback, and refuses a negative one.
func Default[T int | int64 | float64 | time.Duration](name string, field *T, fallback T) error {
	if cmp.Less(*field, 0) { // unlike <, this is true for NaN too
		return fmt.Errorf("%s is negative; leave it zero for the default, %v", name, fallback)
	}
	*field = cmp.Or(*field, fallback)
	return nil
}
