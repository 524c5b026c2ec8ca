package integration

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
)

func TestAgainstNPM(t *testing.T) { interoperate(t, nodePeer{Required: requestFields}) }

func TestNPMVerifiesTheDualAudienceSignature(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, agent, shop *jwk.PrivateKey) {
		origin := nodePeer{Required: append([]string{"signature-agent"}, requestFields...)}.serve(t, shop, agent.Public())
		Equal(t, "answer", ourCall(signature.SignerConfig{Key: agent, WebBotAuthForm: signature.FormUCP}, shop, origin), "201 "+interopBody)
		Contains(t, ourCall(signature.SignerConfig{Key: agent}, shop, origin), "status 401")
	})
}

// A nodePeer is the settings of peer/peer.js.
type nodePeer struct {
	Listen   string          `json:"listen"`
	URL      string          `json:"url"`
	Agent    string          `json:"agent"`
	Body     string          `json:"body"`
	Alg      string          `json:"alg"`
	Own      json.RawMessage `json:"own"`
	Theirs   jwk.PublicKey   `json:"theirs"`
	Required []string        `json:"required"`
}

func (p nodePeer) command(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey) *exec.Cmd {
	if _, err := os.Stat("peer/node_modules/http-message-signatures"); err != nil {
		missing(t, `http-message-signatures (run "npm ci" in peer/)`)
	}
	p.Alg, p.Own, p.Theirs = theirs.Algorithm().HTTPName(), Must(own.ExportJWK()), theirs
	return Command("peer", []string{"PEER=" + string(Must(json.Marshal(p)))}, program(t, "node"), "peer.js")
}

func (p nodePeer) serve(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey) string {
	address := FreeAddress()
	p.Listen = port(address)
	Start(t, p.command(t, own, theirs))
	Listening(t, address)
	return "http://" + address
}

func (p nodePeer) call(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey, url string) (string, error) {
	p.URL, p.Agent, p.Body = url, agentURL, interopBody
	out, err := p.command(t, own, theirs).Output()
	return string(out), err
}
