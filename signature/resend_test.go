package signature_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// What befalls the second request on a connection.
const (
	dropped       = "the connection drops"
	cutShort      = "the connection drops within the answer"
	unwritable    = "the connection takes no bytes"
	goAway        = "GOAWAY"
	refusedStream = "REFUSED_STREAM"
	protocolError = "PROTOCOL_ERROR"
)

// A failingShop answers every request but the second, which it reads and then fails.
type failingShop struct {
	fault    string
	requests atomic.Int32
}

func (s *failingShop) serveHTTP1(conn net.Conn) {
	for in := bufio.NewReader(conn); ; {
		r, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		isSecond := s.requests.Add(1) == 2
		if isSecond && s.fault == cutShort {
			_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
		}
		if isSecond && s.fault != unwritable {
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
	}
}

func (s *failingShop) serveHTTP2(conn net.Conn) {
	_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	framer := http2.NewFramer(conn, conn)
	_ = framer.WriteSettings()
	var status bytes.Buffer
	_ = hpack.NewEncoder(&status).WriteField(hpack.HeaderField{Name: ":status", Value: "204"})
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		stream := frame.Header().StreamID
		last, ok := frame.(interface{ StreamEnded() bool })
		switch {
		case !ok || !last.StreamEnded():
		case s.requests.Add(1) != 2:
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: status.Bytes(), EndHeaders: true, EndStream: true})
		case s.fault == goAway:
			_ = framer.WriteGoAway(stream-2, http2.ErrCodeNo, nil)
		case s.fault == refusedStream:
			_ = framer.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
		case s.fault == protocolError:
			_ = framer.WriteRSTStream(stream, http2.ErrCodeProtocol)
		default:
			return
		}
	}
}

// A brittleConn fails the next write once broken is set, as one does that the server has just closed.
type brittleConn struct {
	net.Conn
	broken *atomic.Bool
}

func (c brittleConn) Write(p []byte) (int, error) {
	if c.broken.Swap(false) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

// A link is a way to reach a failingShop.
type link struct {
	scheme  string
	isHTTP2 bool
	fault   string
}

type sendFunc func(base http.RoundTripper, r *http.Request) (*http.Response, error)

// try sends one request on a reused connection. It returns how often that arrived, and the client's error.
func (l link) try(t *testing.T, certified *httptest.Server, send sendFunc, method string, body io.Reader) (int32, error) {
	shop, broken := &failingShop{fault: l.fault}, new(atomic.Bool)
	base := certified.Client().Transport.(*http.Transport).Clone()
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return brittleConn{Conn: conn, broken: broken}, err
	}
	base.Protocols = new(http.Protocols)
	base.Protocols.SetHTTP1(!l.isHTTP2)
	base.Protocols.SetHTTP2(l.isHTTP2)
	base.Protocols.SetUnencryptedHTTP2(l.isHTTP2)
	serve, protocol := shop.serveHTTP1, "http/1.1"
	if l.isHTTP2 {
		serve, protocol = shop.serveHTTP2, "h2"
	}
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	if l.scheme == "https" {
		listener = tls.NewListener(listener, &tls.Config{Certificates: certified.TLS.Certificates, NextProtos: []string{protocol}})
	}
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
				serve(conn)
				_ = conn.Close()
			})
		}
	})

	url := l.scheme + "://" + listener.Addr().String()
	Text(Must(base.RoundTrip(Must(http.NewRequest("GET", url, nil)))).Body)
	broken.Store(l.fault == unwritable)
	resp, err := send(base, Must(http.NewRequest(method, url, body)))
	if err == nil {
		Text(resp.Body)
	}
	return shop.requests.Load() - 1, err
}

func do(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	return (&http.Client{Transport: base}).Do(r)
}

// traced wraps base as a tracing library does.
func traced(base http.RoundTripper) http.RoundTripper {
	return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		if r.Body != nil && r.Body != http.NoBody {
			r.Body = struct{ io.ReadCloser }{r.Body}
		}
		return base.RoundTrip(r)
	})
}

func signingClients(signer *signature.Signer) map[string]sendFunc {
	return map[string]sendFunc{
		"Transport": func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
			return do(signer.Transport(base), r)
		},
		"Transport over a wrapper": func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
			return do(signer.Transport(traced(base)), r)
		},
		"SignRequest": func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
			return do(traced(base), Must(r, signer.SignRequest(r)))
		},
	}
}

func TestASignedRequestIsSentAsOftenAsABareOne(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	clients := signingClients(signaturetest.NewParty(t, agentURL).Signer)
	var links []link
	for _, scheme := range []string{"http", "https"} {
		for _, fault := range []string{dropped, cutShort, unwritable} {
			links = append(links, link{scheme: scheme, fault: fault})
		}
		for _, fault := range []string{dropped, goAway, refusedStream, protocolError} {
			links = append(links, link{scheme: scheme, isHTTP2: true, fault: fault})
		}
	}
	seen := map[string]bool{}
	for _, l := range links {
		for _, request := range []struct {
			method, body string
			as           func(string) io.Reader
		}{
			{"POST", "", none}, {"POST", "", rewindable}, {"POST", "", plain},
			{"POST", "{}", rewindable}, {"POST", "{}", plain}, {"PUT", "{}", rewindable},
			{"DELETE", "", none}, {"GET", "", none}, {"GET", "{}", plain},
		} {
			want, wantErr := l.try(t, certified, do, request.method, request.as(request.body))
			seen[fmt.Sprint(want, wantErr == nil)] = true
			for name, send := range clients {
				if name == "SignRequest" && request.body == "" && request.method != "GET" {
					continue // as its documentation says
				}
				body := request.as(request.body)
				got, err := l.try(t, certified, send, request.method, body)
				if got != want || (err == nil) != (wantErr == nil) {
					t.Errorf("%+v, %s, %s of %d bytes in a %T: arrived %d times, error %v; bare, %d times, error %v",
						l, name, request.method, len(request.body), body, got, err, want, wantErr)
				}
			}
		}
	}
	Equal(t, "the bare client's arrivals and successes", fmt.Sprint(seen), "map[0 false:true 1 false:true 1 true:true 2 true:true]")
}

func none(string) io.Reader            { return nil }
func rewindable(text string) io.Reader { return strings.NewReader(text) }
func plain(text string) io.Reader      { return struct{ io.Reader }{strings.NewReader(text)} }

func TestACallerCanSendAgainWhatNetHTTPMayNot(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	signer := signaturetest.NewParty(t, agentURL).Signer
	twice := func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		_, err := do(base, Must(r, signer.SignRequest(r)))
		ErrorContains(t, err, "may have run")
		r.Body = Must(r.GetBody())
		return do(base, r)
	}
	arrivals, err := link{scheme: "http", fault: dropped}.try(t, certified, twice, "POST", rewindable("{}"))
	NoError(t, err)
	Equal(t, "arrivals", arrivals, 2)
}

func TestAWriteThatFailsInTheBodyIsNotRepeated(t *testing.T) {
	var runs atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && runs.Add(1) == 1 { // it acts without reading the body
			conn, _, _ := http.NewResponseController(w).Hijack()
			_ = conn.Close()
		}
	}))
	defer server.Close()
	for name, send := range signingClients(signaturetest.NewParty(t, agentURL).Signer) {
		runs.Store(0)
		Text(Must(server.Client().Get(server.URL)).Body)
		_, err := send(server.Client().Transport, Must(http.NewRequest("POST", server.URL, bytes.NewReader(make([]byte, 16<<20)))))
		Equal(t, name+": failed", err != nil, true)
		Equal(t, name+": runs", runs.Load(), 1)
	}
}

func TestARedirectWithinTheOriginKeepsTheKey(t *testing.T) {
	for _, isHTTP2 := range []bool{false, true} {
		keys := make(chan string, 3)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			keys <- r.Header.Get("Idempotency-Key")
			switch r.URL.Path {
			case "/":
				http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
			case "/moved":
				http.Redirect(w, r, "/moved/", http.StatusPermanentRedirect)
			default:
				_, _ = fmt.Fprint(w, r.Method, r.TransferEncoding, Text(r.Body))
			}
		}))
		server.EnableHTTP2 = isHTTP2
		server.StartTLS()
		for name, send := range signingClients(signaturetest.NewParty(t, agentURL).Signer) {
			for _, body := range []string{"", "{}"} {
				resp := Must(send(server.Client().Transport, Must(http.NewRequest("POST", server.URL, rewindable(body)))))
				Equal(t, name, Text(resp.Body), "POST[]"+body)
				first := <-keys
				Equal(t, name+": has a key", first != "", true)
				Equal(t, name+": the later keys", <-keys+<-keys, first+first)
			}
		}
		server.Close()
	}
}

func TestNoBodyLooksTheSameOnHTTP1(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header["Content-Length"], r.TransferEncoding)
	}))
	defer server.Close()
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
		framing := func(send sendFunc) string {
			return Text(Must(send(server.Client().Transport, Must(http.NewRequest(method, server.URL, nil)))).Body)
		}
		for name, send := range signingClients(signaturetest.NewParty(t, agentURL).Signer) {
			Equal(t, name+" "+method, framing(send), framing(do))
		}
	}
}
