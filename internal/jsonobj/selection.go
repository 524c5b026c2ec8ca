package jsonobj

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// A Selection lists the members that a reader wants from a large text. Reading them
// takes one pass, and allocates nothing for the members that are not wanted.
type Selection struct {
	top    node
	byPath map[string]*node
}

// A node is one wanted member.
type node struct {
	name        string
	index       int // in Fields.found
	parent      *node
	hasChildren bool
	byInitial   [initials][]*node // its children
}

// Select returns the Selection of some paths such as "params.name", and of every
// member on the way to them. A name may have ASCII letters, "-" and "_".
func Select(paths ...string) *Selection {
	s := new(Selection)
	s.byPath = map[string]*node{"": &s.top}
	for _, path := range paths {
		s.add(path)
	}
	return s
}

func (s *Selection) add(path string) *node {
	if n := s.byPath[path]; n != nil {
		return n
	}
	dot := strings.LastIndexByte(path, '.')
	parent := s.add(path[:max(dot, 0)])
	n := &node{name: path[dot+1:], index: len(s.byPath), parent: parent}
	parent.hasChildren = true
	at := initial(rune(n.name[0]))
	parent.byInitial[at] = append(parent.byInitial[at], n)
	s.byPath[path] = n
	return n
}

// Fields are what a Selection found in one text. The zero value has no members.
type Fields struct {
	byPath map[string]*node
	found  []field
}

// An object with more members than this, or with a longer name, is not split.
const (
	MaxSplit     = 256
	maxSplitName = 256
)

type field struct {
	value     json.RawMessage
	repeated  bool
	otherCase bool

	members int
	split   []rawMember // all of them, if the object can be split
}

type rawMember struct{ quotedName, value []byte }

// Read returns the wanted members of the object in data. Their values alias data.
func (s *Selection) Read(data []byte) (Fields, error) {
	c := cursor{data: data}
	if c.peek() != '{' || !json.Valid(data) {
		return Fields{}, ErrNotObject
	}
	f := Fields{byPath: s.byPath, found: make([]field, len(s.byPath))}
	f.read(&c, &s.top)
	return f, nil
}

// read steps over the value of the member n, notes what is wanted inside it, and returns it.
func (f Fields) read(c *cursor, n *node) []byte {
	found := &f.found[n.index]
	if c.peek() != '{' || !n.hasChildren {
		found.value = c.value()
		return found.value
	}
	start := c.at
	c.enterObject()
	for quoted := c.nextName(); quoted != nil; quoted = c.nextName() {
		value := f.readMember(c, n, quoted[1:len(quoted)-1])
		found.members++
		if found.members <= MaxSplit && len(quoted) <= maxSplitName {
			found.split = append(found.split, rawMember{quotedName: quoted, value: value})
		}
	}
	found.value = c.since(start)
	return found.value
}

func (f Fields) readMember(c *cursor, parent *node, name []byte) []byte {
	if len(name) == 0 {
		return c.value()
	}
	first, _ := nextRune(name)
	for _, child := range parent.byInitial[initial(first)] {
		matches, exactly := spells(name, child.name)
		found := &f.found[child.index]
		switch {
		case !matches:
			continue
		case !exactly:
			found.otherCase = true
		case found.value != nil:
			found.repeated = true
		default:
			return f.read(c, child)
		}
	}
	return c.value()
}

// lower returns the small ASCII letter that r folds to, or else r.
func lower(r rune) rune {
	switch {
	case 'A' <= r && r <= 'Z':
		return r - 'A' + 'a'
	case r == '\u017f': // the long s
		return 's'
	case r == '\u212a': // the Kelvin sign
		return 'k'
	}
	return r
}

const initials = 32

// initial sorts names by their first letter, so that most need no comparison at all.
func initial(r rune) int { return int(lower(r)) % initials }

// spells reports whether the text of a JSON string is name in any letter case, and
// whether it is so exactly.
func spells(text []byte, name string) (matches, exactly bool) {
	exactly = true
	for _, want := range name {
		if len(text) == 0 {
			return false, false
		}
		r, size := nextRune(text)
		if lower(r) != lower(want) {
			return false, false
		}
		exactly = exactly && r == want
		text = text[size:]
	}
	return len(text) == 0, exactly
}

// nextRune decodes the start of a JSON string's text. Only an escape of the form
// \uXXXX can stand for a character of a wanted name.
func nextRune(text []byte) (r rune, size int) {
	if text[0] != '\\' {
		return utf8.DecodeRune(text)
	}
	if text[1] != 'u' {
		return utf8.RuneError, len(`\n`)
	}
	var code [2]byte
	_, _ = hex.Decode(code[:], text[2:6]) // json.Valid has checked the digits
	return rune(code[0])<<8 | rune(code[1]), len(`\u0000`)
}

// Only returns the value at a selected path, or nil if it is absent or null. It
// fails if a name on the path appears twice or in another letter case.
func (f Fields) Only(path string) (json.RawMessage, error) {
	for n := f.byPath[path]; n != nil; n = n.parent {
		if f.found[n.index].otherCase {
			return nil, errOtherCase(n.name)
		}
		if f.found[n.index].repeated {
			return nil, errRepeated(n.name)
		}
	}
	return f.Get(path), nil
}

// Get returns the value at a selected path, or nil if it is absent, null or repeated.
func (f Fields) Get(path string) json.RawMessage {
	n := f.byPath[path]
	if n == nil || f.found[n.index].repeated || isNull(f.found[n.index].value) {
		return nil
	}
	return f.found[n.index].value
}

// Text returns the string that Get finds, or "".
func (f Fields) Text(path string) string {
	s, _ := String(f.Get(path))
	return s
}

// CanSplit reports whether the value at a path that the Selection looked into has few
// enough members, with short enough names. The path of the whole text is "".
func (f Fields) CanSplit(path string) bool {
	n := f.byPath[path]
	return n != nil && f.found[n.index].members == len(f.found[n.index].split)
}

// Split returns all the members of such an object, or nil if CanSplit is false.
func (f Fields) Split(path string) Object {
	if !f.CanSplit(path) {
		return nil
	}
	var object Object
	for _, m := range f.found[f.byPath[path].index].split {
		name, _ := String(m.quotedName)
		object = append(object, Member{Name: name, Value: m.value})
	}
	return object
}
