package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A Place says what kind of member holds an object.
type Place string

// The places that a Search's Match has to tell apart.
const (
	InCheckout Place = "checkout" // a member of that name
	InTask     Place = "task"     // the object describes an MCP task, whose status is no checkout's
)

// carriers lists, for a whole message and for each member that can lead to a result,
// the members to look in next. UCP's releases put a result directly in a body, in
// result or in structuredContent, or in its member "checkout". A task has it in its own
// member "result".
var carriers = map[Place][]string{
	"":                  {"checkout", "result", "params"},
	"result":            {"checkout", "structuredContent", "content"},
	InTask:              {"checkout", "structuredContent", "content", "result"},
	"structuredContent": {"checkout"},
	"content":           {"text", "resource"},
	"resource":          {"text"},
	"text":              {"checkout"},
}

// A Search finds objects wherever a reply of either binding can carry a result.
type Search struct {
	// Strict fails on whatever could hide a result, such as a name in another letter case.
	Strict bool

	// Match picks the objects that are looked for.
	Match func(o jsonobj.Object, place Place) bool

	// Visit returns what to put in the place of a match. Matches in structured content
	// come before the copies of them in a tool's text.
	Visit func(match []byte, inText bool) ([]byte, error)

	depth int
	err   error
}

// Replace returns one JSON message with each match replaced, or nil if it has none.
func (s Search) Replace(message []byte) ([]byte, error) {
	replaced := s.document(message, "", false)
	return replaced, s.err
}

func (s *Search) unreadable(err error) {
	if s.Strict && s.err == nil {
		s.err = err
	}
}

// document searches a text that may be an object or a list of them.
func (s *Search) document(data []byte, place Place, inText bool) []byte {
	data = bytes.TrimFunc(data, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	isObject := bytes.HasPrefix(data, []byte("{"))
	isList := bytes.HasPrefix(data, []byte("["))
	if !isObject && !isList {
		return nil
	}
	if !json.Valid(data) {
		// Many decoders stop after one value, so they could find a result in this.
		if isObject || !inText {
			s.unreadable(errors.New("the response has text that starts as JSON but is not one JSON value"))
		}
		return nil
	}
	if isObject {
		return s.object(data, place, inText)
	}
	var list []json.RawMessage
	_ = json.Unmarshal(data, &list) // it is a valid list
	changed := false
	for i, element := range list {
		if replaced := s.object(element, place, inText); replaced != nil {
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

func (s *Search) object(valid []byte, place Place, inText bool) []byte {
	o, err := jsonobj.Split(valid)
	if err != nil || s.err != nil {
		return nil
	}
	if s.depth == 1 && place != InCheckout && o.At("taskId") != nil {
		place = InTask
	}
	if place == "params" { // only a task's notification has a result
		return nil
	}
	if s.Match(o, place) {
		var replaced []byte
		replaced, s.err = s.Visit(valid, inText)
		return replaced
	}
	s.depth++
	defer func() { s.depth-- }()
	changed := false
	for _, name := range carriers[place] {
		if replaced := s.member(o, name, inText); replaced != nil {
			o = o.With(name, replaced)
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return o.Bytes()
}

func (s *Search) member(o jsonobj.Object, name string, inText bool) []byte {
	value, err := o.Only(name)
	if err != nil {
		s.unreadable(fmt.Errorf("in the response, %w", err))
	}
	text, isText := jsonobj.String(value)
	if !isText || name != "text" {
		return s.document(value, Place(name), inText)
	}
	replaced := s.document([]byte(text), Place(name), true)
	if replaced == nil {
		return nil
	}
	return jsonobj.Quote(string(replaced))
}

var taskMembers = jsonobj.Select("result.task.taskId", "result.taskId", "result.result", "params.taskId", "params.result")

// TaskIn returns the id of the MCP task that a message in the reply to c speaks of, or
// "", and whether the message holds that task's result.
func (c *Call) TaskIn(message []byte) (id string, hasResult bool) {
	if c.Binding != MCP {
		return "", false
	}
	fields, _ := taskMembers.Read(message)
	switch {
	case fields.Get("params.taskId") != nil:
		return fields.Text("params.taskId"), fields.Get("params.result") != nil
	case c.PollsTask():
		hasResult = c.Method == "tasks/result" && fields.Get("result") != nil || fields.Get("result.result") != nil
		return c.fields.Text("params.taskId"), hasResult
	case fields.Get("result.task.taskId") != nil:
		return fields.Text("result.task.taskId"), false
	}
	return fields.Text("result.taskId"), fields.Get("result.result") != nil
}

// EditOutputSchemas returns a response to tools/list in which edit has replaced the
// output schema of each tool, or nil if edit returned nil for them all.
func EditOutputSchemas(message []byte, edit func(schema []byte, onCheckout bool) []byte) []byte {
	top, _ := jsonobj.Parse(message)
	var tools []json.RawMessage
	_ = json.Unmarshal(top.At("result", "tools"), &tools) // any other message has no tools
	edited := slices.Clone(tools)
	for i, raw := range tools {
		tool, _ := jsonobj.Split(raw)
		if schema := edit(tool.At("outputSchema"), isCheckoutTool(tool.Text("name"))); schema != nil {
			edited[i] = tool.With("outputSchema", schema).Bytes()
		}
	}
	if slices.EqualFunc(tools, edited, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		return nil
	}
	list, _ := json.Marshal(edited) // each element is valid JSON
	return setMember(message, "result.tools", list)
}
