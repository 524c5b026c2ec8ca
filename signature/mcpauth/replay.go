package mcpauth

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// replay puts the retry's id on a stored result.
func (c call) replay(resp *idempotency.Response) error {
	resp.Header.Del("Mcp-Session-Id") // the retry may be in another session
	id := c.id
	if id == nil {
		return nil
	}
	if resp.Header.Get("Content-Encoding") != "" {
		return errors.New("the stored result is compressed; compress outside the mcpauth middleware")
	}
	resp.Header.Del("Content-Length")
	if !httpx.IsEventStream(resp.Header) {
		if result := withID(resp.Body, id); result != nil {
			resp.Body = result
		}
		return nil
	}
	// Progress, requests to the client and event IDs belonged to the first
	// exchange, so only the result is sent again.
	var data []byte
	for line := range bytes.Lines(resp.Body) {
		line = bytes.TrimRight(line, "\r\n")
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(append(data, rest...), ' ')
		}
		if len(line) > 0 {
			continue
		}
		if result := withID(data, id); result != nil {
			resp.Body = fmt.Appendf(nil, "event: message\ndata: %s\n\n", result)
			return nil
		}
		data = data[:0]
	}
	return errors.New("the stored event stream ended before its result")
}

// withID returns message under id, or nil if it is no JSON-RPC response.
func withID(message []byte, id json.RawMessage) []byte {
	object, _ := jsonobj.Parse(message)
	if object.At("id") == nil || object.At("method") != nil {
		return nil
	}
	return object.With("id", id).Bytes()
}
