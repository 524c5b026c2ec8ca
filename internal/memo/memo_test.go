package memo_test

import (
	"strconv"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/memo"
)

func TestKeysThatShareASlotKeepTheirOwnResults(t *testing.T) {
	calls := 0
	f := memo.Func(func(key string) (string, error) {
		calls++
		_, err := strconv.Atoi(key)
		return "<" + key + ">", err
	})
	const keys = 5000 // many more than there are slots
	for i := range 2 * keys {
		key := strconv.Itoa(i / 2)
		Equal(t, "result", Must(f(key)), "<"+key+">")
	}
	Equal(t, "calls", calls, keys)
	for range 2 {
		_, err := f("x")
		ErrorContains(t, err, "invalid syntax")
	}
}
