package wire

// This file finds the checkouts in a reply, wherever either binding can carry one. The business
// and the platform both use it, so what is checked is exactly what gets signed.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const maxCheckouts = 256 // in one message

// A place says what kind of member holds an object.
type place string

const (
	inCheckout   place = "checkout"
	inResult     place = "result"
	inParams     place = "params"
	inTask       place = "task" // the object describes an MCP task, whose status is no checkout's
	inTaskResult place = "task's result"
)

// carriers lists, for a whole message and for each member that can lead to a result,
// the members to look in next. UCP's releases put a result directly in a body, in
// result or in structuredContent, or in its member "checkout". A task has it in its own
// member "result", which is searched even if the task's id has been cut out.
var carriers = map[place][]string{
	"":                  {"checkout", "result", "params"},
	inResult:            {"checkout", "structuredContent", "content", "result"},
	inTask:              {"checkout", "structuredContent", "content", "result"},
	inParams:            {"result"},
	inTaskResult:        {"checkout", "structuredContent", "content"},
	"structuredContent": {"checkout"},
	"content":           {"text", "resource"},
	"resource":          {"text"},
	"text":              {"checkout"},
}

// member returns the place of a member of an object in p.
func (p place) member(name string) place {
	if name == "result" && p != "" {
		return inTaskResult
	}
	return place(name)
}

// A Found is one checkout in a message.
type Found struct {
	JSON    []byte
	Members jsonobj.Object

	// Original is set for a checkout in a tool's text that copies one in its structured
	// content. It is what Visit returned for that one.
	Original []byte
}

// A Finder looks for the checkouts in one message.
type Finder struct {
	// OnCheckout says that the message answers an operation on a checkout. Whatever could
	// hide one, such as a name in another letter case, is then an error. Other answers are
	// none of AP2's business.
	OnCheckout bool

	Status int // of the HTTP response

	// Match, if set, replaces the rule that tells a checkout, for a message whose request is unknown.
	Match func(jsonobj.Object) bool

	// Visit returns what to put in a checkout's place.
	Visit func(Found) ([]byte, error)

	originals map[string][]byte // by id, with the last also under ""
	found     int
	err       error
}

// Replace returns one JSON message with its checkouts replaced, or nil if none has changed.
func (f Finder) Replace(message []byte) ([]byte, error) {
	f.originals = map[string][]byte{}
	replaced := f.document(message, "", false)
	return replaced, f.err
}

func (f *Finder) unreadable(err error) {
	if f.OnCheckout && f.err == nil {
		f.err = err
	}
}

func trimText(data []byte) []byte {
	return bytes.TrimFunc(data, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

var errNotOneValue = errors.New("the response has text that starts as JSON but is not one JSON value")

// document searches a text that may be an object or a list of them.
func (f *Finder) document(data []byte, at place, inText bool) []byte {
	data = trimText(data)
	if bytes.HasPrefix(data, []byte("[")) {
		return f.list(data, at, inText)
	}
	if !bytes.HasPrefix(data, []byte("{")) {
		return nil
	}
	o, err := jsonobj.Parse(data)
	if err != nil { // many decoders stop after one value, so they could find a result in this
		f.unreadable(errNotOneValue)
		return nil
	}
	return f.object(data, o, at, inText)
}

func (f *Finder) list(data []byte, at place, inText bool) []byte {
	var list []json.RawMessage
	if err := json.Unmarshal(data, &list); err != nil && !inText {
		f.unreadable(errNotOneValue)
	}
	changed := false
	for i, element := range list {
		o, _ := jsonobj.Split(element)
		if replaced := f.object(element, o, at, inText); replaced != nil {
			list[i] = replaced
			changed = true
		}
	}
	if !changed {
		return nil
	}
	data, _ = json.Marshal(list) // each element is valid JSON
	return data
}

func (f *Finder) object(data []byte, o jsonobj.Object, at place, inText bool) []byte {
	if f.err != nil {
		return nil
	}
	if at == inResult && o.At("taskId") != nil {
		at = inTask
	}
	if at != inParams && f.isCheckout(o, at) {
		return f.checkout(Found{JSON: data, Members: o}, inText)
	}
	changed := false
	for _, name := range carriers[at] {
		if replaced := f.member(o, name, at.member(name), inText); replaced != nil {
			o = o.With(name, replaced)
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return o.Bytes()
}

func (f *Finder) member(o jsonobj.Object, name string, at place, inText bool) []byte {
	value, err := o.Only(name)
	if err != nil {
		f.unreadable(fmt.Errorf("in the response, %w", err))
	}
	text, isText := jsonobj.String(value)
	if !isText || name != "text" {
		return f.document(value, at, inText)
	}
	replaced := f.document([]byte(text), at, true)
	if replaced == nil {
		return nil
	}
	return jsonobj.Quote(string(replaced))
}

// checkout visits one. Those in structured content come before the copies of them in text.
func (f *Finder) checkout(c Found, inText bool) (replaced []byte) {
	f.found++
	if f.found > maxCheckouts {
		f.err = fmt.Errorf("the response has more than %d checkouts", maxCheckouts)
		return nil
	}
	id := c.Members.Text("id")
	if inText {
		c.Original = f.originals[id]
	}
	if inText && c.Original == nil {
		c.Original = f.originals[""]
	}
	replaced, f.err = f.Visit(c)
	if !inText {
		f.originals[id] = replaced
		f.originals[""] = replaced
	}
	if bytes.Equal(replaced, c.JSON) {
		return nil
	}
	return replaced
}

// isCheckout goes by the request where it can, since whoever alters a response
// can drop any member that would give a checkout away.
func (f *Finder) isCheckout(o jsonobj.Object, at place) bool {
	if f.Match != nil {
		return f.Match(o)
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(o, func(m jsonobj.Member) bool {
			return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(m.Name, name) })
		})
	}
	underway := at != inTask && slices.ContainsFunc(o, isCheckoutStatus)
	if f.OnCheckout {
		isResource := has("id") && !has("jsonrpc") && f.Status/100 == 2 // an error may have an id of its own
		return has("line_items", "totals", "order") || underway || isResource
	}
	isOrder := has("checkout_id")
	if isOrder || !has("line_items", "totals") {
		return false
	}
	// A cart has none of these.
	return underway || o.Text("status") == NeedsBuyer || has("ap2") || at == inCheckout
}

// isCheckoutStatus leaves out requires_escalation, which older error bodies have too.
func isCheckoutStatus(m jsonobj.Member) bool {
	if !strings.EqualFold(m.Name, "status") {
		return false
	}
	status, _ := jsonobj.String(m.Value)
	return slices.Contains([]string{Incomplete, Ready, InProgress, Completed, Canceled}, status)
}
