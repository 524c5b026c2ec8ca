package canonical

// jsontext reads the text, and spells each string and number. The order of members is
// made by us, because the limits and the check of numbers need a walk over every value
// anyway, and jsontext's own Canonicalize would add two more. A fuzz test holds the
// result equal to Canonicalize's.
//
// Each value is appended to the output as it is read. When an object ends, its members
// are moved into order, which also brings a repeated name next to its twin. So a byte
// is moved at most once for each level around it.

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

type rewriter struct {
	data    []byte
	decoder *jsontext.Decoder
	token   span // the last one read, in data

	out     []byte
	values  int
	written jsonobj.Object

	members []member // of the objects that are open, the innermost last
	names   []byte   // theirs, decoded
	scratch []byte
}

type span struct{ start, end int }

func rewrite(data []byte) (Text, error) {
	r := rewriter{
		data:    data,
		decoder: jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true)),
		out:     make([]byte, 0, len(data)),
		values:  1,
	}
	if err := r.advance(); err != nil {
		return Text{}, err
	}
	if err := r.value(1); err != nil {
		return Text{}, err
	}
	if err := r.advance(); !errors.Is(err, io.EOF) {
		return Text{}, errSyntax
	}
	return Text{Bytes: r.out, Values: r.values, Written: r.written, members: r.members, names: r.names}, nil
}

// advance reads a token. The decoder tells only where it ends.
func (r *rewriter) advance() error {
	if _, err := r.decoder.ReadToken(); err != nil {
		return err
	}
	start := r.token.end
	for isSeparator(r.data[start]) {
		start++
	}
	r.token = span{start: start, end: int(r.decoder.InputOffset())}
	return nil
}

func isSeparator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

func (r *rewriter) raw() []byte { return r.data[r.token.start:r.token.end] }

// value writes the value that starts with the last token.
func (r *rewriter) value(depth int) error {
	raw := r.raw()
	switch raw[0] {
	case '{':
		return r.object(depth)
	case '[':
		return r.array(depth)
	case '"':
		r.text(raw)
	case 't', 'f', 'n':
		r.out = append(r.out, raw...)
	default:
		return r.number(raw)
	}
	return nil
}

// open writes the bracket that starts an object or an array.
func (r *rewriter) open(bracket byte, depth int) error {
	r.values++
	if depth > MaxDepth || r.values > MaxValues {
		return errTooComplex
	}
	r.out = append(r.out, bracket)
	return nil
}

// more advances within the object or array whose content is written from start on.
// It writes the closing bracket, or else the comma that the next entry needs.
func (r *rewriter) more(start int) (bool, error) {
	if err := r.advance(); err != nil {
		return false, err
	}
	if c := r.data[r.token.start]; c == '}' || c == ']' {
		r.out = append(r.out, c)
		return false, nil
	}
	if len(r.out) > start {
		r.out = append(r.out, ',')
		r.values++
	}
	if r.values > MaxValues {
		return false, errTooComplex
	}
	return true, nil
}

func (r *rewriter) array(depth int) error {
	if err := r.open('[', depth); err != nil {
		return err
	}
	start := len(r.out)
	for {
		more, err := r.more(start)
		if !more {
			return err
		}
		if err := r.value(depth + 1); err != nil {
			return err
		}
	}
}

func (r *rewriter) object(depth int) error {
	if err := r.open('{', depth); err != nil {
		return err
	}
	start := len(r.out)
	firstMember := len(r.members)
	firstName := len(r.names)
	for {
		more, err := r.more(start)
		if err != nil {
			return err
		}
		if !more {
			break
		}
		if err := r.member(depth); err != nil {
			return err
		}
	}
	if err := r.order(r.members[firstMember:], start); err != nil {
		return err
	}
	if depth > 1 { // the outermost object's are part of the result
		r.members = r.members[:firstMember]
		r.names = r.names[:firstName]
	}
	return nil
}

// member writes the member whose name is the last token.
func (r *rewriter) member(depth int) error {
	var m member
	m.start = len(r.out)
	m.name.start = len(r.names)
	name := r.text(r.raw())
	r.names = append(withRoom(r.names, len(name)), name...)
	m.name.end = len(r.names)
	m.prefix = prefixOf(name)
	r.out = append(r.out, ':')

	if err := r.advance(); err != nil {
		return err
	}
	writtenStart := r.token.start
	valueStart := len(r.out)
	if err := r.value(depth + 1); err != nil {
		return err
	}
	m.end = len(r.out)
	m.valueSize = m.end - valueStart

	r.members = append(withRoom(r.members, 1), m)
	if depth == 1 {
		value := r.data[writtenStart:r.token.end:r.token.end]
		written := jsonobj.Member{Name: string(m.nameIn(r.names)), Value: value}
		r.written = append(withRoom(r.written, 1), written)
	}
	return nil
}

// withRoom doubles a list that has no room for n more. append grows a long one by a
// quarter at a time, which would allocate a wide object five times over.
func withRoom[E byte | member | jsonobj.Member](list []E, n int) []E {
	if cap(list)-len(list) >= n {
		return list
	}
	return slices.Grow(list, max(n, len(list), 8))
}

// text writes a string, and returns it decoded. That lasts until scratch is next used.
func (r *rewriter) text(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		r.out = append(r.out, quoted...)
		return quoted[1 : len(quoted)-1]
	}
	// Neither can fail, as the decoder has checked the string.
	r.scratch, _ = jsontext.AppendUnquote(r.scratch[:0], quoted)
	r.out, _ = jsontext.AppendQuote(r.out, r.scratch)
	return r.scratch
}
