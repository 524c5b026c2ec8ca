package capture

// Nearly all of a large file is a body, and a regular expression takes about a hundred times as
// long to pass over it as a hash does. So a pattern that may match anywhere in a file is never
// given the file. It is tried only on the lines in which a plain search has found some text that
// every match holds. A pattern that starts with ^ or with plain text is fast by itself.

import (
	"bytes"
	"iter"
	"regexp"
)

// linesWith yields the start and the end of each line that holds mark. The end is after the newline.
func linesWith(data []byte, mark string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		end := 0
		for {
			at := bytes.Index(data[end:], []byte(mark))
			if at < 0 {
				return
			}
			start := end + bytes.LastIndexByte(data[end:end+at], '\n') + 1
			_, after, _ := bytes.Cut(data[end+at:], []byte("\n"))
			end = len(data) - len(after)
			if !yield(start, end) {
				return
			}
		}
	}
}

// A linePattern is a pattern whose matches each lie within one line, and hold mark.
type linePattern struct {
	mark    string
	pattern *regexp.Regexp
}

// A span is where a match lies.
type span struct{ start, end int }

// findAll returns the first matches, up to limit.
func (p linePattern) findAll(data []byte, limit int) []span {
	var found []span
	for start, end := range linesWith(data, p.mark) {
		for _, at := range p.pattern.FindAllIndex(data[start:end], limit-len(found)) {
			found = append(found, span{start: start + at[0], end: start + at[1]})
		}
		if len(found) == limit {
			break
		}
	}
	return found
}

func (p linePattern) occursIn(data []byte) bool { return len(p.findAll(data, 1)) > 0 }

// without returns data less the matches of a pattern. Each must lie within one line, and have one
// of the marks near its start, so that a body on the same line is passed over.
func without(data []byte, pattern *regexp.Regexp, marks ...string) []byte {
	const near = 512
	for _, mark := range marks {
		var kept []byte
		done := 0
		for start, end := range linesWith(data, mark) {
			start += max(bytes.Index(data[start:end], []byte(mark))-near, 0)
			kept = append(kept, data[done:start]...)
			kept = append(kept, pattern.ReplaceAll(data[start:end], nil)...)
			done = end
		}
		if done > 0 {
			data = append(kept, data[done:]...)
		}
	}
	return data
}
