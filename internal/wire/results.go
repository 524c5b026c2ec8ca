package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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

// The places that only lead to a result.
const (
	inResult     Place = "result"
	inParams     Place = "params"
	inTaskResult Place = "task's result"
)

// carriers lists, for a whole message and for each member that can lead to a result,
// the members to look in next. UCP's releases put a result directly in a body, in
// result or in structuredContent, or in its member "checkout". A task has it in its own
// member "result", which is searched even if the task's id has been cut out.
var carriers = map[Place][]string{
	"":                  {"checkout", "result", "params"},
	inResult:            {"checkout", "structuredContent", "content", "result"},
	InTask:              {"checkout", "structuredContent", "content", "result"},
	inParams:            {"result"},
	inTaskResult:        {"checkout", "structuredContent", "content"},
	"structuredContent": {"checkout"},
	"content":           {"text", "resource"},
	"resource":          {"text"},
	"text":              {"checkout"},
}

// member returns the place of a member of an object in p.
func (p Place) member(name string) Place {
	if name == "result" && p != "" {
		return inTaskResult
	}
	return Place(name)
}

// IsMessage reports whether an object is a whole JSON-RPC message, whose id is no resource's.
func IsMessage(o jsonobj.Object) bool {
	return slices.ContainsFunc(o, func(m jsonobj.Member) bool { return strings.EqualFold(m.Name, "jsonrpc") })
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

	err error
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

func trimText(data []byte) []byte {
	return bytes.TrimFunc(data, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

// document searches a text that may be an object or a list of them.
func (s *Search) document(data []byte, place Place, inText bool) []byte {
	data = trimText(data)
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
	if place == inResult && o.At("taskId") != nil {
		place = InTask
	}
	if place != inParams && s.Match(o, place) {
		var replaced []byte
		replaced, s.err = s.Visit(valid, inText)
		return replaced
	}
	changed := false
	for _, name := range carriers[place] {
		if replaced := s.member(o, name, place.member(name), inText); replaced != nil {
			o = o.With(name, replaced)
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return o.Bytes()
}

func (s *Search) member(o jsonobj.Object, name string, place Place, inText bool) []byte {
	value, err := o.Only(name)
	if err != nil {
		s.unreadable(fmt.Errorf("in the response, %w", err))
	}
	text, isText := jsonobj.String(value)
	if !isText || name != "text" {
		return s.document(value, place, inText)
	}
	replaced := s.document([]byte(text), place, true)
	if replaced == nil {
		return nil
	}
	return jsonobj.Quote(string(replaced))
}

// A Task is what one message says about an MCP task.
type Task struct {
	ID        string // empty if the message is about none
	HasResult bool

	// IsNew says that the message answers a call on a checkout with this task.
	IsNew bool

	// IsNotification says that the message is no answer to the call whose reply it is in.
	IsNotification bool
}

var (
	taskMembers = jsonobj.Select("result.task.taskId", "result.taskId", "result.result", "params.taskId", "params.result")
	errTwoTasks = errors.New("the response could be about either of two tasks")
)

// TaskIn returns the task that a message in the reply to c is about. It fails if a client
// might take the message to be about another.
func (c *Call) TaskIn(message []byte) (Task, error) {
	if c.Binding != MCP {
		return Task{}, nil
	}
	fields, _ := taskMembers.Read(trimText(message)) // any other text names no task
	read := reader{fields: fields}
	task := Task{ID: read.text("params.taskId")}
	switch {
	case task.ID != "":
		if read.value("result") != nil {
			return Task{}, errTwoTasks
		}
		task.IsNotification = true
		task.HasResult = read.value("params.result") != nil
	case c.PollsTask():
		task.ID = c.fields.Text("params.taskId")
		task.HasResult = c.Method == "tasks/result" || read.value("result.result") != nil
	case c.OnCheckout() && !c.Listens(): // a resumed stream may bring the answer to any call
		older := read.text("result.task.taskId")
		newer := read.text("result.taskId")
		if older != "" && newer != "" && older != newer {
			return Task{}, errTwoTasks
		}
		task.ID = cmp.Or(older, newer)
		task.IsNew = task.ID != ""
	}
	return task, read.err
}

// EditOutputSchemas returns a response to tools/list in which edit has replaced the
// output schema of each tool, or nil if edit returned nil for them all.
func EditOutputSchemas(message []byte, edit func(schema []byte, onCheckout bool) []byte) []byte {
	top, _ := jsonobj.Parse(message)
	var tools []json.RawMessage
	_ = json.Unmarshal(top.At("result", "tools"), &tools) // any other message has no tools
	changed := false
	for i, raw := range tools {
		tool, _ := jsonobj.Split(raw)
		if schema := edit(tool.At("outputSchema"), isCheckoutTool(tool.Text("name"))); schema != nil {
			tools[i] = tool.With("outputSchema", schema).Bytes()
			changed = true
		}
	}
	if !changed {
		return nil
	}
	list, _ := json.Marshal(tools) // each element is valid JSON
	return setMember(message, "result.tools", list)
}
