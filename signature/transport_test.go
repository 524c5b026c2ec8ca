package signature_test

import (
	"net/http"
	"net/url"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func TestAnOriginIsSchemeHostAndPort(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for location, want := range map[string]bool{
		"/b": true, "https://SHOP.example:443/b": true,
		"http://shop.example/b": false, "http://shop.example:443/b": false, "https://shop.example:8443/b": false, "https://a.shop.example/b": false,
	} {
		// The base says nothing of the request that it sent, or names where it really went.
		for _, reported := range []*http.Request{nil, {URL: Must(url.Parse("http://shop.example"))}} {
			var signed bool
			client := &http.Client{Transport: agent.Signer.Transport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				if signed = r.Header.Get("Signature") != ""; r.URL.Path == "/b" {
					return noContent(r)
				}
				return &http.Response{StatusCode: http.StatusTemporaryRedirect, Header: http.Header{"Location": {location}}, Body: http.NoBody, Request: reported}, nil
			}))}
			Must(client.Post(shop+"/a", "", nil))
			Equal(t, "signed for "+location, signed, want)
		}
	}
	r := Must(http.NewRequest("GET", shop, nil))
	r.Response = &http.Response{}
	Equal(t, "the signature after a redirect from nobody knows where", Must(agent.Signer.Transport(RoundTripFunc(noContent)).RoundTrip(r)).Request.Header.Get("Signature"), "")
}
