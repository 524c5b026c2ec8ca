package capture

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

const (
	maxCommand = 1 << 20
	// unknown stands for what only running a shell would tell. No argument can hold it.
	unknown = "\x00?\x00"
)

var (
	commandLine = regexp.MustCompile(`^((?:[^\n$%>#]{0,80}[$%>] +)?)curl(?:\.exe)?\s`) // perhaps after a prompt
	cmdQuoting  = regexp.MustCompile(`^curl(?:\.exe)? +(?:\^"|"[^\n]*(?:\^\r?\n|\^\\\^"|""@))`)
	cmdCaret    = regexp.MustCompile(`(?s)\^\n?.|\n`)
	cmdWord     = regexp.MustCompile(`(?s)(?:"(?:\\.|""|[^"\\])*"|[^\s"])+`)
	cmdEscape   = regexp.MustCompile(`(?s)\\[\\"]|""|"`)
	bareEscape  = regexp.MustCompile(`(?s)\\(.)`)
	quoteEscape = regexp.MustCompile("\\\\([\\\\\"$`])")
	ansiEscape  = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\(?:x[[:xdigit:]]{1,2}|u[[:xdigit:]]{1,4}|U[[:xdigit:]]{1,8}|[0-7]{1,3}|[abfnrtv\\'"?])`)
)

// readCommands reads curl commands, as a browser copies them for a POSIX shell or
// for Windows' cmd. With an error, it also returns those read before it.
func readCommands(data []byte) ([]*Message, error) {
	if prompt := commandLine.FindSubmatch(data); prompt != nil {
		data = data[len(prompt[1]):]
	}
	if cmdQuoting.Match(opening(data)) {
		return readCmdCommands(data)
	}
	var messages []*Message
	source := &guarded{Reader: bytes.NewReader(data)}
	// The parser calls again after a break, which panics, so the loop runs to its end.
	for statement, err := range syntax.NewParser().StmtsSeq(source) {
		if at, ok := errors.AsType[syntax.ParseError](err); ok { // its text may quote a secret
			err = fmt.Errorf("the curl command is cut short, wrongly quoted or not UTF-8, at line %d", at.Pos.Line())
		}
		if len(messages) == maxMessages {
			err = errTooMany
		}
		if source.count, source.err = 0, cmp.Or(source.err, err); source.err != nil {
			continue
		}
		if call := firstCall(statement); call != nil && len(call.Args) > 0 && strings.TrimSuffix(call.Args[0].Lit(), ".exe") == "curl" {
			messages = append(messages, readCall(call.Args[1:]))
		}
	}
	return messages, source.err
}

func readCall(args []*syntax.Word) *Message {
	m := newCurlRequest(unquote(args, false))
	// Firefox and Safari write é as \xe9, which a shell takes for one byte.
	if other := newCurlRequest(unquote(args, true)); !m.fits(m.Body) && (m.fits(other.Body) || !utf8.Valid(m.Body)) {
		return other
	}
	return m
}

// firstCall returns the command that a pipeline such as "curl ... | jq" starts with.
func firstCall(statement *syntax.Stmt) *syntax.CallExpr {
	for {
		pair, ok := statement.Cmd.(*syntax.BinaryCmd)
		if !ok {
			call, _ := statement.Cmd.(*syntax.CallExpr)
			return call
		}
		statement = pair.X
	}
}

// guarded stops the shell parser, which has no limits of its own, before a long
// command fills memory or a nested one overflows the stack.
type guarded struct {
	io.Reader
	count int   // of bytes in the current command
	err   error // the first, which ends the input
}

func (g *guarded) Read(p []byte) (int, error) {
	const maxFrames = 500
	if g.count += len(p); g.count > maxCommand || runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		g.err = fmt.Errorf("the curl command is nested too deeply, or longer than %d bytes", maxCommand)
	}
	if g.err != nil {
		return 0, g.err
	}
	return g.Reader.Read(p)
}

// unquote removes the quoting from words, and expands nothing. With characters,
// an escape such as \xe9 means that character and not that byte.
func unquote(words []*syntax.Word, characters bool) []string {
	args := make([]string, len(words))
	for i, word := range words {
		args[i] = unquoteParts(word.Parts, bareEscape, characters)
	}
	return args
}

func unquoteParts(parts []syntax.WordPart, escape *regexp.Regexp, characters bool) string {
	var b strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			b.WriteString(escape.ReplaceAllString(part.Value, "$1"))
		case *syntax.DblQuoted:
			b.WriteString(unquoteParts(part.Parts, quoteEscape, characters))
		case *syntax.SglQuoted:
			value := part.Value
			if part.Dollar {
				value = ansiEscape.ReplaceAllStringFunc(value, func(s string) string { return unescape(s, characters) })
			}
			b.WriteString(value)
		default:
			b.WriteString(unknown)
		}
	}
	return b.String()
}

// unescape decodes one escape of $'...'.
func unescape(s string, characters bool) string {
	number := func(digits string, base int) rune {
		n, _ := strconv.ParseInt(digits, base, 32) // the pattern allows only digits
		return rune(n)
	}
	var r rune
	switch kind := s[1]; {
	case kind == 'u' && len(s) == len(`\ud83d\ude00`):
		return string(utf16.DecodeRune(number(s[2:6], 16), number(s[8:], 16)))
	case kind == 'u' || kind == 'U':
		return string(number(s[2:], 16))
	case kind == 'x':
		r = number(s[2:], 16)
	case '0' <= kind && kind <= '7':
		r = number(s[1:], 8)
	default:
		r = rune("\a\b\f\n\r\t\v\\'\"?"[strings.IndexByte(`abfnrtv\'"?`, kind)])
	}
	if characters {
		return string(r)
	}
	return string([]byte{byte(r & 0xff)})
}

// readCmdCommands reads the form for Windows, in which ^ protects the next
// character from cmd, and then \ protects a quote from curl.
func readCmdCommands(data []byte) ([]*Message, error) {
	if len(data) > maxCommand {
		return nil, fmt.Errorf("the curl command is longer than %d bytes", maxCommand)
	}
	text := cmdCaret.ReplaceAllStringFunc(strings.ReplaceAll(string(data), "\r\n", "\n"), func(s string) string {
		if s[0] != '^' {
			return "\x00" // the end of a command
		}
		return strings.TrimPrefix(s[1:], "\n")
	})
	var messages []*Message
	for command := range strings.SplitSeq(text, "\x00") {
		words := cmdWord.FindAllString(command, -1)
		if len(words) == 0 || strings.TrimSuffix(words[0], ".exe") != "curl" {
			continue
		}
		if len(messages) == maxMessages {
			return nil, errTooMany
		}
		for i, word := range words {
			words[i] = cmdEscape.ReplaceAllStringFunc(strings.TrimPrefix(word, `"`), func(s string) string { return s[1:] })
		}
		m := newCurlRequest(words[1:])
		m.Doubt = `the command is quoted for Windows' cmd, which cannot hold every character; use "Copy as cURL (bash)"`
		messages = append(messages, m)
	}
	return messages, nil
}
