package main

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/signature"
)

type refusal struct {
	Code    signature.Code `json:"code"`
	Content string         `json:"content"`
}

// An answer is a response that holds a checkout or a refusal.
type answer struct {
	ID     string
	Status string
	Totals []struct{ Amount int }
	Order  struct{ ID string }

	refusal
	Messages []refusal `json:"messages"`

	status int
	header http.Header
	sent   http.Header // the request's
	body   []byte
}

func post(ctx context.Context, client *http.Client, url, body string, header http.Header) (answer, error) {
	return send(ctx, client, http.MethodPost, url, body, header)
}

func send(ctx context.Context, client *http.Client, method, url, body string, header http.Header) (answer, error) {
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	maps.Copy(r.Header, header)
	resp, err := client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	a := answer{status: resp.StatusCode, header: resp.Header, sent: resp.Request.Header}
	a.body, err = io.ReadAll(resp.Body)
	if err != nil {
		return answer{}, err
	}
	if err := json.Unmarshal(a.body, &a); err != nil {
		return answer{}, err
	}
	if len(a.Messages) > 0 {
		a.refusal = a.Messages[0]
	}
	return a, nil
}
