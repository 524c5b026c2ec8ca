package profile

import "context"

// Static returns a Source that knows only these documents, by https URL, and
// never uses the network. Any other URL is [ErrNotTrusted]. A document that does
// not parse gives its error when it is asked for.
func Static(documents map[string][]byte) Source {
	source := static{}
	for raw, data := range documents {
		url, err := normalizeHTTPS(raw)
		if err != nil {
			continue // asking for it gives the same error
		}
		doc, err := Parse(data)
		if other, taken := source[url]; taken && !sameDocument(other.doc, doc) {
			conflict := fail(ErrMalformed, "different documents are pinned under spellings of this profile URL")
			source[url] = result{err: conflict}
			continue
		}
		if doc != nil {
			doc.resolvePaths(url)
		}
		source[url] = result{doc: doc, err: err}
	}
	return source
}

func sameDocument(a, b *Document) bool { return a != nil && b != nil && a.raw == b.raw }

// A static has the answer for each normalized URL.
type static map[string]result

func (s static) Profile(_ context.Context, url, _ string) (*Document, error) {
	url, err := normalizeHTTPS(url)
	if err != nil {
		return nil, err
	}
	found, ok := s[url]
	if !ok {
		return nil, errNotTrusted()
	}
	return found.doc, found.err
}
