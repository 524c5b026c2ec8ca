package wire

// Routers differ in the letter case, slashes, dot segments, escapes and suffixes that
// they overlook. So a path is matched twice. It is exactly an operation if, as it was
// sent, it is that operation's route under one of the shop's endpoints. It may be an
// operation if its words fit the route after all that is overlooked. A request that
// is exactly one operation and may be another counts as neither exactly.

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

const (
	anyID        = "{id}"
	completeWord = "complete"
)

// routes has the segments of each row's path.
var routes = func() (all [][]string) {
	for _, op := range Table {
		all = append(all, strings.Split(op.Path[1:], "/"))
	}
	return all
}()

// hasAction reports a route such as /carts/{id}/cancel.
func hasAction(route []string) bool { return len(route) == 3 }

func (c *Call) readREST(r *http.Request, site Site) {
	sent := site.StrippedPrefix + sentPath(r)
	exact, route := findExact(r.Method, sent, site.Endpoints)
	c.paths = []string{route}
	if !strings.HasSuffix(unescape(sent), r.URL.Path) { // other middleware has rewritten it
		c.paths = append(c.paths, r.URL.EscapedPath())
	}
	var actsOnResource, endsInComplete bool
	for _, words := range spellings(c.paths) {
		for _, row := range mayFit(r.Method, words) {
			c.mayBe = append(c.mayBe, &Table[row])
			actsOnResource = actsOnResource || hasAction(routes[row])
		}
		if len(words) > 0 && words[len(words)-1] == completeWord {
			endsInComplete = true
		}
		c.onCheckout = c.onCheckout || slices.ContainsFunc(words, isCheckoutCollection)
	}

	changes := httpx.Changes(r.Method)
	isOwnCompletion := changes && endsInComplete
	mayWrite := changes && !isCatalogRead(r)
	switch {
	case exact != nil && c.mayOnlyBe(exact.Name):
		c.Operation = exact.Name
		c.Effect = exact.Effect
		c.KeyUse = exact.KeyOnREST
	case c.MayBeUCPCompletion() || isOwnCompletion:
		c.Effect = Completes
		c.KeyUse = KeyRequired
	case actsOnResource || mayWrite:
		c.Effect = Writes
		c.KeyUse = KeyRequired
	}
}

func (c *Call) mayOnlyBe(name string) bool {
	return !slices.ContainsFunc(c.mayBe, func(op *Operation) bool { return op.Name != name })
}

// sentPath returns the escaped path, from before any router stripped a prefix.
func sentPath(r *http.Request) string {
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent.EscapedPath()
	}
	return r.URL.EscapedPath()
}

func unescape(escaped string) string {
	if decoded, err := url.PathUnescape(escaped); err == nil {
		return decoded
	}
	return escaped
}

// decodePath returns a path as the most lenient router would see it.
func decodePath(escaped string) string { return strings.ReplaceAll(unescape(escaped), `\`, "/") }

// findExact returns the operation that a request is exactly, or nil, and its path without
// the endpoint, whose own words are no part of a route.
func findExact(method, sent string, endpoints []string) (_ *Operation, route string) {
	route = sent
	for _, endpoint := range endpoints {
		under, ok := strings.CutPrefix(sent, endpoint+"/")
		if !ok {
			continue
		}
		segments := strings.SplitN(under, "/", 4) // no route has as many
		for row := range Table {
			if Table[row].Method == method && slices.EqualFunc(routes[row], segments, segmentFits) {
				return &Table[row], "/" + under
			}
		}
		if len(under) < len(route) && !hasDotSegment(under) {
			route = "/" + under
		}
	}
	return nil, route
}

func segmentFits(wanted, segment string) bool {
	if wanted != anyID {
		return segment == wanted
	}
	// A router might drop or resolve an id such as ".." or "x%2F..".
	id := "/" + decodePath(segment) + "/"
	return segment != "" && !strings.Contains(id, "/./") && !strings.Contains(id, "/..")
}

// spellings returns the words of each path, with its dot segments and without them.
func spellings(paths []string) (all [][]string) {
	for _, p := range paths {
		p = decodePath(p)
		all = append(all, wordsOf(p))
		if strings.Contains(p, "/.") {
			all = append(all, wordsOf(path.Clean(p)))
		}
	}
	return all
}

// wordsOf returns the word in each of a path's segments.
func wordsOf(p string) (words []string) {
	for _, segment := range segmentsOf(p) {
		words = append(words, wordIn(segment))
	}
	return words
}

func segmentsOf(p string) []string {
	return strings.FieldsFunc(p, func(r rune) bool { return r == '/' })
}

// wordIn returns a segment in lower case, without a suffix such as ".json" or ";v=1".
func wordIn(segment string) string {
	isSuffix := func(r rune) bool { return r != '-' && r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	segment = strings.TrimSpace(segment)
	if end := strings.IndexFunc(segment, isSuffix); end >= 0 {
		segment = segment[:end]
	}
	return foldCase(segment)
}

// foldCase goes through upper case so that the long s becomes an s.
func foldCase(s string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, s)
}

// mayFit returns the rows that a router might pick. A route may be mounted without a
// method, so the method only chooses among routes that are alike.
func mayFit(method string, words []string) (rows []int) {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	for row, route := range routes {
		if wordsFit(route, words) {
			rows = append(rows, row)
		}
	}
	hasMethod := func(row int) bool { return Table[row].Method == method }
	if !slices.ContainsFunc(rows, hasMethod) {
		return rows
	}
	return slices.DeleteFunc(rows, func(row int) bool { return !hasMethod(row) && !hasAction(routes[row]) })
}

// wordsFit lets an id span several words, since it may hold escaped slashes.
func wordsFit(route, words []string) bool {
	if !slices.Contains(route, anyID) {
		return len(words) >= len(route) && slices.Equal(words[len(words)-len(route):], route)
	}
	collection := slices.Index(words, route[0])
	if collection < 0 || collection == len(words)-1 {
		return false
	}
	return !hasAction(route) || slices.Contains(words[collection+2:], route[2])
}

func isCheckoutCollection(word string) bool { return isCompletable(kindOfCollection[word]) }

// isCatalogRead matches the catalog's routes under any prefix. It goes by the escaped
// path, so that no id can pass for one of them.
func isCatalogRead(r *http.Request) bool {
	return slices.ContainsFunc(Table, func(op Operation) bool {
		inCatalog := op.Capability == search || op.Capability == lookup
		return inCatalog && r.Method == op.Method && strings.HasSuffix(r.URL.EscapedPath(), op.Path)
	})
}
