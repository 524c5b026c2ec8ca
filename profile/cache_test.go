package profile

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestCacheMovesEntriesBetweenPools(t *testing.T) {
	c, now := newCache(ResolverConfig{CacheBytes: 200_000, ApprovedCacheBytes: 100_000, MaxRegulars: 2, MaxTTL: time.Minute}), time.Now()
	fetched := func(e *entry, size int) {
		e.doc = &Document{raw: strings.Repeat("x", size)}
		c.update(e)
	}
	use := func(url string) *entry {
		e := c.get(url, false, now)
		e.usedAt = now
		if e.doc == nil {
			c.put(e)
			fetched(e, 10_000)
		}
		return e
	}
	pools := func(after, want string) {
		t.Helper()
		Equal(t, "newcomers, regulars and approved after "+after, fmt.Sprint(c.newcomers.Keys(), c.regulars.Keys(), c.approved.Keys()), want)
	}
	for _, url := range strings.Fields("a a b b c c") {
		use(url)
	}
	pools("the places are taken", "[c] [a b] []")
	now = now.Add(3 * time.Minute)
	b, _ := use("b"), use("c")
	pools("one has gone quiet", "[] [b c] []")
	fetched(use("c"), 70_000)
	pools("one has grown", "[c] [b] []")
	use("d")
	pools("the newcomers are full", "[d] [b] []")
	b.doc, b.err = nil, ErrMalformed
	c.update(b)
	pools("a lasting failure", "[d b] [] []")
	c.drop("b")
	fetched(b, 1)
	pools("a fetch ends for a forgotten URL", "[d] [] []")
	c.get("d", true, now)
	pools("an approval", "[] [] [d]")
	given := c.get("e", false, now)
	c.put(given)
	c.update(given)
	pools("a first fetch is given up", "[] [] [d]")
	Equal(t, "a place for more than the pool holds", c.makeRoomForRegular(100_001, now), false)
}

func TestSizeCoversWhatParseKeeps(t *testing.T) {
	heap := func() int64 {
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the first only moves pooled buffers aside
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc)
	}
	for frame, part := range map[string]string{
		`"capabilities":{@"":0}`:                                `"#":[{"version":"1"}],`,
		`"capabilities":{"a":[@0]}`:                             `{"version":"#"},`,
		`"capabilities":{"a":[{"version":"1","extends":[@0]}]}`: `"#",`,
		`"services":{@"":0}`:                                    `"#":{"mcp":{"endpoint":"u"}},`,
		`"supported_versions":{@"":0}`:                          `"#-01-01":"u",`,
	} {
		var parts strings.Builder
		for i := 1000; i < 9000; i++ {
			parts.WriteString(strings.Replace(part, "#", fmt.Sprint(i), 1))
		}
		data := []byte(`{"ucp":{"version":"2026-04-08",` + strings.Replace(frame, "@", parts.String(), 1) + `}}`)
		before := heap()
		doc := Must(Parse(data))
		if kept := heap() - before; kept > doc.size() || kept < int64(len(data)) {
			t.Errorf("%s: %d bytes are kept, and %d counted", frame, kept, doc.size())
		}
		runtime.KeepAlive(data)
	}
}
