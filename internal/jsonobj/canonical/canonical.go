// Package canonical writes JSON in the canonical form of RFC 8785, and refuses text
// whose meaning that form would change.
package canonical

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/gowebpki/jcs"
)

// The limits of one text.
const (
	MaxBytes  = 4 << 20
	MaxDepth  = 128
	maxValues = 400_000
)

var (
	errTooLarge   = fmt.Errorf("is larger than %d bytes", MaxBytes)
	errTooComplex = fmt.Errorf("has more than %d levels or %d values", MaxDepth, maxValues)
	errNumber     = errors.New("has a number that signing would change, " +
		"such as an integer past 2^53-1; send it as a string")
)

// Form returns the RFC 8785 form of data, unless that would lose something.
// Its errors complete a sentence that starts with what data is, and never quote it.
func Form(data []byte) ([]byte, error) {
	out, err := transformWithinLimits(data)
	switch {
	case err == nil:
		return out, nil
	case errors.Is(err, errTooLarge), errors.Is(err, errTooComplex):
		return nil, err
	case !json.Valid(data):
		return nil, errors.New("is not valid JSON")
	case errors.Is(err, errNumber):
		return nil, err
	case strings.HasPrefix(err.Error(), "Duplicate key"):
		return nil, errors.New("repeats a name within one object")
	default:
		return nil, errors.New("has text that is not valid Unicode")
	}
}

func transformWithinLimits(data []byte) ([]byte, error) {
	if err := CheckLimits(data); err != nil {
		return nil, err
	}
	return jcs.Transform(data)
}

// CheckLimits looks for what jcs would round silently, or would spend too much
// memory on. It leaves the syntax to jcs.
func CheckLimits(data []byte) error {
	if len(data) > MaxBytes {
		return errTooLarge
	}
	depth := 0
	values := 1
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			i = StringEnd(data, i) - 1
		case c == '{' || c == '[':
			depth++
			values++
		case c == '}' || c == ']':
			depth--
		case c == ',':
			values++
		case c >= '0' && c <= '9': // the sign does not matter
			end := len(data) - len(bytes.TrimLeft(data[i:], "0123456789.eE+-"))
			if !survives(data[i:end]) {
				return errNumber
			}
			i = end - 1
		}
		if depth > MaxDepth || values > maxValues {
			return errTooComplex
		}
	}
	return nil
}

// StringEnd returns the index after the JSON string that opens at data[start].
func StringEnd(data []byte, start int) int {
	i := start + 1
	for ; i < len(data) && data[i] != '"'; i++ {
		if data[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// survives reports whether an unsigned number keeps its meaning as a double.
// A fraction is taken to be a double already. An integer is not, and RFC 8785
// writes every whole number below 1e21 as an integer.
func survives(number []byte) bool {
	f, _ := strconv.ParseFloat(string(number), 64) // one that is too large gives infinity
	if f == 0 {
		rest := bytes.TrimLeft(number, "0.")
		wasRoundedToZero := len(rest) > 0 && '1' <= rest[0] && rest[0] <= '9'
		return !wasRoundedToZero
	}
	if f < 1<<53 {
		return true
	}
	isWrittenAsInteger := !bytes.ContainsAny(number, ".eE")
	return f >= 1e21 && !math.IsInf(f, 0) && !isWrittenAsInteger
}
