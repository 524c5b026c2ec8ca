package profile_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// Each case gives the headers of a 200, and after ">" those of a 304 that follows.
func TestFreshnessFollowsRFC9111(t *testing.T) {
	const cc = "Cache-Control:"
	for headers, want := range map[string]string{
		cc + "max-age=300|Age:100":                                   "200 s, then stale",
		cc + "max-age=300|Age:100, 250":                              "200 s, then stale",
		cc + "max-age=300|Age:290":                                   "60 s, then stale",
		cc + "max-age=3600|Age:1000":                                 "300 s, then stale",
		cc + "max-age=300|Age:99999999999999999999999":               "60 s, then stale",
		cc + "max-age=200|Age:-100":                                  "200 s, then stale",
		cc + "max-age=200|Age:soon":                                  "200 s, then stale",
		cc + "max-age=300|Age:50|Date:Fri, 31 Dec 1999 23:58:20 GMT": "200 s, then stale", // the bubble starts 100 s later
		cc + "max-age=100|" + cc + "max-age=300":                     "60 s, then stale",
		cc + `max-age=200, no-cache="Set-Cookie"`:                    "200 s, then stale",
		cc + "max-age=200|" + cc + "Must-Revalidate":                 "200 s",
		cc + "max-age=0, must-revalidate":                            "60 s",
		cc + "max-age=200, proxy-revalidate":                         "200 s",
		cc + "max-age=200, s-maxage=100":                             "100 s",
		cc + "max-age=100, s-maxage=200":                             "100 s",
		cc + "s-maxage=200":                                          "200 s",
		cc + "max-age=200, no-cache":                                 "60 s",
		cc + "no-store":                                              "60 s",
		cc + "max-age=oops, must-revalidate":                         "60 s",
		cc + "max-age=300, must-revalidate|Age:200>":                 "300 s",
		cc + "max-age=300>Age:200":                                   "100 s, then stale",
		cc + "no-cache>" + cc + "max-age=100":                        "100 s, then stale",
		cc + "max-age=100>" + cc + `no-cache|ETag:"other"`:           "60 s",
	} {
		var requests atomic.Int64
		answers := strings.Split(headers, ">")
		server := newServer(t, func(w http.ResponseWriter, r *http.Request) {
			n := int(requests.Add(1))
			if n > 1 && r.Header.Get("If-None-Match") != `"1"` {
				t.Errorf("%s: revalidated with %q", headers, r.Header.Get("If-None-Match"))
			}
			if n > len(answers) {
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			for line := range strings.SplitSeq(answers[n-1]+`|ETag:"1"`, "|") {
				name, value, _ := strings.Cut(line, ":")
				w.Header().Add(name, value)
			}
			if n > 1 {
				w.WriteHeader(http.StatusNotModified)
			}
			_, _ = fmt.Fprint(w, minimal)
		})
		synctest.Test(t, func(t *testing.T) {
			r := newResolver(server, profile.ResolverConfig{})
			usable := func() bool {
				defer synctest.Wait()
				_, err := r.Profile(t.Context(), server.URL, "")
				return err == nil
			}
			if len(answers) > 1 {
				Equal(t, "usable at first", usable(), true)
				time.Sleep(5 * time.Minute)
			}
			// A refresh is first tried after four fifths of the lifetime.
			var seconds time.Duration
			for ; usable() && requests.Load() == int64(len(answers)); seconds++ {
				time.Sleep(time.Second)
			}
			got := fmt.Sprintf("%d s", seconds*5/4)
			time.Sleep((seconds/4 - 1) * time.Second)
			Equal(t, headers+": usable in its last second", usable(), true)
			time.Sleep(time.Second)
			if usable() {
				got += ", then stale"
			}
			Equal(t, headers, got, want)
		})
	}
}
