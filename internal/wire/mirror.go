package wire

// Since MCP 2026-07-28, a tool's schema can mark an argument with x-mcp-header, and a call must
// then repeat that argument in a header. The user's MCP client does so for the call as it wrote
// it. But we add to its meta, and make calls of our own, so we have to know the marks too.

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const (
	paramHeader  = "Mcp-Param-"
	headerName   = "Mcp-Name"
	headerMethod = "Mcp-Method"

	maxMarkedTools = 256
	maxMarkDepth   = 8
)

// A mark says which header repeats an argument.
type mark struct {
	path   []string
	header string
}

// Marks are those of one server's tools. The zero value knows none.
type Marks struct {
	mu     sync.Mutex
	byTool map[string][]mark
}

// Learn notes the marks in a response to tools/list, and returns its cursor to the next page.
func (m *Marks) Learn(message []byte) (nextCursor string) {
	response, _ := jsonobj.Parse(message)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byTool == nil {
		m.byTool = map[string][]mark{}
	}
	for _, raw := range toolsIn(response) {
		tool, _ := jsonobj.Split(raw)
		delete(m.byTool, tool.Text("name"))
		if marks := marksIn(tool.At("inputSchema"), nil); marks != nil && len(m.byTool) < maxMarkedTools {
			m.byTool[tool.Text("name")] = marks
		}
	}
	nextCursor, _ = jsonobj.String(response.At("result", "nextCursor"))
	return nextCursor
}

func marksIn(schemaJSON []byte, path []string) (marks []mark) {
	schema, _ := jsonobj.Split(schemaJSON)
	if name := schema.Text("x-mcp-header"); len(path) > 0 && httpguts.ValidHeaderFieldName(name) {
		marks = append(marks, mark{path: path, header: paramHeader + name})
	}
	if len(path) == maxMarkDepth {
		return marks
	}
	properties, _ := jsonobj.Split(schema.At("properties"))
	for _, property := range properties {
		marks = append(marks, marksIn(property.Value, append(slices.Clip(path), property.Name))...)
	}
	return marks
}

// Mirror sets the headers that repeat the arguments of c, if its protocol has such headers.
func (m *Marks) Mirror(c *Call, h http.Header) {
	if h.Get(headerName) == "" {
		return
	}
	m.mu.Lock()
	marks := m.byTool[c.Tool]
	m.mu.Unlock()
	if marks == nil {
		return
	}
	arguments, _ := jsonobj.Split(c.fields.Get("params.arguments"))
	for _, marked := range marks {
		h.Del(marked.header)
		if value := arguments.At(marked.path...); value != nil && string(value) != "null" {
			h.Set(marked.header, headerValue(value))
		}
	}
}

// headerValue writes a string, an integer or a boolean. Text that a header would change goes in base64.
func headerValue(value []byte) string {
	const prefix = "=?base64?"
	text, isText := jsonobj.String(value)
	if !isText {
		text = string(value)
	}
	isUnsafe := func(r rune) bool { return r < ' ' || r > '~' }
	if text == strings.TrimSpace(text) && !strings.ContainsFunc(text, isUnsafe) && !strings.HasPrefix(text, prefix) {
		return text
	}
	return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + "?="
}

// ListOfTools returns a new request, and its body, that asks for one page of the tools of the
// server to which r sends c.
func (c *Call) ListOfTools(r *http.Request, cursor string) (*http.Request, []byte) {
	const method = "tools/list"
	list := r.Clone(r.Context())
	list.Header.Del(headerName)
	list.Header.Set(httpx.HeaderKey, uuid.NewString())
	list.Header.Set(headerMethod, method)
	var params jsonobj.Object
	if cursor != "" {
		params = params.With("cursor", jsonobj.Quote(cursor))
	}
	return list, c.sibling(list, method, params)
}
