package mcpauth_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const (
	progressEvent = "data: {\"method\":\"notifications/progress\"}\n\n"
	resultEvent   = "data: {\"id\":1,\"result\":{}}\n\n"
)

func TestACutStreamIsContinuedByTheSameCall(t *testing.T) {
	type reply struct {
		body, kind string
		status     int
		end        error
	}
	cut, whole := io.ErrUnexpectedEOF, reply{body: resultEvent}
	for name, c := range map[string]struct {
		replies []reply // the last one repeats
		sent    int
		want    string
	}{
		"whole":             {[]reply{whole}, 1, resultEvent},
		"in an event":       {[]reply{{body: progressEvent + resultEvent[:15], end: cut}, whole}, 2, progressEvent + resultEvent},
		"ended by a proxy":  {[]reply{{body: progressEvent}, whole}, 2, progressEvent + resultEvent},
		"after the result":  {[]reply{{body: resultEvent, end: cut}}, 1, resultEvent},
		"no last line":      {[]reply{{body: strings.TrimSpace(resultEvent)}}, 1, resultEvent},
		"left to be polled": {[]reply{{body: "id: 7\n\n"}}, 1, "id: 7\n\n"},
		"cut with an ID":    {[]reply{{body: "id: 7\n\n", end: cut}, {}, whole}, 3, "id: 7\n\n" + resultEvent},
		"not JSON-RPC":      {[]reply{{body: "data: tick\n\n"}}, 1, "data: tick\n\n"},
		"then JSON":         {[]reply{{end: cut}, {body: "{\"id\":1,\n\"result\":{}}", kind: "application/json"}}, 2, resultEvent},
		"then refused":      {[]reply{{end: cut}, {body: `{"id":1,"error":{}}`, kind: "application/json", status: 401}}, 2, "unknown: k"},
		"then a page":       {[]reply{{end: cut}, {body: "<p>", kind: "text/html"}}, 2, "unknown: k"},
		"then unreachable":  {[]reply{{end: cut}, {status: -1}}, 2, "unknown: k"},
		"always":            {[]reply{{end: cut}}, 8, "unknown: k"},
		"unverified":        {[]reply{{end: &signature.ResponseError{Err: signature.NewError(signature.CodeSignatureInvalid, "", nil)}}}, 1, "unknown: k"},
		"too large":         {[]reply{{body: strings.Repeat("x", 5<<20)}}, 1, "unknown: k"},
		"after an event":    {[]reply{{body: progressEvent, end: cut}, {status: 404}}, 2, "unknown: k"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent []string
			client := &http.Client{Transport: mcpauth.MetaTransport(agentURL, RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				next := c.replies[min(len(sent), len(c.replies)-1)]
				sent = append(sent, r.Header.Get("Idempotency-Key")+Text(r.Body))
				if Equal(t, name+": the call", sent[len(sent)-1], sent[0]); next.status < 0 {
					return nil, errors.New("connection refused")
				}
				return &http.Response{
					StatusCode: cmp.Or(next.status, 200), Header: http.Header{"Content-Type": {cmp.Or(next.kind, "text/event-stream")}},
					Body: io.NopCloser(io.MultiReader(strings.NewReader(next.body), iotest.ErrReader(cmp.Or(next.end, io.EOF)))),
				}, nil
			}))}
			var got []byte
			resp, err := client.Post(endpoint, "application/json", strings.NewReader(call("1", "complete_checkout", `"idempotency-key":"k"`)))
			if err == nil {
				got, err = io.ReadAll(resp.Body)
				NoError(t, resp.Body.Close())
			}
			if err != nil {
				got = []byte("unknown: " + ErrorAs[*signature.UnknownOutcomeError](t, err).Key)
			}
			Equal(t, name, string(got), c.want)
			Equal(t, name+": calls", len(sent), c.sent)
		})
	}
}

func TestBlankMetaIsFilledIn(t *testing.T) {
	client := &http.Client{Transport: mcpauth.MetaTransport(agentURL, RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: r.Body}, nil
	}))}
	for _, meta := range []string{`"ucp-agent":{"profile":""},"idempotency-key":""`, `"ucp-agent":null,"idempotency-key":null`} {
		for tool, key := range map[string]string{"get_checkout": "", "create_checkout": `,"idempotency-key":"k"`} {
			r := Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), "k"), "POST", endpoint, strings.NewReader(call("1", tool, meta))))
			Equal(t, "sent", Text(Must(client.Do(r)).Body), call("1", tool, fmt.Sprintf(`"ucp-agent":{"profile":%q}%s`, agentURL, key)))
		}
	}
}

func TestAClientThatAcceptsOnlyJSONGetsTheResultOfAStream(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for stream, want := range map[string]string{progressEvent + resultEvent: `200 {"id":1,"result":{}}`, progressEvent: "response_not_kept"} {
		shop := guarded(agent, idempotency.MemoryConfig{}, func(w http.ResponseWriter, r *http.Request) {
			Equal(t, "Accept", r.Header.Get("Accept"), "application/json, text/event-stream")
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, stream)
		})
		for range 2 {
			r, w := httptest.NewRequest("POST", endpoint, strings.NewReader(call("1", "complete_checkout", `"idempotency-key":"k"`))), httptest.NewRecorder()
			r.Header.Set("Accept", "application/json")
			r.Header.Set("Idempotency-Key", "k")
			NoError(t, agent.Signer.SignRequest(r))
			shop.ServeHTTP(w, r)
			Contains(t, fmt.Sprint(w.Code, " ", w.Body), want)
			Equal(t, "type", w.Header().Get("Content-Type"), "application/json")
		}
	}
}
