package ap2

import (
	"bytes"

	"github.com/ucpsig/ucpsig/signature"
)

// An eventFilter passes a stream of server-sent events on as it arrives. It holds
// back only an event's data, until the event is whole and edit has seen it.
//
// It writes each line afresh and drops those that the standard says to ignore, so
// that no client's parser can find data in the stream that edit did not see.
type eventFilter struct {
	limit int64 // of one event
	// edit returns the data to send instead, or nil to keep it.
	edit func(data []byte) ([]byte, *signature.Error)

	line, data       []byte
	started, afterCR bool
}

// feed returns what can be passed on once p has arrived.
func (e *eventFilter) feed(p []byte) (out []byte, failure *signature.Error) {
	for _, c := range p {
		skip := e.afterCR && c == '\n'
		switch e.afterCR = c == '\r'; {
		case skip:
		case c == '\r' || c == '\n':
			out, failure = e.endLine(out)
		case int64(len(e.line)+len(e.data)) >= e.limit:
			failure = refuse(signature.CodeBodyTooLarge, "an event is larger than %d bytes", e.limit)
		default:
			e.line = append(e.line, c)
		}
		if failure != nil {
			break
		}
	}
	return out, failure
}

// end completes a last event that lacks its blank line, which some clients accept.
func (e *eventFilter) end() ([]byte, *signature.Error) {
	e.afterCR = false
	switch {
	case len(e.line) > 0:
		return e.feed([]byte("\n\n"))
	case len(e.data) > 0:
		return e.feed([]byte("\n"))
	}
	return nil, nil
}

func (e *eventFilter) endLine(out []byte) ([]byte, *signature.Error) {
	line := e.line
	if !e.started {
		line = trimBOM(line)
	}
	e.line, e.started = e.line[:0], true
	if len(line) == 0 {
		return e.endEvent(out)
	}
	switch name, value, _ := bytes.Cut(line, []byte(":")); string(name) {
	case "data":
		e.data = append(append(e.data, bytes.TrimPrefix(value, []byte(" "))...), '\n')
	case "", "event", "id", "retry": // the first is a comment, as sent to keep a stream open
		out = append(append(out, line...), '\n')
	}
	return out, nil
}

func (e *eventFilter) endEvent(out []byte) ([]byte, *signature.Error) {
	data := e.data
	e.data = nil
	replaced, failure := e.edit(data)
	if failure != nil {
		return out, failure
	}
	if replaced != nil {
		data = bytes.ReplaceAll(replaced, []byte("\r"), nil) // in JSON it can only be spacing
	}
	for line := range bytes.Lines(data) {
		out = append(append(append(out, "data: "...), bytes.TrimSuffix(line, []byte("\n"))...), '\n')
	}
	return append(out, '\n'), nil
}
