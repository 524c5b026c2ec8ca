package httpx

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
)

// BeforeHeader returns w with a call of f just before its header is first sent.
func BeforeHeader(w http.ResponseWriter, f func()) http.ResponseWriter {
	f = sync.OnceFunc(f)
	return gate(w, func() bool {
		f()
		return true
	})
}

// ServeUntilReturn runs next, and reports whether it answered. Whatever is written to
// its ResponseWriter after it has returned is dropped.
func ServeUntilReturn(next http.Handler, w http.ResponseWriter, r *http.Request) (answered bool) {
	var wrote, returned atomic.Bool
	next.ServeHTTP(gate(w, func() bool {
		wrote.Store(true)
		return !returned.Load()
	}), r)
	returned.Store(true)
	return wrote.Load()
}

// gate returns w with a call of allow before everything that sends a final response or
// a part of one. If allow reports false, that is not sent.
func gate(w http.ResponseWriter, allow func() bool) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				if isInterim(status) || allow() {
					next(status)
				}
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) {
				if !allow() {
					return 0, io.ErrClosedPipe
				}
				return next(p)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				if !allow() {
					return 0, io.ErrClosedPipe
				}
				return next(src)
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				if allow() {
					next()
				}
			}
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				if !allow() {
					return nil, nil, io.ErrClosedPipe
				}
				return next()
			}
		},
	})
}
