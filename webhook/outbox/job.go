package outbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	format = 1
	kind   = "ucpsig_event"

	// Each receiver has a River queue with this prefix, so that it fills only its own
	// workers. Digits follow it, which every collation sorts before "z".
	queuePrefix = "ucpsig_outbox_"
)

// A delivery is a job's arguments, and so a stored format. Jobs that were adopted
// from examples/cluster have no format number.
type delivery struct {
	Format int           `json:"format"`
	URL    string        `json:"url"`
	Event  webhook.Event `json:"event"`
}

func (delivery) Kind() string { return kind }

// undecoded keeps River from decoding a job, since it discards one that it cannot read.
type undecoded struct{}

func (undecoded) Kind() string { return kind }

func decode(args []byte) (delivery, error) {
	var d delivery
	if err := json.Unmarshal(args, &d); err != nil || d.Format > format {
		return delivery{}, fmt.Errorf("the stored event is not in format %d; a later release may have written it", format)
	}
	return d, nil
}

// to returns the URL in normal form. An adopted job may have a malformed one, which
// its first attempt reports.
func (d delivery) to() *url.URL {
	to, _ := httpx.ParseURL(d.URL)
	return cmp.Or(to, new(url.URL))
}

// address is the URL without its query, which can hold a secret.
func (d delivery) address() string {
	to := d.to()
	to.RawQuery, to.ForceQuery = "", false
	return to.String()
}

// place returns the receiver's queue, and the key that the events of one order share.
// Both are stored, so they must be computed the same way by every release.
func (d delivery) place() (queue string, order int64) {
	to := d.to()
	to.Path = cmp.Or(to.Path, "/")
	queue = fmt.Sprintf("%s%019d_%019d", queuePrefix, hash(to.Host), hash(to.Path))
	return queue, hash(fmt.Sprintf("%x %x %x", d.Event.Tenant, to.String(), cmp.Or(d.Event.OrderID, d.Event.ID)))
}

// hostOf returns the part of a queue's name that all receivers on one host share.
func hostOf(queue string) string { return queue[:min(len(queue), len(queuePrefix)+19)] }

// hash may collide, which would only make two orders or receivers take turns.
func hash(text string) int64 {
	sum := sha256.Sum256([]byte(text))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1) //nolint:gosec // 63 bits fit
}
