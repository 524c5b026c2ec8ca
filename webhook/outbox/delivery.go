package outbox

import (
	"cmp"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	// format 2 has the members of format 1. It keeps a release that ignores the column shop
	// from signing the event.
	format = 2

	eventFormat = 1 // the latest that webhook.Event writes
)

// A delivery is an event and its destination, as they are stored. One that was adopted
// from examples/cluster has no format number.
type delivery struct {
	Format int           `json:"format"`
	URL    string        `json:"url"`
	Event  webhook.Event `json:"event"`
}

var (
	errLaterFormat = errors.New("a later release stored the event, in a format that this one cannot read")
	errDamaged     = errors.New("the stored event is damaged")
)

// decode fails with errLaterFormat or errDamaged. It never quotes the row, which holds a body
// and a URL's query.
func decode(stored []byte) (delivery, error) {
	var d delivery
	err := json.Unmarshal(stored, &d)
	if err == nil && d.Format <= format && d.URL != "" && d.Event.ID != "" {
		return d, nil
	}
	// Only the format numbers are read, because a later format may change all the rest.
	var formats struct {
		Format int `json:"format"`
		Event  struct {
			Format int `json:"format"`
		} `json:"event"`
	}
	_ = json.Unmarshal(stored, &formats) // a member of another type is skipped
	if formats.Format > format || formats.Event.Format > eventFormat {
		return delivery{}, errLaterFormat
	}
	return delivery{}, errDamaged
}

// listed says where the parts of a stored delivery go in a list of events.
type listed struct {
	url   *string
	event *webhook.Event
}

// Scan implements [sql.Scanner]. A delivery that cannot be read is still listed.
func (l listed) Scan(column any) error {
	var stored sql.Null[[]byte]
	err := stored.Scan(column)
	d, _ := decode(stored.V)
	*l.url = d.address()
	*l.event = d.Event
	return err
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

// orderKey is what the events of one shop's order share. It is stored, so every release must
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
