package main

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestFieldInputs(t *testing.T) {
	t.Chdir(filepath.Join(Root(), "testdata", "field"))
	var cases []struct {
		Name, Says, Not string
		Args            []string
		Exit            *int
	}
	NoError(t, json.Unmarshal([]byte(read("cases.json")), &cases))
	Equal(t, "cases", len(cases), 32)
	for _, c := range cases {
		r := tool(t, "", c.Args...)
		says := func(pattern string) bool {
			return regexp.MustCompile("(?i)" + pattern).MatchString(r.stdout + r.stderr)
		}
		if c.Exit != nil && r.exit != *c.Exit || !says(c.Says) || c.Not != "" && says(c.Not) {
			t.Errorf("%s: exit %d\n%s%s", c.Name, r.exit, r.stdout, r.stderr)
		}
	}
}
