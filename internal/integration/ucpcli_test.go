package integration

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

const ucpCLI = "peer/node_modules/@shopify/ucp-cli/dist/bin.js"

// nodeForCLI returns a Node.js that is new enough for ucp-cli.
func nodeForCLI(t *testing.T) string {
	if _, err := os.Stat(ucpCLI); err != nil {
		missing(t, `@shopify/ucp-cli (run "npm ci" in peer/)`)
	}
	node := program(t, cmp.Or(os.Getenv("UCPSIG_NODE"), "node"))
	if exec.Command(node, "-e", `const [major, minor] = process.versions.node.split(".").map(Number); process.exit(major * 1000 + minor < 22019 ? 1 : 0)`).Run() != nil {
		missing(t, "Node.js 22.19 or later (name it in UCPSIG_NODE)")
	}
	return node
}

// ucp-cli signs nothing, names its profile only in meta, opens no session, and accepts only JSON.
func TestShopifysCLICompletesACheckoutWithAToken(t *testing.T) {
	node, agent := nodeForCLI(t), newBuyingAgent(t)
	for name, replyInJSON := range map[string]bool{"JSON": true, "event stream": false} {
		t.Run(name, func(t *testing.T) {
			shop := serveToolShop(t, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: replyInJSON}, func(cfg *ucpsig.MerchantConfig) {
				cfg.Authenticate = func(r *http.Request) (ucpsig.Credentials, error) {
					if r.Header.Get("Authorization") != "Bearer good" {
						return ucpsig.Credentials{}, errors.New("unknown token")
					}
					return ucpsig.Credentials{Profile: agent.url, Subject: "ann"}, nil
				}
			})
			home := t.TempDir()
			complete := func(token string) string {
				cmd := exec.CommandContext(t.Context(), node, ucpCLI, "checkout", "complete", "c", "--business", shop.origin,
					"--header", "Authorization: Bearer "+token, "--format", "json")
				// With no proxy, no update check and a profile of our own, it calls only loopback.
				cmd.Env = []string{"HOME=" + home, "NO_UPDATE_NOTIFIER=1", "UCP_TEST_ALLOW_INSECURE_LOCALHOST=true", "UCP_AGENT_PROFILE_URL=" + agent.url}
				out, _ := cmd.CombinedOutput() // the text says what happened
				return string(out)
			}
			paid := complete("good")
			Contains(t, paid, `"c/1"`)
			Contains(t, paid, agent.url+" ann "+thisRelease)
			Contains(t, complete("bad"), "AUTH_REQUIRED")
			Equal(t, "charges", shop.count("c"), 1)
		})
	}
}
