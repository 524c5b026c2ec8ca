package diagnose

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const (
	maxQuery           = 8 << 10
	upperHex, lowerHex = "%%%02X", "%%%02x"
)

// tryQueries tries the queries that mean the same as the one that arrived.
func (s *search) tryQueries() {
	path, query := s.Message.PathAndQuery()
	query = strings.TrimPrefix(query, "?")
	s.tryValue(QueryWithoutMark, "@query", query)
	if query == "" || len(query) > maxQuery {
		return
	}
	pairs := strings.Split(query, "&")
	spellings := [][]string{pairs}
	try := func(cause Cause, pairs []string) { s.tryTarget(cause, "", path+"?"+strings.Join(pairs, "&")) }
	respell := func(kept string) {
		for _, style := range []spelling{
			{kept, "+", upperHex, false}, {kept, "%20", upperHex, false}, {kept, "+", lowerHex, false}, {kept, "%20", lowerHex, false}, {kept, "+", upperHex, true},
		} {
			if other := style.apply(pairs); !slices.ContainsFunc(spellings, func(p []string) bool { return slices.Equal(p, other) }) {
				spellings = append(spellings, other)
				try(QueryReencoded, other)
			}
		}
	}
	// What is left unescaped by: a person, Go and Python, encodeURIComponent, a
	// browser's form and Java, PHP, and Python's quote.
	for _, kept := range []string{"~!*'():/,@;$?=[]|{}", "~", "~!*'()", "*", "", "~/"} {
		respell(kept)
	}
	common := len(spellings)
	// Other encoders each leave their own choice, so try every choice among a few marks.
	decoded, _ := url.QueryUnescape(strings.NewReplacer("=", "", "&", "").Replace(query))
	marks := slices.DeleteFunc([]byte(":/,@[]+=~!*'();$?|"), func(c byte) bool { return strings.IndexByte(decoded, c) < 0 })
	for choice := range 1 << min(len(marks), 6) {
		var kept []byte
		for i, mark := range marks {
			if choice>>i&1 == 1 {
				kept = append(kept, mark)
			}
		}
		respell(string(kept))
	}

	// An adapter that reorders has parsed the query, so it may have re-encoded it too.
	orders(pairs, func(order []int) bool {
		for _, spelled := range spellings[:common] {
			moved := make([]string, len(order))
			for i, from := range order {
				moved[i] = spelled[from]
			}
			try(QueryReordered, moved)
		}
		return !s.over()
	})
}

// orders calls visit with other orders of pairs, as indexes, until it returns
// false: sorted, reversed, with one pair moved, and then all.
func orders(pairs []string, visit func([]int) bool) {
	received := make([]int, len(pairs))
	for i := range received {
		received[i] = i
	}
	sorted, reversed := slices.Clone(received), slices.Clone(received)
	slices.SortStableFunc(sorted, func(a, b int) int { return strings.Compare(pairs[a], pairs[b]) })
	slices.Reverse(reversed)
	more := visit(sorted) && visit(reversed)
	for i := 0; more && len(pairs) > 5 && i < len(pairs)*len(pairs); i++ { // there may be no time for all
		from, to := i/len(pairs), i%len(pairs)
		more = visit(slices.Insert(slices.Delete(slices.Clone(received), from, from+1), to, from))
	}
	var permute func(fixed int)
	permute = func(fixed int) {
		if fixed == len(received) {
			more = visit(received)
		}
		for i := fixed; more && i < len(received); i++ {
			received[fixed], received[i] = received[i], received[fixed]
			permute(fixed + 1)
			received[fixed], received[i] = received[i], received[fixed]
		}
	}
	permute(0)
}

// A spelling is one encoder's way to write a query.
type spelling struct {
	kept          string // the marks that it does not escape, besides "-._"
	space, format string
	bareNames     bool // whether it writes an empty value without its "="
}

func (s spelling) apply(pairs []string) []string {
	out := make([]string, len(pairs))
	for i, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if out[i] = s.escape(name); found && (value != "" || !s.bareNames) {
			out[i] += "=" + s.escape(value)
		}
	}
	return out
}

func (s spelling) escape(text string) string {
	decoded, err := url.QueryUnescape(text)
	if err != nil {
		return text
	}
	var b strings.Builder
	for _, c := range []byte(decoded) {
		switch {
		case c == ' ':
			b.WriteString(s.space)
		case 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("-._"+s.kept, c) >= 0:
			b.WriteByte(c)
		default:
			fmt.Fprintf(&b, s.format, c)
		}
	}
	return b.String()
}
