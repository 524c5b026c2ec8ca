// Package mcpauth lets middleware of your own refuse an MCP call in the form that UCP asks
// for. Everything else about MCP is done by ucpsig.Merchant.MCP and ucpsig.Business.Client.
package mcpauth

import (
	"net/http"

	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// Reject is a [signature.RejectFunc] that answers with err's status and a JSON-RPC
// error, which has the request's id and UCP's error body as its data.
func Reject(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	wire.MCP.Skim(r, wire.Site{}).Refuse(w, err)
}
