package wire

// This file finds the checkouts in a reply, wherever either binding can carry one. The business
// and the platform both use it, so what is checked is exactly what gets signed.

import (
	"bytes"
	"cmp"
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
	last      Found             // of those
	found     int
	err       error
}

// A Message is one JSON text of a reply, read as far as a checkout or a task can lie.
type Message struct {
	text []byte
	tree jsonobj.Tree
	err  error // why the text is not the object or list that it starts as
}

var carrierNames = []string{"checkout", "result", "params", "structuredContent", "content", "resource", "text", "task"}

var errNotOneValue = errors.New("the response has text that starts as JSON but is not one JSON value")

// ReadMessage reads a text once, for both TaskIn and a Finder.
func ReadMessage(text []byte) Message {
	m := Message{text: bytes.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })}
	if !m.startsWith("{") && !m.startsWith("[") {
		return m
	}
	var err error
	if m.tree, err = jsonobj.ParseTree(m.text, carrierNames); err != nil {
		m.err = errNotOneValue
	}
	return m
}

func (m Message) startsWith(bracket string) bool { return bytes.HasPrefix(m.text, []byte(bracket)) }

// An edit puts other bytes in the place of a value.
type edit struct {
	old jsonobj.Tree
	new []byte
}

// Replace returns the message with its checkouts replaced, or nil if none has changed.
func (f Finder) Replace(m Message) ([]byte, error) {
	f.originals = map[string][]byte{}
	replaced := f.message(m, "", false)
	return replaced, f.err
}

func (f *Finder) unreadable(err error) {
	if f.OnCheckout && f.err == nil {
		f.err = err
	}
}

func (f *Finder) message(m Message, at place, inText bool) []byte {
	// Many decoders stop after one value, so they could find a result in this. Prose may well start with "[".
	if m.err != nil && (!inText || m.startsWith("{")) {
		f.unreadable(m.err)
	}
	edits := f.search(m.tree, at, inText)
	if len(edits) == 0 {
		return nil
	}
	slices.SortFunc(edits, func(a, b edit) int { return a.old.Start - b.old.Start })
	var pieces [][]byte
	done := 0
	for _, e := range edits {
		pieces = append(pieces, m.text[done:e.old.Start], e.new)
		done = e.old.Start + len(e.old.Value)
	}
	return bytes.Join(append(pieces, m.text[done:]), nil)
}

// search looks in an object, or in a list of them.
func (f *Finder) search(t jsonobj.Tree, at place, inText bool) (edits []edit) {
	if f.err != nil {
		return nil
	}
	if t.Object == nil {
		for _, element := range t.Children {
			edits = append(edits, f.search(element, at, inText)...)
		}
		return edits
	}
	if at == inResult && t.Object.At("taskId") != nil {
		at = inTask
	}
	if at != inParams && f.isCheckout(t.Object, at) {
		return replacing(t, f.checkout(Found{JSON: t.Value, Members: t.Object}, inText))
	}
	for _, name := range carriers[at] {
		member, err := t.Only(name)
		if err != nil {
			f.unreadable(fmt.Errorf("in the response, %w", err))
		}
		if name == "text" && bytes.HasPrefix(member.Value, []byte(`"`)) {
			edits = append(edits, replacing(member, f.inString(member.Value))...)
			continue
		}
		edits = append(edits, f.search(member, at.member(name), inText)...)
	}
	return edits
}

func replacing(old jsonobj.Tree, replacement []byte) []edit {
	if replacement == nil {
		return nil
	}
	return []edit{{old: old, new: replacement}}
}

// inString searches a tool's text, and returns the JSON string to put in its place.
func (f *Finder) inString(quoted []byte) []byte {
	text := jsonobj.Unquote(quoted)
	var replaced []byte
	if f.last.JSON != nil && bytes.Equal(text, f.last.JSON) { // as it nearly always is, so it need not be read again
		replaced = f.checkout(f.last, true)
	} else {
		replaced = f.message(ReadMessage(text), "text", true)
	}
	if replaced == nil {
		return nil
	}
	return jsonobj.QuoteBytes(replaced)
}

// checkout visits one. Those in structured content come before the copies of them in text.
func (f *Finder) checkout(c Found, inText bool) (replaced []byte) {
	f.found++
	if f.found > maxCheckouts {
		f.err = cmp.Or(f.err, fmt.Errorf("the response has more than %d checkouts", maxCheckouts))
	}
	if f.err != nil {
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
		f.last = c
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
