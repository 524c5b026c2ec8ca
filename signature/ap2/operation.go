package ap2

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// Routers differ in the letter case, slashes and suffixes that they overlook.
// Every path that one of them might take for a completion must be caught.
var (
	checkoutPath  = regexp.MustCompile(`(?i)\bcheckout-sessions\b`)
	mayComplete   = regexp.MustCompile(`(?is)\bcheckout-sessions\b[^/\\]*[/\\]+[^/\\].*[/\\]complete\b`)
	completedPath = regexp.MustCompile(`(?is)\bcheckout-sessions(?:;[^/]*)?/+(.+?)/+complete(?:[;.][^/]*)?/*$`)
)

// An operation is what a request asks for, as far as AP2 cares.
type operation struct {
	onCheckout bool // its answer is a checkout or an error
	completes  bool
	checkoutID string          // of a completion
	callID     json.RawMessage // on MCP
	arguments  jsonobj.Object  // on MCP
}

func restOperation(r *http.Request) (operation, error) {
	paths := []string{r.URL.Path}
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil { // from before any prefix was stripped
		paths = append(paths, sent.Path)
	}
	op := operation{onCheckout: slices.ContainsFunc(paths, checkoutPath.MatchString)}
	at := slices.IndexFunc(paths, mayComplete.MatchString)
	if op.completes = at >= 0; !op.completes {
		return op, nil
	}
	match := completedPath.FindStringSubmatch(paths[at])
	if match == nil {
		return op, errors.New("the path of a completion must end in /checkout-sessions/{id}/complete")
	}
	op.checkoutID = match[1]
	return op, nil
}

func mcpOperation(r *http.Request, body []byte) (operation, error) {
	if len(body) == 0 { // a resumed stream may bring the answer to any call
		return operation{onCheckout: r.Header.Get("Last-Event-Id") != ""}, nil
	}
	top, err := jsonobj.Parse(body)
	read := exact{err}
	op := operation{callID: read.value(top, "id"), arguments: read.object(top, "params")}
	name := read.text(top, "method")
	if name == "tools/call" {
		name, op.arguments = read.text(op.arguments, "name"), read.object(op.arguments, "arguments")
	}
	name = strings.ToLower(strings.TrimSpace(name))
	op.onCheckout, op.completes = strings.HasSuffix(name, "_checkout"), name == "complete_checkout"
	if op.completes {
		op.checkoutID = read.text(op.arguments, "id")
		if inner := read.text(read.object(op.arguments, "checkout"), "id"); inner != "" && inner != op.checkoutID {
			read.err = errors.New("the call's id is not that of its checkout")
		}
	}
	return op, read.err
}

// mandateIn returns ap2.checkout_mandate from the first object that has one.
func mandateIn(read *exact, objects ...jsonobj.Object) (token string) {
	for _, o := range objects {
		value := read.value(read.object(o, "ap2"), "checkout_mandate")
		text, isText := jsonobj.String(value)
		if !isText {
			text = string(value) // which is empty, or else fails as a mandate
		}
		token = cmp.Or(token, text)
	}
	return token
}

// An exact reads members by their exact names, and keeps an error for the first
// that a handler's own JSON decoder might read differently.
type exact struct{ err error }

func (e *exact) value(o jsonobj.Object, name string) json.RawMessage {
	value, err := o.Only(name)
	e.err = cmp.Or(e.err, err)
	return value
}

func (e *exact) text(o jsonobj.Object, name string) string {
	text, _ := jsonobj.String(e.value(o, name))
	return text
}

func (e *exact) object(o jsonobj.Object, name string) jsonobj.Object {
	child, _ := jsonobj.Parse(e.value(o, name))
	return child
}
