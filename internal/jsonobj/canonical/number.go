package canonical

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// number writes a number as the double that it stands for.
func (r *rewriter) number(raw []byte) error {
	if isShortInteger(raw) {
		r.out = append(r.out, raw...)
		return nil
	}
	f, _ := strconv.ParseFloat(string(raw), 64) // one that is too large gives infinity
	if !survives(raw, math.Abs(f)) {
		return &LossError{Pointer: string(r.decoder.StackPointer()), reason: lostNumber}
	}
	if f == 0 {
		f = 0 // without a sign
	}
	r.out = append(r.out, jsontext.Float(f).String()...) // on Go 1.27 the module has no AppendFloat
	return nil
}

// isShortInteger reports an integer that is too short to reach 2^53, and is not -0.
// JSON has only one spelling for those.
func isShortInteger(number []byte) bool {
	hasMoreThanDigits := slices.ContainsFunc(number[1:], func(c byte) bool { return c < '0' || c > '9' })
	return len(number) <= 15 && !hasMoreThanDigits && string(number) != "-0"
}

// survives reports whether a number keeps its meaning as a double of this magnitude.
// A fraction is taken to be a double already. An integer is not, and RFC 8785
// writes every whole number below 1e21 as an integer.
func survives(number []byte, magnitude float64) bool {
	if magnitude == 0 {
		rest := bytes.TrimLeft(number, "-0.")
		wasRoundedToZero := len(rest) > 0 && '1' <= rest[0] && rest[0] <= '9'
		return !wasRoundedToZero
	}
	if magnitude < 1<<53 {
		return true
	}
	isWrittenAsInteger := !bytes.ContainsAny(number, ".eE")
	return magnitude >= 1e21 && !math.IsInf(magnitude, 0) && !isWrittenAsInteger
}
