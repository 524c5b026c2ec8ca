package outbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/webhook"
)

// format 2 has the members of format 1. It keeps a release that ignores the column shop from
// signing the event.
const format = 2

// A delivery is an event and its destination, as they are stored. One that was adopted
// from examples/cluster has no format number.
type delivery struct {
	Format int           `json:"format"`
	URL    string        `json:"url"`
	Event  webhook.Event `json:"event"`
}

func decode(stored []byte) (delivery, error) {
	var d delivery
	err := json.Unmarshal(stored, &d)
	if err != nil || d.Format > format {
		return delivery{}, fmt.Errorf("the stored event is not in format %d; a later release may have written it", format)
	}
	return d, nil
}

// to returns the URL in normal form. An adopted event may have a malformed one, which
// its first attempt reports.
func (d delivery) to() *url.URL {
	to, _ := httpx.ParseURL(d.URL)
	return cmp.Or(to, new(url.URL))
}

// address is the URL without its query, which can hold a secret.
func (d delivery) address() string {
	to := d.to()
	to.RawQuery = ""
	to.ForceQuery = false
	return to.String()
}

// orderKey is what the events of one order share. It is stored, so every release must
// compute it the same way.
func (d delivery) orderKey() int64 {
	to := d.to()
	to.Path = cmp.Or(to.Path, "/")
	return hash(fmt.Sprintf("%x %x %x", d.Event.Tenant, to.String(), cmp.Or(d.Event.OrderID, d.Event.ID)))
}

// receiver names the URL's host and path. It is stored too.
func (d delivery) receiver() string {
	to := d.to()
	return fmt.Sprintf("%019d_%019d", hash(to.Host), hash(cmp.Or(to.Path, "/")))
}

// hostOf returns the part of a receiver's name that all receivers on one host share.
func hostOf(receiver string) string {
	host, _, _ := strings.Cut(receiver, "_")
	return host
}

// hash may collide, which would only make two orders or receivers take turns.
func hash(text string) int64 {
	sum := sha256.Sum256([]byte(text))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1) //nolint:gosec // 63 bits fit
}
