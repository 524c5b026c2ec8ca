package canonical

// jsontext reads the text, and spells each string and number. The order of members is
// made here, because the limits and the check of numbers need a walk over every value
// anyway, and jsontext's own Canonicalize would add two more. A fuzz test holds the
// result equal to Canonicalize's.
//
// Each value is appended to the output as it is read. When an object ends, its members
// are moved into order, which also brings a repeated name next to its twin. So a byte
// is moved at most once for each level around it.

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A member says where a name, its colon and its value stand in the output.
type member struct {
	name       []byte // decoded
	start, end int
	valueSize  int
}

type rewriter struct {
	data    []byte
	decoder *jsontext.Decoder
	out     []byte
	values  int
	written jsonobj.Object
	members []member // of the outermost object, and then of those still open inside it
	scratch []byte
}

func rewrite(data []byte) (Text, error) {
	r := rewriter{
		data:    data,
		decoder: jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true)),
		out:     make([]byte, 0, len(data)),
		values:  1,
	}
	if err := r.value(1); err != nil {
		return Text{}, err
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return Text{}, errSyntax
	}
	return Text{Bytes: r.out, Values: r.values, Written: r.written, members: r.members}, nil
}

func (r *rewriter) value(depth int) error {
	kind := r.decoder.PeekKind()
	switch kind {
	case '{':
		return r.object(depth)
	case '[':
		return r.array(depth)
	}
	raw, err := r.decoder.ReadValue()
	if err != nil {
		return err
	}
	switch kind {
	case '"':
		r.text(raw)
	case '0':
		return r.number(raw)
	default:
		r.out = append(r.out, raw...)
	}
	return nil
}

// open writes the bracket that starts an object or an array.
func (r *rewriter) open(bracket byte, depth int) error {
	r.values++
	if depth > MaxDepth || r.values > MaxValues {
		return errTooComplex
	}
	return r.bracket(bracket)
}

func (r *rewriter) bracket(bracket byte) error {
	r.out = append(r.out, bracket)
	_, err := r.decoder.ReadToken()
	return err
}

// separate writes a comma, unless nothing was written since start.
func (r *rewriter) separate(start int) error {
	if len(r.out) == start {
		return nil
	}
	r.values++
	if r.values > MaxValues {
		return errTooComplex
	}
	r.out = append(r.out, ',')
	return nil
}

func (r *rewriter) array(depth int) error {
	if err := r.open('[', depth); err != nil {
		return err
	}
	start := len(r.out)
	for r.decoder.PeekKind() != ']' {
		if err := r.separate(start); err != nil {
			return err
		}
		if err := r.value(depth + 1); err != nil {
			return err
		}
	}
	return r.bracket(']')
}

func (r *rewriter) object(depth int) error {
	if err := r.open('{', depth); err != nil {
		return err
	}
	start := len(r.out)
	first := len(r.members)
	for r.decoder.PeekKind() != '}' {
		if err := r.separate(start); err != nil {
			return err
		}
		if err := r.member(depth); err != nil {
			return err
		}
	}
	if err := r.bracket('}'); err != nil {
		return err
	}
	if err := r.order(r.members[first:], start); err != nil {
		return err
	}
	if depth > 1 {
		r.members = r.members[:first]
	}
	return nil
}

func (r *rewriter) member(depth int) error {
	quoted, err := r.decoder.ReadValue()
	if err != nil {
		return err
	}
	start := len(r.out)
	name := r.text(quoted)
	if len(name) < len(quoted)-len(`""`) { // it had escapes, so it is in the scratch buffer
		name = bytes.Clone(name)
	}
	r.out = append(r.out, ':')

	valueStart := len(r.out)
	afterName := r.decoder.InputOffset()
	if err := r.value(depth + 1); err != nil {
		return err
	}
	r.members = append(r.members, member{name: name, start: start, end: len(r.out), valueSize: len(r.out) - valueStart})
	if depth == 1 {
		end := r.decoder.InputOffset()
		value := bytes.TrimLeft(r.data[afterName:end:end], ": \t\r\n")
		r.written = append(r.written, jsonobj.Member{Name: string(name), Value: value})
	}
	return nil
}

// order sorts the members of the object that has just ended. They begin at start.
func (r *rewriter) order(members []member, start int) error {
	slices.SortFunc(members, compareNames)
	hasMoved := false
	for i := 1; i < len(members); i++ {
		if bytes.Equal(members[i-1].name, members[i].name) {
			pointer := r.decoder.StackPointer().AppendToken(string(members[i].name))
			return &LossError{Pointer: string(pointer), reason: lostMember}
		}
		hasMoved = hasMoved || members[i].start < members[i-1].start
	}
	if !hasMoved {
		return nil
	}
	r.scratch = append(r.scratch[:0], r.out[start:]...)
	r.out = r.out[:start]
	for i, m := range members {
		members[i].start = len(r.out)
		r.out = append(r.out, r.scratch[m.start-start:m.end-start]...)
		members[i].end = len(r.out)
		r.out = append(r.out, ',')
	}
	r.out[len(r.out)-1] = '}'
	return nil
}

// compareNames orders names by their UTF-16 code units. That is the order of their UTF-8
// bytes, except that U+E000 to U+FFFF, which start with 0xEE or 0xEF, come last.
func compareNames(a, b member) int {
	for i := range min(len(a.name), len(b.name)) {
		if a.name[i] != b.name[i] {
			return cmp.Compare(rank(a.name[i]), rank(b.name[i]))
		}
	}
	return cmp.Compare(len(a.name), len(b.name))
}

func rank(b byte) int {
	if b == 0xEE || b == 0xEF {
		return 0x100 + int(b)
	}
	return int(b)
}

// text writes a string, and returns it decoded. One with escapes is decoded into the
// scratch buffer.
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

func (r *rewriter) number(raw []byte) error {
	if isShortInteger(raw) {
		r.out = append(r.out, raw...)
		return nil
	}
	f, _ := strconv.ParseFloat(string(raw), 64) // one that is too large gives infinity
	if !survives(raw, math.Abs(f)) {
		return &LossError{Pointer: string(r.decoder.StackPointer()), reason: lostNumber}
	}
	if f == 0 {
		f = 0 // without a sign
	}
	r.out = jsontext.AppendFloat(r.out, f, 64)
	return nil
}

// isShortInteger reports a number that is only digits, and too few of them to reach 2^53.
func isShortInteger(number []byte) bool {
	return len(number) <= 15 && !slices.ContainsFunc(number, func(c byte) bool { return c < '0' || c > '9' })
}

// survives reports whether a number keeps its meaning as a double of this magnitude.
// A fraction is taken to be a double already. An integer is not, and RFC 8785
// writes every whole number below 1e21 as an integer.
func survives(number []byte, magnitude float64) bool {
	if magnitude == 0 {
		rest := bytes.TrimLeft(number, "-0.")
		wasRoundedToZero := len(rest) > 0 && '1' <= rest[0] && rest[0] <= '9'
		return !wasRoundedToZero
	}
	if magnitude < 1<<53 {
		return true
	}
	isWrittenAsInteger := !bytes.ContainsAny(number, ".eE")
	return magnitude >= 1e21 && !math.IsInf(magnitude, 0) && !isWrittenAsInteger
}
