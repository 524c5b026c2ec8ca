package ap2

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

var (
	errTooLarge   = fmt.Errorf("is larger than %d bytes", maxBytes)
	errTooComplex = fmt.Errorf("has more than %d levels or %d values", maxDepth, maxValues)
	errNumber     = errors.New("has a number that signing would change, such as an integer past 2^53-1; send it as a string")
)

// canonical returns the RFC 8785 form of data, unless that would lose something.
// Its errors complete a sentence that starts with what data is, and never quote it.
func canonical(data []byte) ([]byte, error) {
	var out []byte
	err := checkLimits(data)
	if err == nil {
		out, err = jcs.Transform(data)
	}
	switch {
	case err == nil, errors.Is(err, errTooLarge), errors.Is(err, errTooComplex):
		return out, err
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

// checkLimits looks for what jcs would round silently, or would spend too much
// memory on. It leaves the syntax to jcs.
func checkLimits(data []byte) error {
	if len(data) > maxBytes {
		return errTooLarge
	}
	depth, values := 0, 1
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			i = stringEnd(data, i) - 1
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
		if depth > maxDepth || values > maxValues {
			return errTooComplex
		}
	}
	return nil
}

// stringEnd returns the index after the JSON string that opens at data[start].
func stringEnd(data []byte, start int) int {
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
	switch f, _ := strconv.ParseFloat(string(number), 64); {
	case f == 0:
		rest := bytes.TrimLeft(number, "0.")
		return len(rest) == 0 || rest[0] < '1' || rest[0] > '9'
	case f < 1<<53:
		return true
	default:
		return f >= 1e21 && !math.IsInf(f, 0) && bytes.ContainsAny(number, ".eE")
	}
}
