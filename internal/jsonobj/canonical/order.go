package canonical

import (
	"bytes"
	"cmp"
	"slices"
)

// A member says where a name, its colon and its value stand in the output. It holds no
// pointer, so that the garbage collector need not look through a wide object.
type member struct {
	span
	valueSize int
	name      span   // among the decoded names
	prefix    uint64 // of the name, which settles most comparisons
}

func (m member) nameIn(names []byte) []byte { return names[m.name.start:m.name.end] }

// order sorts the members of the object that has just ended. They begin at start.
func (r *rewriter) order(members []member, start int) error {
	slices.SortFunc(members, func(a, b member) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return compareNames(a.nameIn(r.names), b.nameIn(r.names))
	})
	isOutOfOrder := false
	for i := 1; i < len(members); i++ {
		name := members[i].nameIn(r.names)
		if bytes.Equal(name, members[i-1].nameIn(r.names)) {
			pointer := r.decoder.StackPointer().AppendToken(string(name))
			return &LossError{Pointer: string(pointer), reason: lostMember}
		}
		isOutOfOrder = isOutOfOrder || members[i].start < members[i-1].start
	}
	if !isOutOfOrder {
		return nil
	}

	r.scratch = append(r.scratch[:0], r.out[start:]...)
	r.out = r.out[:start]
	for i := range members {
		m := &members[i]
		text := r.scratch[m.start-start : m.end-start]
		m.span = span{start: len(r.out), end: len(r.out) + len(text)}
		r.out = append(r.out, text...)
		r.out = append(r.out, ',')
	}
	r.out[len(r.out)-1] = '}'
	return nil
}

// rank maps the bytes of UTF-8 so that they sort as RFC 8785 asks, by UTF-16 code units.
// The two orders differ only in U+E000 to U+FFFF, which come last in UTF-16. Those start
// with 0xEE or 0xEF, and UTF-8 leaves 0xFE and 0xFF free.
func rank(b byte) byte {
	if b == 0xEE || b == 0xEF {
		return b + 0x10
	}
	return b
}

// prefixOf packs the ranks of a name's first eight bytes.
func prefixOf(name []byte) uint64 {
	var prefix uint64
	name = name[:min(len(name), 8)]
	for _, b := range name {
		prefix = prefix<<8 | uint64(rank(b))
	}
	return prefix << (8 * (8 - len(name)))
}

func compareNames(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return cmp.Compare(rank(a[i]), rank(b[i]))
		}
	}
	return cmp.Compare(len(a), len(b))
}
