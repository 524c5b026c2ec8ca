package jsonobj

import (
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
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
	name     string
	index    int // in Fields.found
	parent   *node
	children []*node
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
	parent.children = append(parent.children, n)
	s.byPath[path] = n
	return n
}

// Fields are what a Selection found in one text. The zero value has no members.
type Fields struct {
	byPath map[string]*node
	found  []field
}

type field struct {
	value     json.RawMessage
	members   int
	repeated  bool
	otherCase bool
}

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

// read steps over the value of the member n, and notes what is wanted inside it.
func (f Fields) read(c *cursor, n *node) {
	found := &f.found[n.index]
	if c.peek() != '{' || len(n.children) == 0 {
		found.value = c.value()
		return
	}
	start := c.at
	c.enterObject()
	for quoted := c.nextName(); quoted != nil; quoted = c.nextName() {
		found.members++
		child, exact := n.child(quoted)
		switch {
		case child == nil:
			c.value()
		case !exact:
			f.found[child.index].otherCase = true
			c.value()
		case f.found[child.index].value != nil:
			f.found[child.index].repeated = true
			c.value()
		default:
			f.read(c, child)
		}
	}
	found.value = c.since(start)
}

// child returns the wanted member that has this name in any letter case.
func (n *node) child(quoted []byte) (_ *node, exact bool) {
	var room [32]byte // longer than any wanted name
	name, ok := asciiName(room[:0], quoted)
	if !ok {
		return nil, false
	}
	i := slices.IndexFunc(n.children, func(c *node) bool {
		return len(c.name) == len(name.text) && strings.EqualFold(c.name, string(name.text))
	})
	if i < 0 {
		return nil, false
	}
	return n.children[i], !name.folded && n.children[i].name == string(name.text)
}

type decodedName struct {
	text   []byte
	folded bool // a letter outside ASCII stands as the ASCII letter that it folds to
}

// asciiName decodes a quoted name into room. It reports false as soon as the name
// cannot be a wanted one.
func asciiName(room, quoted []byte) (decodedName, bool) {
	name := decodedName{text: room}
	for rest := quoted[1 : len(quoted)-1]; len(rest) > 0; {
		r, size := nextRune(rest)
		rest = rest[size:]
		if r >= utf8.RuneSelf {
			r = unicode.SimpleFold(r) // the long s and the Kelvin sign
			name.folded = true
		}
		if r >= utf8.RuneSelf || len(name.text) == cap(room) {
			return decodedName{}, false
		}
		name.text = append(name.text, byte(r)) //nolint:gosec // it is ASCII
	}
	return name, true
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

// Len returns the number of members in an object that the Selection looked into.
// The path of the whole text is "".
func (f Fields) Len(path string) int {
	n := f.byPath[path]
	if n == nil {
		return 0
	}
	return f.found[n.index].members
}
