package integration

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

func pages() []string {
	return append(Must(fs.Glob(os.DirFS(Root()), "docs/*.md")), "README.md", "CHANGELOG.md", "SECURITY.md", "CONTRIBUTING.md")
}

// around is what a snippet may use without declaring it.
const around = `package docs

import (
	"context"
	"crypto"
	"database/sql"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/labstack/echo/v4"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/redisstore"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/diagnose"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

var (
	err                    error
	ctx                    context.Context
	t                      *testing.T
	r                      *http.Request
	mux                    *http.ServeMux
	client                 *http.Client
	api, tools, record     http.Handler
	body                   io.Reader
	merchantConfig         ucpsig.MerchantConfig
	shop                   *ucpsig.Merchant
	agent                  *ucpsig.Platform
	business               *ucpsig.Business
	tx                     *sql.Tx
	box                    *outbox.Outbox
	profileJSON, orderJSON []byte
	checkoutJSON           []byte
	key, next, botKey      *jwk.PrivateKey
	kms                    crypto.Signer
	published              *profile.Handler
	resolver               *profile.Resolver
	signer                 *signature.Signer
	verifier               *signature.Verifier
	responses              *signature.ResponseSigner
	id                     signature.Identity
	store                  idempotency.Store
	once                   *idempotency.Guard
	sender                 *webhook.Sender
	event                  webhook.Event
	db                     *sql.DB
	rdb                    redis.UniversalClient
	mcpServer              *mcp.Server
	signers                map[string]*signature.Signer
	partners               map[string]bool

	loadCheckout    func(context.Context, string) ([]byte, error)
	takeOrder       func(context.Context, string) (string, error)
	protect         func(http.Handler) http.Handler
	ownerOf         func(context.Context, webhook.Claim) (string, error)
	lookUpToken     func(context.Context, string) (string, string, error)
)

func snippet() {
%s
}`

// TestSnippetsCompile lets a fragment leave variables and imports unused, but
// not a whole program.
func TestSnippetsCompile(t *testing.T) {
	files := token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		out, err := Command("", nil, "go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(out)))
	})
	checked := 0
	for _, page := range pages() {
		for _, source := range Blocks(Page(page), "go") {
			fragment := !strings.HasPrefix(source, "package ")
			if checked++; fragment {
				source = fmt.Sprintf(around, source)
			}
			file, err := parser.ParseFile(files, page, source, 0)
			NoError(t, err)
			_, _ = (&types.Config{Importer: imports, Error: func(err error) {
				if problem, _ := errors.AsType[types.Error](err); !fragment || !strings.Contains(problem.Msg, "and not used") {
					t.Error(err)
				}
			}}).Check("docs", files, []*ast.File{file}, nil)
		}
	}
	Equal(t, "snippets were found", checked > 0, true)
}

// TestProfilesInTheDocsAreValid finds them in JSON blocks and in Go's raw strings.
func TestProfilesInTheDocsAreValid(t *testing.T) {
	checked := 0
	for _, page := range pages() {
		for _, match := range regexp.MustCompile("(?:`|```json\n)(\\{\\s*\"ucp\"[^`]*)`").FindAllStringSubmatch(Page(page), -1) {
			if strings.Contains(match[1], `"messages"`) { // a response
				continue
			}
			checked++
			if err := profile.Validate([]byte(match[1]), profile.Business); err != nil && profile.Validate([]byte(match[1]), profile.Platform) != nil {
				t.Errorf("%s: %s: %v", page, match[1], err)
			}
		}
	}
	Equal(t, "profiles were found", checked > 0, true)
}

func TestDocsNameWhatExists(t *testing.T) {
	var tests strings.Builder
	NoError(t, fs.WalkDir(os.DirFS(Root()), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(Page(path))
		}
		return err
	}))
	for _, page := range pages() {
		for _, name := range regexp.MustCompile(`\b(Test|Fuzz|Benchmark)[A-Z]\w+`).FindAllString(Page(page), -1) {
			Equal(t, page+": "+name+" exists", strings.Contains(tests.String(), "func "+name+"("), true)
		}
		for _, link := range regexp.MustCompile(`(?:^|\s)\[[^]]+\]\(([^:#)]+)(#[^)]*)?\)`).FindAllStringSubmatch(Page(page), -1) {
			_, err := os.Stat(filepath.Join(Root(), filepath.Dir(page), link[1]))
			if Equal(t, page+": link", err, nil); err == nil && link[2] != "" {
				Contains(t, anchors(Page(filepath.Join(filepath.Dir(page), link[1]))), link[2]+" ")
			}
		}
	}
}

// anchors lists the fragments that lead to a page's headings.
func anchors(page string) (list string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^a-z0-9 -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		list += "#" + strings.ReplaceAll(words, " ", "-") + " "
	}
	return list
}
