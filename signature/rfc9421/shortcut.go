package rfc9421

// This file is a shortcut past httpsfv for the usual message, which has one signature whose
// components are bare names. It saves about 4% of a verification.
//
// The shortcut makes a guess at what the headers mean, writes that guess out as a signer
// would, and keeps it only if the result equals the headers byte for byte. That comparison
// is what makes it safe, so the guess need not know the grammar. The shortcut must never
// refuse a message: it leaves all others to httpsfv. FuzzShortcut holds the two equal.

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// parseUsual returns the signature in h if it is the only one, and is written exactly as
// [Attach] would write it.
func parseUsual(h http.Header, maxComponents int) (Signature, bool) {
	if len(h[inputField]) != 1 || len(h[signatureField]) != 1 {
		return Signature{}, false
	}
	label, inputText, _ := strings.Cut(h[inputField][0], "=")
	valueLabel, valueText, _ := strings.Cut(h[signatureField][0], "=")
	if label != valueLabel || !sfv.IsKey(label) {
		return Signature{}, false
	}

	list, params, _ := strings.Cut(inputText, ")")
	room := make([]Component, 0, 12) // NewInput copies the list, so this stays off the heap
	components, ok := guessComponents(room, list, maxComponents)
	if !ok {
		return Signature{}, false
	}
	input, err := NewInput(components, guessParams(params))
	if err != nil || input.text != inputText {
		return Signature{}, false
	}

	value, err := base64.StdEncoding.DecodeString(strings.Trim(valueText, ":"))
	if err != nil || byteSequence(value) != valueText {
		return Signature{}, false
	}
	return Signature{Label: label, Input: input, Value: value}, true
}

// guessComponents appends the items of a list such as `("@method" "@path"`. It reports false
// if the list is too long, or has anything but valid names.
func guessComponents(components []Component, list string, maxComponents int) ([]Component, bool) {
	count := strings.Count(list, " ") + 1
	if count > maxComponents {
		return nil, false
	}
	for item := range strings.SplitSeq(list, " ") {
		c := Component{name: strings.Trim(item, `("`)}
		if err := c.validate(); err != nil {
			return nil, false
		}
		components = append(components, c)
	}
	return components, true
}

// guessParams reads parameters such as `;created=1;keyid="k"`.
func guessParams(text string) Params {
	var p Params
	for param := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(param, "=")
		value = strings.Trim(value, `"`)
		switch name {
		case "created":
			p.Created = guessTime(value)
		case "expires":
			p.Expires = guessTime(value)
		case "keyid":
			p.KeyID = value
		case "alg":
			p.Algorithm = value
		case "nonce":
			p.Nonce = value
		case "tag":
			p.Tag = value
		}
	}
	return p
}

func guessTime(text string) time.Time {
	seconds, _ := strconv.ParseInt(text, 10, 64) // a wrong guess fails the comparison
	return time.Unix(seconds, 0)
}
