package profile_test

import (
	"encoding/json"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

func TestParseDocument(t *testing.T) {
	key := string(Must(json.Marshal(newKey("k").Public())))
	for rest, found := range map[string]bool{
		`"keys":[K]`: true, `"signing_keys":[K]`: true, `"keys":null,"signing_keys":[K]`: true, `"keys":[K],"Keys":7,"signing_keys":7`: true,
		`"keys":[],"signing_keys":[K]`: false, `"KEYS":[K]`: false,
	} {
		doc := Must(profile.Parse([]byte(`{"ucp":{"version":"1"},` + strings.ReplaceAll(rest, "[K]", "["+key+"]") + `}`)))
		_, err := doc.Keys().Find("k")
		Equal(t, rest, err == nil, found)
	}
	for text, want := range map[string]string{
		`[]`: "not a JSON object", minimal + "x": "not a JSON object", `{"UCP":{"version":"1"}}`: `"ucp"`, `{"ucp":{"version":1}}`: "ucp.version",
		`{"ucp":{"version":"1"},"keys":{}}`:                                  "not a JSON array",
		`{"ucp":{"version":"1"},"keys":[],"keys":[]}`:                        "twice",
		`{"ucp":{"version":"1"},"keys":[` + strings.Repeat("0,", 64) + `0]}`: "more than 64 keys",
		minimal + strings.Repeat(" ", 256<<10):                               "larger than",
	} {
		_, err := profile.Parse([]byte(text))
		is(t, err, profile.ErrMalformed)
		ErrorContains(t, err, want)
	}
	doc := Must(profile.Parse([]byte(`{"ucp":{"version":"1","capabilities":{"dev.ucp.shopping.order":[7,{},{"config":{"webhook_url":"https://p.example/h?k=1"}}]}}}`)))
	Equal(t, "webhook URL", doc.WebhookURL(), "https://p.example/h?k=1")
	Equal(t, "a nil document's webhook URL", (*profile.Document)(nil).WebhookURL(), "")
}

func FuzzParseDocument(f *testing.F) {
	for _, c := range Cases(f, "request") {
		f.Add([]byte(c.Profile))
	}
	keys := public(newKey("k"))
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := profile.Parse(data)
		if err != nil {
			is(t, err, profile.ErrMalformed)
			return
		}
		if h, err := profile.NewHandler(profile.HandlerConfig{Document: data, Keys: keys}); err == nil {
			Equal(t, "published key", Must(h.Document().Keys().Find("k")).Thumbprint(), keys[0].Thumbprint())
			Equal(t, "webhook URL", h.Document().WebhookURL(), doc.WebhookURL())
		}
	})
}
