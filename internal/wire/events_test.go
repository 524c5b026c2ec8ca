package wire

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A plainEvent is an Event that can be compared.
type plainEvent struct {
	data, id, fields      string
	isComment, unfinished bool
}

// scanInPieces feeds a stream in pieces of the given sizes, and then the rest. Beside the
// events it returns them as they are written afresh.
func scanInPieces(stream string, sizes []byte, limit int64) (plain []plainEvent, afresh string, err error) {
	s := scanner{limit: limit}
	var events []Event
	for i := 0; i <= len(sizes) && err == nil; i++ {
		n := len(stream)
		if i < len(sizes) {
			n = min(n, int(sizes[i]))
		}
		var more []Event
		more, err = s.feed([]byte(stream[:n]))
		events = append(events, more...)
		stream = stream[n:]
	}
	if err == nil {
		events = append(events, s.end()...)
	}
	var out []byte
	for _, e := range events {
		plain = append(plain, plainEvent{
			data: string(e.Data), id: e.id, fields: string(e.fields), isComment: e.isComment, unfinished: e.unfinished,
		})
		out = append(out, e.Bytes()...)
	}
	return plain, string(out), err
}

var lineBreak = regexp.MustCompile("\r\n|\n|\r")

// standardData returns the data buffer of each event that HTML's "Interpreting an event stream" dispatches.
func standardData(stream string) (dispatched []string) {
	lines := lineBreak.Split(strings.TrimPrefix(stream, "\ufeff"), -1)
	var buffer string
	for _, line := range lines[:len(lines)-1] { // the last has no line break
		name, value, _ := strings.Cut(line, ":")
		if name == "data" {
			buffer += strings.TrimPrefix(value, " ") + "\n"
		}
		if line == "" && buffer != "" {
			dispatched = append(dispatched, buffer)
			buffer = ""
		}
	}
	return dispatched
}

func finishedData(events []plainEvent) (data []string) {
	for _, e := range events {
		if e.data != "" && !e.unfinished {
			data = append(data, e.data)
		}
	}
	return data
}

func FuzzScanner(f *testing.F) {
	for _, stream := range []string{
		"\ufeffdata: a\r\ndata:b\r\n\r\n: ping\rid: 1\revent: x\rdata\r\r",
		"\n\ufeffdata: a\n data: b\nDATA: c\nretry: 5\n\ndata:  d",
		"data: a\n: in between\ndata: b\n\n\n: bye",
		"data: " + strings.Repeat("x", 505) + "\r\n\r\n",
	} {
		f.Add(stream, []byte{1, 1, 0, 9, 1}, uint16(20))
	}
	f.Fuzz(func(t *testing.T, stream string, sizes []byte, limit uint16) {
		whole, afresh, _ := scanInPieces(stream, nil, httpx.Unlimited)
		if want := standardData(stream); !slices.Equal(finishedData(whole), want) {
			t.Fatalf("events = %+v; the standard has %q", whole, want)
		}
		if split, _, _ := scanInPieces(stream, sizes, httpx.Unlimited); !slices.Equal(split, whole) {
			t.Fatalf("in pieces = %+v; want %+v", split, whole)
		}

		limited, _, wholeErr := scanInPieces(stream, nil, int64(limit))
		split, _, splitErr := scanInPieces(stream, sizes, int64(limit))
		if !slices.Equal(split, limited) || errors.Is(splitErr, httpx.ErrTooLarge) != (wholeErr != nil) {
			t.Fatalf("in pieces under a limit = %+v, %v; want %+v, %v", split, splitErr, limited, wholeErr)
		}

		for i := range whole {
			whole[i].unfinished = false // it is written with its blank line
		}
		if again, _, _ := scanInPieces(afresh, nil, httpx.Unlimited); !slices.Equal(again, whole) {
			t.Fatalf("%q, written afresh = %+v; want %+v", afresh, again, whole)
		}
		if found := standardData(afresh); !slices.Equal(found, finishedData(whole)) {
			t.Fatalf("in %q a client finds %q; want %+v", afresh, found, whole)
		}
	})
}
