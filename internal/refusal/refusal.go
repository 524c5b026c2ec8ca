// Package refusal is what the middleware above package signature shares when it
// turns a request down.
package refusal

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/body"
	"github.com/ucpsig/ucpsig/signature"
)

// New returns an error whose code has no usual status.
func New(status int, code signature.Code, message string) *signature.Error {
	e := signature.NewError(code, message, nil)
	e.Status = status
	return e
}

// Rejecter returns reject, or the default, with logging if there is a logger.
func Rejecter(reject signature.RejectFunc, logger *slog.Logger) signature.RejectFunc {
	return func(w http.ResponseWriter, r *http.Request, err *signature.Error) {
		if logger != nil {
			logger.WarnContext(r.Context(), "ucpsig: request refused", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		if reject == nil {
			err.ServeHTTP(w, r)
			return
		}
		reject(w, r, err)
	}
}

// ReadBody returns the body of r and leaves it readable.
func ReadBody(r *http.Request, limit int64) ([]byte, *signature.Error) {
	data, err := body.Read(&r.Body, r.ContentLength, limit)
	switch {
	case err == nil:
		return data, nil
	case errors.Is(err, body.ErrTooLarge):
		return nil, signature.NewError(signature.CodeBodyTooLarge, body.Explain(err, limit), nil)
	default:
		return nil, signature.NewError(signature.CodeInvalidRequest, body.Explain(err, limit), err)
	}
}
