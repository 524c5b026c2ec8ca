package main

// This file finds the token in a saved mandate. It drops only what surrounds the token,
// and never mends the token itself, whose bytes are signed. A request's body is read by
// package wire, so the tool finds the same mandate in it as the shop did.

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"unicode"
	"unicode/utf8"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/wire"
)

var (
	// A token starts with a JSON object in base64url.
	tokenStart    = regexp.MustCompile(`^e[wy][\w-]{10}`)
	tokenAnywhere = regexp.MustCompile(`e[wy][\w-]{10,}\.[\w-]+\.[\w-]+~`)
	notInToken    = regexp.MustCompile(`[^\w.~-]`)

	errNoMandate = errors.New("it holds no mandate; save the value of ap2.checkout_mandate, " +
		"or the request that completed the checkout")
)

// readMandate returns the token that a file holds alone, or in a saved HTTP request.
func (v *verifier) readMandate(path string) (string, error) {
	data, err := v.readBytes(path)
	if err != nil {
		return "", err
	}
	text := decodeText(data)
	if all, err := capture.Read(data); err == nil {
		m, err := v.pick(path, all, func(m *capture.Message) bool { return holdsMandate(m.Body) })
		if err != nil {
			return "", err
		}
		if m.Lost != "" {
			return "", lostBody(m)
		}
		text = m.Body
	}
	token, err := findToken(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	if err := checkCharacters(token); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}

func holdsMandate(text []byte) bool {
	_, err := findToken(text)
	return err == nil
}

// findToken takes the bare token, a JSON string, or the body of a REST or MCP completion.
func findToken(text []byte) (string, error) {
	trimmed := bytes.TrimSpace(text)
	if len(trimmed) == 0 {
		return "", errNoMandate
	}
	if bytes.IndexByte(trimmed, 0) >= 0 {
		return "", errors.New("it is not text, or is UTF-16 without a byte-order mark; save it as UTF-8")
	}
	if tokenStart.Match(trimmed) {
		return string(trimmed), nil
	}
	if !bytes.ContainsAny(trimmed[:1], `{"`) {
		return "", explainOtherText(text)
	}
	if line := jsonobj.BrokenLine(text); line > 0 {
		return "", fmt.Errorf("it is not valid JSON, at line %d", line)
	}
	if inside, isString := jsonobj.String(trimmed); isString {
		return findToken([]byte(inside)) // a log may quote the token, or the whole body
	}
	return tokenInCompletion(trimmed)
}

// explainOtherText does not take a token out of other text, where it could not tell which one was meant.
func explainOtherText(text []byte) error {
	at := tokenAnywhere.FindIndex(text)
	if at == nil {
		return errNoMandate
	}
	line := 1 + bytes.Count(text[:at[0]], []byte("\n"))
	return fmt.Errorf("the mandate at line %d stands inside other text, such as a comment or a code fence; "+
		"save it alone", line)
}

func tokenInCompletion(body []byte) (string, error) {
	// With a path that names no operation, the body alone decides between REST and MCP.
	call := wire.Guess(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/"}}, body, wire.Site{})
	if call.Err != nil {
		return "", errors.New(call.Err.Message)
	}
	token, err := call.Mandate(body)
	if err != nil {
		return "", fmt.Errorf("its mandate is ambiguous: %w", err)
	}
	if token == "" {
		return "", errNoMandate
	}
	return token, nil
}

// checkCharacters tells a token that was damaged in saving from one that is forged.
func checkCharacters(token string) error {
	at := notInToken.FindStringIndex(token)
	if at == nil {
		return nil
	}
	stray, _ := utf8.DecodeRuneInString(token[at[0]:])
	if unicode.IsSpace(stray) {
		return fmt.Errorf("the mandate has a space or a line break after %d characters; "+
			"save one mandate alone, on one line", at[0])
	}
	return fmt.Errorf("the mandate has %q after %d characters, which no mandate can hold; "+
		"save it exactly as it was sent", stray, at[0])
}
