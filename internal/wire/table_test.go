package wire_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/wire"
)

func TestTheTableIsOperationsJSON(t *testing.T) {
	var rows []struct {
		Name, Capability, Method, Path, Effect string
		KeyREST                                string `json:"key_rest"`
		KeyMCP                                 string `json:"key_mcp"`
	}
	NoError(t, json.Unmarshal([]byte(Page("testdata/operations.json")), &rows))
	effects := map[string]wire.Effect{"read": wire.Reads, "write": wire.Writes, "complete": wire.Completes}
	keys := map[string]wire.KeyUse{"none": wire.KeyIgnored, "optional": wire.KeyOptional, "required": wire.KeyRequired}
	if len(rows) != len(wire.Table) {
		t.Fatalf("the table has %d rows; want %d", len(wire.Table), len(rows))
	}
	for i, row := range rows {
		Equal(t, "row", wire.Table[i], wire.Operation{
			Name:       row.Name,
			Capability: row.Capability,
			Method:     row.Method,
			Path:       row.Path,
			Effect:     effects[row.Effect],
			KeyOnREST:  keys[row.KeyREST],
			KeyOnMCP:   keys[row.KeyMCP],
		})
	}
}

// The tool is left out, since its help and its starter programs show example requests.
func TestNoOtherPackageNamesAnOperation(t *testing.T) {
	words := append(wire.Names(), "checkout-sessions", "booking-sessions", "tools/call", "jsonrpc", "data:")
	literal := regexp.MustCompile(`(?m)^[^/\n]*"/?(` + strings.Join(words, "|") + `)[ "/]`)
	checked := 0
	NoError(t, fs.WalkDir(os.DirFS(Root()), ".", func(file string, _ fs.DirEntry, err error) error {
		switch file {
		case "cmd", "examples", "internal/wire", "internal/integration":
			return fs.SkipDir
		}
		if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") {
			checked++
			Equal(t, file, literal.FindString(Page(file)), "")
		}
		return err
	}))
	Equal(t, "files were found", checked > 50, true)
}

// However a path is spelt, if a lenient router would take it for an operation, the call
// may be that operation. And it is exactly an operation only in the plain spelling.
func TestEverySpellingOfARouteIsRecognised(t *testing.T) {
	SeedProperties(t)
	site := wire.Site{Endpoints: []string{"/ucp"}}
	rapid.Check(t, func(rt *rapid.T) {
		op := rapid.SampledFrom(wire.Table).Draw(rt, "operation")
		plain := "/ucp" + strings.Replace(op.Path, "{id}", "c1", 1)
		var spelt string
		for segment := range strings.SplitSeq(plain[1:], "/") {
			spelt += rapid.SampledFrom([]string{"/", "/", "//", "/./", "/x/../"}).Draw(rt, "slash")
			if segment != "c1" {
				escaped := fmt.Sprintf("%%%02X%s", segment[0], segment[1:])
				segment = rapid.SampledFrom([]string{segment, strings.ToUpper(segment), escaped, segment + ";v=1"}).Draw(rt, "segment")
			}
			spelt += segment
		}
		spelt += rapid.SampledFrom([]string{"", "/", ".json"}).Draw(rt, "suffix")

		call := wire.REST.Read(httptest.NewRequest(op.Method, "https://shop.example"+spelt, nil), nil, site)
		if !call.MayBe(op.Name) || call.Effect < op.Effect || call.KeyUse < op.KeyOnREST {
			rt.Fatalf("%s %s lost the protection of %s", op.Method, spelt, op.Name)
		}
		isPlain := spelt == plain || spelt == plain+".json" && path.Base(plain) == "c1"
		if (call.Operation == op.Name) != isPlain {
			rt.Fatalf("%s %s is %q", op.Method, spelt, call.Operation)
		}
	})
}

func TestAnIDCannotPassForAnotherOperation(t *testing.T) {
	site := wire.Site{StrippedPrefix: "/api", Endpoints: []string{"/api/orders/v1"}}
	for id, want := range map[string]string{
		"gid://shop/Cart/7": "get_cart",
		"orders":            "get_cart",
		"../orders/7":       "",
		"7/cancel":          "",
		`7\cancel`:          "",
		"..":                "",
	} {
		r := httptest.NewRequest("GET", "/orders/v1/carts/"+url.PathEscape(id), nil)
		Equal(t, id, wire.REST.Read(r, nil, site).Operation, want)
	}
}
