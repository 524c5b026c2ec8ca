package mcpauth

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// maxIDSearch bounds what is read of a refused request to find its id.
const maxIDSearch = 64 << 10

type errorBody struct {
	JSONRPC string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Error   struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
		Data    struct {
			*signature.Error
			RetryAfter int64 `json:"retry_after,omitempty"`
		} `json:"data"`
	} `json:"error"`
}

// Reject is a [signature.RejectFunc] that answers with err's status and a JSON-RPC
// error, which has the request's id and UCP's error body as its data.
func Reject(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	if err.Code == CodeSessionNotFound { // the SDK opens a new session only if its 404 is no JSON-RPC error
		err.ServeHTTP(w, r)
		return
	}
	answer := errorBody{JSONRPC: "2.0", ID: requestID(r)}
	answer.Error.Code, answer.Error.Message = rpcCode(err.Code), err.Message
	answer.Error.Data.Error, answer.Error.Data.RetryAfter = err, httpx.Seconds(err.RetryAfter)
	data, _ := json.Marshal(answer) // the id was valid JSON, and the rest always encodes
	httpx.WriteJSON(w, cmp.Or(err.Status, signature.NewError(err.Code, "", nil).Status), err.RetryAfter, data)
}

func rpcCode(code signature.Code) int {
	switch code {
	case signature.CodeInvalidProfileURL, signature.CodeProfileUnreachable, signature.CodeProfileMalformed, signature.CodeVersionUnsupported:
		return -32001
	case signature.CodeDigestMismatch, signature.CodeAlgorithmUnsupported, signature.CodeInvalidRequest,
		signature.CodeBodyTooLarge, idempotency.CodeKeyMissing, idempotency.CodeKeyInvalid:
		return -32600
	default:
		return -32000
	}
}

// requestID returns the id if it is a string or a number, and otherwise nil.
func requestID(r *http.Request) json.RawMessage {
	if r.Body == nil {
		return nil
	}
	id := findID(httpx.Reread(r.Body, maxIDSearch))
	if len(id) > 0 && (id[0] == '"' || id[0] == '-' || id[0] >= '0' && id[0] <= '9') {
		return id
	}
	return nil
}

// findID stops at the id, so the rest of the body need not arrive or be valid.
func findID(body io.Reader) json.RawMessage {
	dec := json.NewDecoder(body)
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil
	}
	for {
		var value json.RawMessage
		name, err := dec.Token()
		if _, isName := name.(string); err != nil || !isName || dec.Decode(&value) != nil {
			return nil
		}
		if name == "id" {
			return value
		}
	}
}
