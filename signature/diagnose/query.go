package diagnose

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const (
	maxQuery = 8 << 10 // the longest query that is respelled or reordered
	maxMarks = 6       // how many of a query's marks are tried both escaped and not
)

// commonlyKept lists the marks that well-known encoders leave unescaped.
var commonlyKept = []string{
	"~!*'():/,@;$?=[]|{}", // a person
	"~",                   // Go and Python
	"~!*'()",              // encodeURIComponent
	"*",                   // a browser's form, and Java
	"",                    // PHP
	"~/",                  // Python's quote
}

// tryQueries tries the queries that mean the same as the one that arrived.
func (s *search) tryQueries() {
	path, query := s.Message.PathAndQuery()
	query = strings.TrimPrefix(query, "?")
	s.tryValue(QueryWithoutMark, "@query", query)
	if query == "" || len(query) > maxQuery {
		return
	}
	pairs := strings.Split(query, "&")
	try := func(cause Cause, pairs []string) { s.tryTarget(cause, "", path+"?"+strings.Join(pairs, "&")) }

	common := appendSpellings([][]string{pairs}, pairs, commonlyKept)
	all := appendSpellings(slices.Clone(common), pairs, markChoices(query))
	for _, spelled := range all[1:] { // the first is the query as it arrived
		try(QueryReencoded, spelled)
	}

	// An adapter that reorders has parsed the query, so it may have re-encoded it too.
	s.tryOrders(pairs, func(order []int) {
		for _, spelled := range common {
			moved := make([]string, len(order))
			for i, from := range order {
				moved[i] = spelled[from]
			}
			try(QueryReordered, moved)
		}
	})
}

// appendSpellings appends the ways to write pairs that list does not have yet. Each of
// choices is a set of marks to leave unescaped.
func appendSpellings(list [][]string, pairs, choices []string) [][]string {
	for _, kept := range choices {
		for _, style := range []spelling{
			{kept: kept, space: "+"},
			{kept: kept, space: "%20"},
			{kept: kept, space: "+", lowerHex: true},
			{kept: kept, space: "%20", lowerHex: true},
			{kept: kept, space: "+", bareNames: true},
		} {
			spelled := style.apply(pairs)
			isListed := slices.ContainsFunc(list, func(other []string) bool { return slices.Equal(other, spelled) })
			if !isListed {
				list = append(list, spelled)
			}
		}
	}
	return list
}

// markChoices returns every subset of a few marks that are in the query's names and values.
// Less common encoders each leave their own choice of them unescaped.
func markChoices(query string) []string {
	withoutSeparators := strings.NewReplacer("=", "", "&", "").Replace(query)
	decoded, _ := url.QueryUnescape(withoutSeparators) // a malformed query then has no marks
	choices := []string{""}
	for _, mark := range ":/,@[]+=~!*'();$?|" {
		if len(choices) == 1<<maxMarks {
			break
		}
		if !strings.ContainsRune(decoded, mark) {
			continue
		}
		for _, without := range slices.Clone(choices) {
			choices = append(choices, without+string(mark))
		}
	}
	return choices
}

// tryOrders tries orders of pairs, as indexes, with the likeliest first: sorted, reversed, with
// one pair moved, and then every order.
func (s *search) tryOrders(pairs []string, try func(order []int)) {
	received := make([]int, len(pairs))
	for i := range received {
		received[i] = i
	}

	sorted := slices.Clone(received)
	slices.SortStableFunc(sorted, func(a, b int) int { return strings.Compare(pairs[a], pairs[b]) })
	try(sorted)
	reversed := slices.Clone(received)
	slices.Reverse(reversed)
	try(reversed)
	if len(pairs) > 5 { // the trials may run out before every order is reached
		for from := range pairs {
			for to := 0; to < len(pairs) && !s.isOver(); to++ {
				others := slices.Delete(slices.Clone(received), from, from+1)
				try(slices.Insert(others, to, from))
			}
		}
	}
	s.permute(received, 0, try)
}

// permute tries order with the elements from index fixed onwards in every arrangement.
func (s *search) permute(order []int, fixed int, try func(order []int)) {
	if fixed == len(order) {
		try(order)
	}
	for i := fixed; i < len(order) && !s.isOver(); i++ {
		order[fixed], order[i] = order[i], order[fixed]
		s.permute(order, fixed+1, try)
		order[fixed], order[i] = order[i], order[fixed]
	}
}

// A spelling is one encoder's way to write a query.
type spelling struct {
	kept      string // the marks that it does not escape, besides "-._"
	space     string
	lowerHex  bool
	bareNames bool // whether it writes an empty value without its "="
}

func (s spelling) apply(pairs []string) []string {
	out := make([]string, len(pairs))
	for i, pair := range pairs {
		name, value, hasEquals := strings.Cut(pair, "=")
		out[i] = s.escape(name)
		dropsEquals := s.bareNames && value == ""
		if hasEquals && !dropsEquals {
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
		case isLetterOrDigit(c) || strings.IndexByte("-._"+s.kept, c) >= 0:
			b.WriteByte(c)
		case s.lowerHex:
			fmt.Fprintf(&b, "%%%02x", c)
		default:
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

func isLetterOrDigit(c byte) bool {
	return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || ('0' <= c && c <= '9')
}
