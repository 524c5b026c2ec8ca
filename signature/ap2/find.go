package ap2

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

// carriers lists, for a whole message and for each member that can lead to a
// checkout, the members to look in next. UCP's releases put a checkout directly
// in a body, result or structuredContent, or in its member "checkout".
var carriers = map[string][]string{
	"":                  {"checkout", "result"},
	"result":            {"checkout", "structuredContent", "content"},
	"structuredContent": {"checkout"},
	"content":           {"text", "resource"},
	"resource":          {"text"},
	"text":              {"checkout"},
}

// The statuses that only a checkout has. Older error bodies share its last one,
// requires_escalation.
var statuses = []string{"incomplete", "ready_for_complete", "complete_in_progress", "completed", "canceled"}

// A finder looks for the checkouts in responses to one request. The business and
// the platform use the same one, so what is checked is exactly what gets signed.
type finder struct {
	onCheckout bool // the request was for a checkout operation
	status     int

	// visit returns what to put in a checkout's place. For one in MCP's text
	// content, structured is what it returned for the checkout that this one copies.
	visit func(checkout, structured []byte) ([]byte, *signature.Error)

	structured map[string][]byte // by id, with the last also under ""
	found      int
	failure    *signature.Error
}

// inspects reports whether a response with this header could hold a checkout.
func (f *finder) inspects(h http.Header) bool {
	return f.onCheckout || httpx.IsJSON(h) || httpx.IsEventStream(h) || h.Get("Content-Type") == ""
}

// unreadable refuses what could hide a checkout, but only in the answer to a
// checkout operation. Other answers are none of AP2's business.
func (f *finder) unreadable(format string, args ...any) {
	if f.onCheckout && f.failure == nil {
		f.failure = refuse(CodeAuthorizationInvalid, format, args...)
	}
}

func encoding(h http.Header) string {
	name := strings.ToLower(strings.Join(h.Values("Content-Encoding"), ", "))
	if name == "identity" {
		return ""
	}
	return name
}

// body is message for a whole body. What it returns is not compressed.
func (f *finder) body(h http.Header, data []byte, limit int64) ([]byte, *signature.Error) {
	if encoding(h) == "" || len(data) == 0 {
		return f.message(data)
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		var source io.ReadCloser = unpacker
		data, err = httpx.ReadBody(&source, 0, limit)
	}
	if err != nil || encoding(h) != "gzip" {
		f.unreadable("the body is compressed, but is not gzip that unpacks to %d bytes at most", limit)
		return nil, f.failure
	}
	return f.message(data)
}

// message returns one JSON message with its checkouts replaced, or nil if it has none.
func (f *finder) message(data []byte) ([]byte, *signature.Error) {
	f.structured, f.found, f.failure = map[string][]byte{}, 0, nil
	return f.document(data, "", false), f.failure
}

// The methods below return nil for a value that holds no checkout.

func (f *finder) document(data []byte, place string, inText bool) []byte {
	data = bytes.TrimFunc(data, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	// Many decoders stop after one value, so they could find a checkout in this.
	if (bytes.HasPrefix(data, []byte("{")) || bytes.HasPrefix(data, []byte("[")) && !inText) && !json.Valid(data) {
		f.unreadable("the response has text that starts as JSON but is not one JSON value")
		return nil
	}
	var list []json.RawMessage
	if !bytes.HasPrefix(data, []byte("[")) || json.Unmarshal(data, &list) != nil {
		return f.object(data, place, inText)
	}
	changed := false
	for i, element := range list {
		if replaced := f.object(element, place, inText); replaced != nil {
			list[i], changed = replaced, true
		}
	}
	if !changed {
		return nil
	}
	data, _ = json.Marshal(list) // each element is valid JSON
	return data
}

func (f *finder) object(data []byte, place string, inText bool) (replaced []byte) {
	if f.failure != nil || !bytes.HasPrefix(data, []byte("{")) {
		return nil
	}
	o, _ := jsonobj.Parse(data)
	if f.isCheckout(o, place) {
		return f.checkout(data, o.Text("id"), inText)
	}
	for _, name := range carriers[place] {
		value, err := o.Only(name)
		if err != nil {
			f.unreadable("in the response, %v", err)
		}
		if text, isText := jsonobj.String(value); !isText || name != "text" {
			value = f.document(value, name, inText)
		} else if value = f.document([]byte(text), name, true); value != nil {
			value = jsonobj.Quote(string(value))
		}
		if value != nil {
			o = o.With(name, value)
			replaced = o.Bytes()
		}
	}
	return replaced
}

func (f *finder) checkout(data []byte, id string, inText bool) (replaced []byte) {
	switch f.found++; {
	case f.found > maxCheckouts:
		f.failure = refuse(CodeAuthorizationInvalid, "the response has more than %d checkouts", maxCheckouts)
	case !inText:
		replaced, f.failure = f.visit(data, nil)
		f.structured[id], f.structured[""] = replaced, replaced
	case f.structured[id] != nil:
		replaced, f.failure = f.visit(data, f.structured[id])
	default:
		replaced, f.failure = f.visit(data, f.structured[""])
	}
	return replaced
}

// isCheckout goes by the request where it can, since whoever alters a response
// can drop any member that would give a checkout away.
func (f *finder) isCheckout(o jsonobj.Object, place string) bool {
	has := func(names ...string) bool {
		return slices.ContainsFunc(o, func(m jsonobj.Member) bool {
			return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(m.Name, name) })
		})
	}
	underway := slices.ContainsFunc(o, func(m jsonobj.Member) bool {
		if !strings.EqualFold(m.Name, "status") {
			return false
		}
		status, _ := jsonobj.String(m.Value)
		return slices.Contains(statuses, status)
	})
	switch {
	case f.onCheckout: // other errors may have an id of their own
		return has("line_items", "totals", "order") || underway || has("id") && !has("jsonrpc") && f.status/100 == 2
	case has("checkout_id"): // an order
		return false
	default: // a cart has no status
		return has("line_items", "totals") && (underway || o.Text("status") == "requires_escalation" || has("ap2") || place == "checkout")
	}
}
