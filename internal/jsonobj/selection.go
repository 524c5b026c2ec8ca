package jsonobj

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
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
	children [][]*node // by their initial, or nil if there are none
}

// Select returns the Selection of some paths such as "params.name", and of every
// member on the way to them. A name may have up to 40 ASCII letters, "-" and "_".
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
	if parent.children == nil {
		parent.children = make([][]*node, initials)
	}
	at := initial([]byte(n.name))
	parent.children[at] = append(parent.children[at], n)
	s.byPath[path] = n
	return n
}

const initials = 32

// initial sorts names by their first letter in either case, so that most need no comparison.
func initial(name []byte) int {
	first, _ := utf8.DecodeRune(name)
	return int(unicode.ToLower(unicode.ToUpper(first))) % initials // the long s and the Kelvin sign need both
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
	if jsontext.Value(data).Kind() != '{' {
		return Fields{}, ErrNotObject
	}
	p := picker{reader: newReader(data, false), found: make([]field, len(s.byPath))}
	p.read(&s.top)
	if !p.isWhole() {
		return Fields{}, ErrNotObject
	}
	return Fields{byPath: s.byPath, found: p.found}, nil
}

// A picker is a reader that notes the wanted members as it passes them.
type picker struct {
	*reader
	found   []field
	decoded []byte // the last name that had escapes
}

// read steps over the value of the member n, notes what is wanted inside it, and returns it.
func (p *picker) read(n *node) []byte {
	found := &p.found[n.index]
	if n.children == nil || !p.enter('{') {
		found.value = p.value()
		return found.value
	}
	start := p.offset() - len("{")
	for p.more() {
		quoted := p.name()
		value := p.readMember(n, p.decodeName(quoted))
		found.members++
		if found.members <= MaxSplit && len(quoted) <= maxSplitName {
			found.split = append(found.split, rawMember{quotedName: quoted, value: value})
		}
	}
	found.value = p.since(start)
	return found.value
}

func (p *picker) readMember(parent *node, name []byte) []byte {
	for _, child := range parent.children[initial(name)] {
		found := &p.found[child.index]
		switch {
		case !bytes.EqualFold(name, []byte(child.name)):
		case string(name) != child.name:
			found.otherCase = true
		case found.value != nil:
			found.repeated = true
		default:
			return p.read(child)
		}
	}
	return p.value()
}

// decodeName allocates nothing, and returns nil for a name that no Selection can want.
func (p *picker) decodeName(quoted []byte) []byte {
	if len(quoted) < len(`""`) || len(quoted) > maxSplitName {
		return nil
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	// jsontext would allocate an error for bad Unicode.
	mayHaveSurrogate := bytes.Contains(quoted, []byte(`\ud`)) || bytes.Contains(quoted, []byte(`\uD`))
	if mayHaveSurrogate || !utf8.Valid(quoted) {
		return nil
	}
	p.decoded, _ = jsontext.AppendUnquote(p.decoded[:0], quoted)
	return p.decoded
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
