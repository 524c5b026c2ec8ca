package jsonobj

import (
	"encoding/json"
	"errors"
	"slices"
)

// A Tree is a JSON value, with the objects and arrays in it that a reader wants to look into.
// Reading one takes a single pass, however deep those lie.
type Tree struct {
	Value  json.RawMessage
	Start  int    // of Value, in the text that was read
	Object Object // its members, if it is an object that was looked into

	// Children has a Tree for each wanted member of an object, or each object in an array.
	Children []Tree

	name string // of the member whose value it is
}

const maxTreeDepth = 8

var errInvalid = errors.New("not one JSON value")

// ParseTree looks into the value in data, and into the members that have a wanted name.
func ParseTree(data []byte, wanted []string) (Tree, error) {
	r := newReader(data, false)
	tree := r.tree(wanted, maxTreeDepth)
	if !r.isWhole() {
		return Tree{}, errInvalid
	}
	return tree, nil
}

func (r *reader) tree(wanted []string, depth int) Tree {
	var t Tree
	switch {
	case depth > 0 && r.enter('{'):
		t.Start = r.offset() - len("{")
		for r.more() {
			name, _ := String(r.name())
			if !slices.Contains(wanted, name) {
				t.Object = append(t.Object, Member{Name: name, Value: r.value()})
				continue
			}
			child := r.tree(wanted, depth-1)
			child.name = name
			t.Children = append(t.Children, child)
			t.Object = append(t.Object, Member{Name: name, Value: child.Value})
		}
	case depth > 0 && r.enter('['):
		t.Start = r.offset() - len("[")
		for r.more() {
			if child := r.tree(wanted, depth-1); child.Object != nil {
				t.Children = append(t.Children, child)
			}
		}
	default:
		size := len(r.value())
		t.Start = r.offset() - size
	}
	t.Value = r.since(t.Start)
	return t
}

// Only returns the Tree of a wanted member, under the rules of Object.Only. It is the zero
// Tree if the member is absent.
func (t Tree) Only(name string) (Tree, error) {
	value, err := t.Object.Only(name)
	at := slices.IndexFunc(t.Children, func(child Tree) bool { return child.name == name })
	if value == nil || at < 0 {
		return Tree{}, err
	}
	return t.Children[at], nil
}
