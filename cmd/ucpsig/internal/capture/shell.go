package capture

// A copied command is parsed and never run. Its quoting is removed, and whatever a shell
// would expand becomes the placeholder unknown, so that a message that depends on it is
// refused and not guessed at.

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
	bareEscape  = regexp.MustCompile(`(?s)\\(.)`)
	quoteEscape = regexp.MustCompile("\\\\([\\\\\"$`])")

	// These are the escapes of $'...'. A pair of UTF-16 surrogates counts as one.
	ansiEscape = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}` +
		`|\\(?:x[[:xdigit:]]{1,2}|u[[:xdigit:]]{1,4}|U[[:xdigit:]]{1,8}|[0-7]{1,3}|[abfnrtv\\'"?])`)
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
	source := &guardedReader{source: bytes.NewReader(data)}
	// The parser calls again after a break, which panics, so the loop runs to its end.
	for statement, err := range syntax.NewParser().StmtsSeq(source) {
		if at, ok := errors.AsType[syntax.ParseError](err); ok { // its text may quote a secret
			err = fmt.Errorf("the curl command is cut short, wrongly quoted or not UTF-8, at line %d", at.Pos.Line())
		}
		if len(messages) == maxMessages {
			err = errTooMany
		}
		source.count = 0
		source.err = cmp.Or(source.err, err)
		if source.err != nil {
			continue
		}
		if words := firstCommand(statement); len(words) > 0 && isCurl(words[0].Lit()) {
			messages = append(messages, readCurlArguments(words[1:]))
		}
	}
	return messages, source.err
}

func isCurl(program string) bool { return program == "curl" || program == "curl.exe" }

// readCurlArguments tries both meanings of an escape such as \xe9. A shell takes it for
// one byte, but Firefox and Safari write it for the character é.
func readCurlArguments(args []*syntax.Word) *Message {
	m := newCurlRequest(unquote(args, escapesAreBytes))
	if m.fitsDigest(m.Body) {
		return m
	}
	other := newCurlRequest(unquote(args, escapesAreCharacters))
	if m.fitsDigest(other.Body) || !utf8.Valid(m.Body) {
		return other
	}
	return m
}

// firstCommand returns the words of the command that a pipeline such as "curl ... | jq" starts with.
func firstCommand(statement *syntax.Stmt) []*syntax.Word {
	for {
		switch command := statement.Cmd.(type) {
		case *syntax.BinaryCmd:
			statement = command.X
		case *syntax.CallExpr:
			return command.Args
		default:
			return nil
		}
	}
}

// A guardedReader stops the shell parser, which has no limits of its own, before a long
// command fills memory or a nested one overflows the stack.
type guardedReader struct {
	source io.Reader
	count  int   // of bytes in the current command
	err    error // once it is set, the input ends
}

func (g *guardedReader) Read(p []byte) (int, error) {
	// The parser recurses for each level of nesting, and calls Read from there.
	const maxFrames = 500
	isTooDeep := runtime.Callers(maxFrames, make([]uintptr, 1)) > 0
	g.count += len(p)
	if isTooDeep || g.count > maxCommand {
		g.err = fmt.Errorf("the curl command is nested too deeply, or longer than %d bytes", maxCommand)
	}
	if g.err != nil {
		return 0, g.err
	}
	return g.source.Read(p)
}

// An escapeMode says what an escape such as \xe9 stands for.
type escapeMode int

const (
	escapesAreBytes escapeMode = iota
	escapesAreCharacters
)

// unquote removes the quoting from words, and expands nothing.
func unquote(words []*syntax.Word, mode escapeMode) []string {
	args := make([]string, len(words))
	for i, word := range words {
		args[i] = unquoteParts(word.Parts, bareEscape, mode)
	}
	return args
}

func unquoteParts(parts []syntax.WordPart, escape *regexp.Regexp, mode escapeMode) string {
	var b strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			b.WriteString(escape.ReplaceAllString(part.Value, "$1"))
		case *syntax.DblQuoted:
			b.WriteString(unquoteParts(part.Parts, quoteEscape, mode))
		case *syntax.SglQuoted:
			value := part.Value
			if part.Dollar {
				value = ansiEscape.ReplaceAllStringFunc(value, func(s string) string { return unescape(s, mode) })
			}
			b.WriteString(value)
		default:
			b.WriteString(unknown)
		}
	}
	return b.String()
}

var letterEscapes = map[byte]rune{
	'a': '\a', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v',
	'\\': '\\', '\'': '\'', '"': '"', '?': '?',
}

// unescape decodes one escape of $'...'.
func unescape(s string, mode escapeMode) string {
	number := func(digits string, base int) rune {
		n, _ := strconv.ParseInt(digits, base, 32) // the pattern allows only digits
		return rune(n)
	}
	var r rune
	kind := s[1]
	switch {
	case kind == 'u' && len(s) == len(`\ud83d\ude00`):
		return string(utf16.DecodeRune(number(s[2:6], 16), number(s[8:], 16)))
	case kind == 'u' || kind == 'U':
		return string(number(s[2:], 16))
	case kind == 'x':
		r = number(s[2:], 16)
	case '0' <= kind && kind <= '7':
		r = number(s[1:], 8)
	default:
		r = letterEscapes[kind]
	}
	if mode == escapesAreCharacters {
		return string(r)
	}
	return string([]byte{byte(r & 0xff)})
}
