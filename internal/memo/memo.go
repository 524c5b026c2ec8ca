// Package memo remembers the results of a pure function in a fixed space. A
// signer sends the same URL with each request, and it need not be parsed each time.
package memo

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

const (
	slots  = 512
	maxKey = 256
)

type entry struct{ key, value string }

// Func returns f, safe for concurrent use if f is. Errors and long keys are not
// remembered, and of two keys that share a slot the later stays.
func Func(f func(string) (string, error)) func(string) (string, error) {
	var table [slots]atomic.Pointer[entry]
	seed := maphash.MakeSeed()
	return func(key string) (string, error) {
		if len(key) > maxKey {
			return f(key)
		}
		slot := &table[maphash.String(seed, key)%slots]
		if e := slot.Load(); e != nil && e.key == key {
			return e.value, nil
		}
		key = strings.Clone(key) // it may be part of a large buffer
		value, err := f(key)
		if err == nil {
			slot.Store(&entry{key, value})
		}
		return value, err
	}
}
