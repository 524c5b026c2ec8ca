package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A picker takes one message from a file that may hold several.
type picker struct {
	*cli
	number int    // from 1, or 0 to let the file decide
	body   string // a file that holds the body
}

func (c *cli) messageFlags(flags *pflag.FlagSet) *picker {
	p := &picker{cli: c}
	flags.IntVar(&p.number, "message", 0, "take message number `N` of a file that holds several")
	flags.StringVar(&p.body, "body", "", "take the body from `FILE`, for a capture that does not hold it")
	return p
}

func isSigned(m *capture.Message) bool {
	return m.Header["Signature"] != nil || m.Header["Signature-Input"] != nil || m.Header["Request-Signature"] != nil
}

func isRequest(m *capture.Message) bool { return m.Status == 0 }

// A messageTest says whether a message is one that a command is looking for.
type messageTest func(*capture.Message) bool

// findMessages returns the messages in a file's data, of which there is at least one.
func findMessages(name string, data []byte) ([]*capture.Message, error) {
	all, err := capture.Read(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return all, nil
}

// pick returns the message that --message names. Without that flag, the file must hold
// only one message that the tests prefer.
func (p *picker) pick(name string, all []*capture.Message, preferred ...messageTest) (*capture.Message, error) {
	m, err := p.choose(name, all, narrow(all, preferred))
	if err != nil {
		return nil, err
	}
	if m.Err != nil {
		return nil, fmt.Errorf("%s: %w", name, m.Err)
	}
	if p.body == "" {
		return m, nil
	}
	m.Body, err = p.readBytes(p.body)
	if err != nil {
		return nil, err
	}
	m.Lost = ""
	m.Doubt = ""
	return m, nil
}

// narrow tries each test in turn until some messages pass it, and returns those. If none
// passes any test, it returns them all.
func narrow(all []*capture.Message, tests []messageTest) []*capture.Message {
	for _, passes := range tests {
		var passed []*capture.Message
		for _, m := range all {
			if passes(m) {
				passed = append(passed, m)
			}
		}
		if len(passed) > 0 {
			return passed
		}
	}
	return all
}

func (p *picker) choose(name string, all, choices []*capture.Message) (*capture.Message, error) {
	if p.number < 0 || p.number > len(all) {
		return nil, fmt.Errorf("--message must be from 1 to %d, the number of messages in %s", len(all), name)
	}
	if p.number > 0 {
		return all[p.number-1], nil
	}
	if len(choices) > 1 {
		const maxListed = 100
		for _, m := range choices[:min(len(choices), maxListed)] {
			p.notef("%3d  %s", slices.Index(all, m)+1, describe(m))
		}
		return nil, fmt.Errorf("%s holds %d messages to choose from; pick one by its number, with --message N",
			name, len(choices))
	}
	m := choices[0]
	if len(all) > 1 {
		p.notef("taking message %d of %d: %s", slices.Index(all, m)+1, len(all), describe(m))
	}
	return m, nil
}

func describe(m *capture.Message) string {
	signed := "an unsigned"
	if isSigned(m) {
		signed = "a signed"
	}
	line := func(m *capture.Message) string {
		return fmt.Sprintf("%.20s %.100s", m.Method, httpx.WithoutQuery(m.Target))
	}
	switch {
	case isRequest(m):
		return fmt.Sprintf("%s request, %s", signed, line(m))
	case m.Request != nil:
		return fmt.Sprintf("%s response, %d to %s", signed, m.Status, line(m.Request))
	}
	return fmt.Sprintf("%s response, %d", signed, m.Status)
}

func lostBody(m *capture.Message) error {
	return fmt.Errorf("the body's bytes are in doubt, for the file has lost them: %s. "+
		"If you have them, give --body FILE", m.Lost)
}

// bodyOf gives a lost body a stand-in, so that a verifier still requires a
// signature to cover it.
func bodyOf(m *capture.Message) (io.ReadCloser, int64) {
	body := m.Body
	if m.Lost != "" {
		body = []byte("?")
	}
	return httpx.NewBody(body), int64(len(body))
}

// asRequest returns the message as a server would have received it.
func asRequest(m *capture.Message) (*http.Request, error) {
	if !isRequest(m) {
		return nil, errors.New("this is a response, and a request is needed")
	}
	u, err := url.ParseRequestURI(m.Target)
	if err != nil || !httpguts.ValidHeaderFieldName(m.Method) || strings.Contains(m.Target, " ") {
		return nil, errors.New("the request's target is not a valid path or URL, or its method is not one word")
	}
	if len(m.Header["Host"]) > 1 {
		return nil, errors.New("the request has more than one Host header")
	}
	r := &http.Request{
		Method:     m.Method,
		URL:        u,
		RequestURI: m.Target,
		Host:       cmp.Or(u.Host, m.Header.Get("Host")),
		Header:     m.Header.Clone(),
		Trailer:    m.Trailer,
	}
	r.Body, r.ContentLength = bodyOf(m)
	if !httpguts.ValidHostHeader(r.Host) {
		return nil, fmt.Errorf("the Host header %.60q is not a host as it is sent; "+
			"give an international name in punycode", r.Host)
	}
	r.Header.Del("Host")
	return r, nil
}

func asResponse(m *capture.Message) *http.Response {
	resp := &http.Response{StatusCode: m.Status, Header: m.Header, Trailer: m.Trailer}
	resp.Body, resp.ContentLength = bodyOf(m)
	return resp
}

// formatMessage writes the message as HTTP/1.1 with a Content-Length, so that no later
// reader has to guess where its body ends.
func formatMessage(m *capture.Message) []byte { return append(formatHead(m), m.Body...) }

// formatHead returns all of formatMessage that comes before the body.
func formatHead(m *capture.Message) []byte {
	var out bytes.Buffer
	if isRequest(m) {
		fmt.Fprintf(&out, "%s %s HTTP/1.1\r\n", m.Method, m.Target)
	} else {
		fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", m.Status, http.StatusText(m.Status))
	}
	header := m.Header.Clone()
	header.Del("Transfer-Encoding")
	if len(m.Body) > 0 {
		header.Set("Content-Length", strconv.Itoa(len(m.Body)))
	}
	_ = header.Write(&out) // a Buffer does not fail
	out.WriteString("\r\n")
	return out.Bytes()
}
