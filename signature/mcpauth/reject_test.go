package mcpauth_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
)

func TestRejectAnswersUnderTheCallsID(t *testing.T) {
	const failure = `"error":{"code":-32000,"message":"later","data":{"code":"unavailable","content":"later","retry_after":1}}`
	for body, id := range map[string]string{
		`{"method":"ping","id":"a"}`:   `"a"`,
		`{"id":9007199254740993,"cut"`: "9007199254740993",
		`{"id":{}}`:                    "null",
		`[{"id":1}]`:                   "null",
		``:                             "null",
	} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest("POST", "/mcp", strings.NewReader(body))
		mcpauth.Reject(w, r, signature.NewError(signature.CodeUnavailable, "later", nil))
		Equal(t, body, w.Body.String(), `{"jsonrpc":"2.0","id":`+id+`,`+failure+"}\n")
		Equal(t, "status", w.Code, 503)
		Equal(t, "Retry-After", w.Header().Get("Retry-After"), "1")
	}
}
