package wire

// This file finds what a call names, so that its owner can be asked for. It must name whatever
// the shop's own router or decoder might read, and fails where those could differ from it.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const maxNamed = 32 // in one call, since each costs a lookup

// A Resource is something that a call names.
type Resource struct{ Kind, ID string }

// An Action is what a call does to a checkout.
type Action int

// The actions. All but the first take turns.
const (
	Leaves Action = iota
	Updates
	UpdatesPart // at a route below the checkout's, whose answer may be about something else
	Cancels
	Pays
)

// A Target is what a call is about.
type Target struct {
	Named []Resource

	// Checkout is the one of those that Action applies to. For a completion of the shop's
	// own, which has no Action, only its ID is set, and may be empty.
	Checkout Resource
	Action   Action
}

// Target returns what the call names. On REST it needs the request's header and body.
func (c *Call) Target(h http.Header, body []byte) (Target, error) {
	var t Target
	var err error
	if c.Binding == REST {
		t, err = c.restTarget(h, body)
	} else {
		t, err = c.mcpTarget()
	}
	if err != nil {
		return Target{}, err
	}
	if len(t.Named) > maxNamed {
		return Target{}, fmt.Errorf("it names more than %d things", maxNamed)
	}
	isBad := func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) } // parsers mend these differently
	for _, named := range t.Named {
		isTrimmed := named.ID != "" && named.ID == strings.TrimSpace(named.ID)
		if !isTrimmed || len(named.ID) > maxText || strings.ContainsFunc(named.ID, isBad) {
			return Target{}, fmt.Errorf("the id of its %s is missing, or is not a string of plain text", named.Kind)
		}
	}
	if c.Effect == Reads {
		t.Action = Leaves
	}
	return t, nil
}

// mayAct reports whether the call may be the operation whose name starts with verb, on a checkout.
func (c *Call) mayAct(verb string) bool {
	return slices.ContainsFunc(c.mayBe, func(op *Operation) bool {
		return isCompletable(op.kind()) && strings.HasPrefix(op.Name, verb)
	})
}

// action returns whether the call may pay or cancel, or else otherwise.
func (c *Call) action(otherwise Action) Action {
	switch {
	case c.MayBeUCPCompletion():
		return Pays
	case c.mayAct("cancel"):
		return Cancels
	}
	return otherwise
}

func (c *Call) restTarget(h http.Header, body []byte) (Target, error) {
	t, err := c.targetInPath()
	if err != nil {
		return Target{}, err
	}
	mayNameCart := t.Action == Updates || c.mayAct("create")
	if !mayNameCart {
		return t, nil
	}
	cartID, err := cartInBody(h, body)
	t.addCart(cartID)
	return t, err
}

func (t *Target) addCart(id json.RawMessage) {
	if id != nil && string(id) != `""` { // a generated client sends that for a field that is unset
		text, _ := jsonobj.String(id)
		t.Named = append(t.Named, Resource{Kind: Cart, ID: text})
	}
}

// targetInPath goes by the path that the router sees, or else by the one that was sent.
func (c *Call) targetInPath() (Target, error) {
	for _, path := range slices.Backward(c.paths) {
		t, err := c.targetIn(decodedSegments(path))
		if err == nil && len(t.Named) > 0 && hasDotSegment(path) {
			err = errors.New(`its path has a segment "." or ".."`)
		}
		if err != nil || len(t.Named) > 0 {
			return t, err
		}
	}
	if c.MayBeUCPCompletion() {
		return Target{}, errors.New("the path of a completion must end in /{id}/complete")
	}
	var own Target
	if segments := decodedSegments(c.paths[len(c.paths)-1]); c.Effect == Completes && len(segments) > 1 {
		own.Checkout.ID = segments[len(segments)-2]
	}
	return own, nil
}

// targetIn takes the segment after each collection's name for an id.
func (c *Call) targetIn(segments []string) (Target, error) {
	var t Target
	for i := 0; i < len(segments); i++ {
		if hides(segments[i], isCollection) {
			return Target{}, errEscapedSlash
		}
		kind := kindOfCollection[wordIn(segments[i])]
		if kind == "" || i == len(segments)-1 {
			continue
		}
		i++
		named := Resource{Kind: kind, ID: segments[i]}
		// A router may drop a parameter or an outer slash. "gid:" is the start of a URL.
		if strings.Contains(named.ID, ";") || strings.Trim(named.ID, `/\:`) != named.ID {
			return Target{}, errors.New(`an id in its path has a ";", or slashes that are not escaped as a whole`)
		}
		t.Named = append(t.Named, named)
		if !isCompletable(kind) {
			continue
		}
		if t.Checkout.ID != "" {
			return Target{}, errors.New("its path names two checkouts")
		}
		if hides(named.ID, isActionWord) {
			return Target{}, errEscapedSlash
		}
		t.Checkout = named
		switch {
		case i == len(segments)-1:
			t.Action = c.action(Updates)
		case c.httpMethod == http.MethodPut:
			t.Action = c.action(UpdatesPart)
		default:
			t.Action = c.action(Leaves)
		}
	}
	if len(t.Named) > 0 && t.Checkout.ID == "" && c.MayBeUCPCompletion() {
		return Target{}, errors.New("its path names the checkout in another way than its other ids")
	}
	return t, nil
}

var errEscapedSlash = errors.New("its path has an escaped slash beside one of its route's words")

// hides reports whether escaped slashes join such a word to others. Routers disagree on
// whether they end a segment.
func hides(segment string, isWord func(string) bool) bool {
	segment = strings.ReplaceAll(segment, `\`, "/")
	return strings.Contains(segment, "/") && slices.ContainsFunc(wordsOf(segment), isWord)
}

func isCollection(word string) bool { return kindOfCollection[word] != "" }

func isActionWord(word string) bool { return word == completeWord || word == "cancel" }

// decodedSegments splits an escaped path first, so that an id keeps its escaped slashes.
func decodedSegments(path string) []string {
	segments := segmentsOf(path)
	for i, segment := range segments {
		segments[i] = unescape(segment)
	}
	return segments
}

func hasDotSegment(path string) bool {
	return slices.ContainsFunc(segmentsOf(decodePath(path)), func(segment string) bool {
		name, _, _ := strings.Cut(segment, ";")
		return strings.Trim(name, ". ") == "" && strings.Contains(name, ".")
	})
}

// cartInBody returns the value of cart_id. A body that is no JSON object is left for the
// handler to refuse, unless a more lenient decoder might find a cart in it.
func cartInBody(h http.Header, body []byte) (json.RawMessage, error) {
	body, err := httpx.Decoded(h, body, httpx.BodyLimit)
	if err != nil {
		return nil, fmt.Errorf("its body is compressed, but %w", err)
	}
	fields, err := restMembers.Read(bytes.TrimPrefix(body, []byte("\ufeff")))
	if err == nil {
		return fields.Only(cartPath)
	}
	if bytes.ContainsAny(body, "{=") {
		return nil, fmt.Errorf("its body is %w", err)
	}
	return nil, nil
}

func (c *Call) mcpTarget() (Target, error) {
	if c.Tool == "" {
		return c.taskTarget()
	}
	read := reader{fields: c.fields, blankIsUnset: true}
	kind := kindOfTool(c.Tool)
	if kind == "" && c.Effect != Completes {
		return Target{}, nil
	}
	var t Target
	id := read.value(c.argument("id"))
	t.Checkout.ID, _ = jsonobj.String(id)
	namesOne := id != nil // in a tool of the shop's own, it is optional
	if len(c.mayBe) > 0 {
		namesOne = strings.Contains(c.mayBe[0].Path, anyID)
	}
	if namesOne && kind != "" {
		t.Checkout.Kind = kind
		t.Named = append(t.Named, t.Checkout)
		t.Action = c.action(Leaves)
	}
	if c.mayAct("update") {
		t.Action = Updates
	}
	for _, path := range []string{"checkout.id", "cart.id"} { // a tool may take its id from there
		inner := read.text(c.argument(path))
		if namesOne && inner != "" && inner != t.Checkout.ID {
			return Target{}, fmt.Errorf("its id is not its %s", path)
		}
	}
	if isCompletable(kind) {
		t.addCart(read.value(c.argument("checkout." + cartPath)))
		t.addCart(read.value(c.argument(cartPath)))
	}
	return t, read.err
}

// kindOfTool goes by the end of a tool's name, so that it covers the shop's own tools.
func kindOfTool(tool string) string {
	if like := operationsLike(tool); len(like) > 0 {
		return like[0].kind()
	}
	for suffix, kind := range kindOfSuffix {
		if strings.HasSuffix(foldCase(strings.TrimSpace(tool)), suffix) {
			return kind
		}
	}
	return ""
}

func (c *Call) taskTarget() (Target, error) {
	read := reader{fields: c.fields}
	method := foldCase(strings.TrimSpace(c.Method))
	var ids []string
	if strings.HasPrefix(method, "tasks/") && method != "tasks/list" {
		ids = append(ids, read.text("params.taskId"))
	}
	if watched := read.value(watchedTasks); watched != nil && len(ids) == 0 {
		read.err = cmp.Or(read.err, json.Unmarshal(watched[:min(len(watched), maxText)], &ids))
	}
	var t Target
	for _, id := range ids {
		t.Named = append(t.Named, Resource{Kind: Task, ID: id})
	}
	return t, read.err
}
