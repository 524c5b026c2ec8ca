package mcpauth

import (
	"net/http"

	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// CodeSessionNotFound is our code for the 404 that Config.BindSessions gives for a
// session that is unknown or is another caller's. The two look alike.
const CodeSessionNotFound signature.Code = "session_not_found"

// Reject is a [signature.RejectFunc] that answers with err's status and a JSON-RPC
// error, which has the request's id and UCP's error body as its data.
func Reject(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	wire.MCP.Refuse(w, r, err)
}

func refusalOf(fault *wire.Fault) *signature.Error {
	return signature.NewError(signature.Code(fault.Code), fault.Message, fault.Err)
}
