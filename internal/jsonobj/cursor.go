package jsonobj

import "bytes"

// A cursor steps through text that json.Valid has accepted. It only finds where
// names and values end, and so it neither checks nor copies anything. On other
// text its results mean nothing, but it still stays within the text and stops.
// Fuzz tests hold it equal to encoding/json.
type cursor struct {
	data []byte
	at   int
}

// peek returns the first byte of the next token, or 0 at the end of the text.
func (c *cursor) peek() byte {
	for ; c.at < len(c.data); c.at++ {
		switch b := c.data[c.at]; b {
		case ' ', '\t', '\r', '\n', ',', ':':
		default:
			return b
		}
	}
	return 0
}

// enterObject steps into the next value if that is an object.
func (c *cursor) enterObject() bool {
	if c.peek() != '{' {
		return false
	}
	c.at++
	return true
}

// nextName returns the next member's name with its quotes. After the last member
// it steps out of the object and returns nil.
func (c *cursor) nextName() []byte {
	if c.peek() != '"' {
		c.at = min(c.at+1, len(c.data))
		return nil
	}
	start := c.at
	c.at = stringEnd(c.data, start)
	return c.since(start)
}

// value steps over the next value and returns it.
func (c *cursor) value() []byte {
	first := c.peek()
	start := c.at
	switch first {
	case '"':
		c.at = stringEnd(c.data, start)
	case '{', '[':
		c.at = containerEnd(c.data, start)
	default:
		c.at = literalEnd(c.data, start)
	}
	return c.since(start)
}

func (c *cursor) since(start int) []byte { return c.data[start:c.at:c.at] }

func stringEnd(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}

func containerEnd(data []byte, start int) int {
	depth := 0
	for i := start; i < len(data); i++ {
		switch data[i] {
		case '"':
			i = stringEnd(data, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
	return len(data)
}

func literalEnd(data []byte, start int) int {
	for i := start; i < len(data); i++ {
		switch data[i] {
		case ' ', '\t', '\r', '\n', ',', '}', ']':
			return i
		}
	}
	return len(data)
}

func isNull(value []byte) bool { return bytes.Equal(value, []byte("null")) }
