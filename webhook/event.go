package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/sfv"
)

// An Event is one snapshot of an order. Its JSON encoding is for storing it in a
// queue: the encoding is versioned, and keeps Body byte for byte.
type Event struct {
	// ID stays the same on every retry. In a received event it is the Webhook-Id
	// header if the signature covers that, or else the body's "event_id", or else empty.
	ID string `json:"id"`

	// Time is when the order changed. In a received event it is the Webhook-Timestamp
	// header, in Unix seconds or RFC 3339, if the signature covers that, or else zero.
	// Use it to drop a snapshot that is older than the one you have.
	Time time.Time `json:"time"`

	OrderID string `json:"order_id,omitempty"` // the ID that Body names
	Body    []byte `json:"body"`               // the whole order, as JSON

	// Queued is when delivery began. The longer ago that is, the longer the wait between
	// retries. If it is zero, Time is used. It is not sent.
	Queued time.Time `json:"queued,omitzero"`

	// Tenant says which of your shops the event is from, for SenderConfig.SignerFor and
	// HeadersFor. It is not sent.
	Tenant string `json:"tenant,omitempty"`
}

// NewEvent returns an event for an order's JSON, happening now. Its ID is the
// body's "event_id" if that can go in a header, and otherwise a random UUID.
func NewEvent(order []byte) Event {
	now := time.Now().UTC()
	e := Event{Time: now.Truncate(time.Second), Queued: now, Body: bytes.Clone(order)}
	if top, err := idMembers.Read(order); err == nil {
		e.ID = top.Text("event_id")
		e.OrderID, _ = agreedID(top, orderPaths) // the platform reports a body that names no order
	}
	if !isValidID(e.ID) {
		e.ID = uuid.NewString()
	}
	return e
}

// isValidID reports whether id can be sent as an Idempotency-Key and arrive unchanged.
func isValidID(id string) bool {
	if id == "" || len(id) > 255 {
		return false
	}
	_, isPrintable := sfv.Quote(id)
	return isPrintable && id == strings.TrimSpace(id)
}

const eventFormat = 1

// storedEvent has the body in base64, since a JSON column would tidy it.
type storedEvent struct {
	Format int `json:"format"`
	eventFields
}

// eventFields is Event without its methods.
type eventFields Event

// MarshalJSON encodes the event for storage. What a Sender posts is Body alone.
func (e Event) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedEvent{Format: eventFormat, eventFields: eventFields(e)})
}

// UnmarshalJSON loads what MarshalJSON wrote, in this release or an earlier one.
func (e *Event) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var s storedEvent
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	if s.Format != eventFormat {
		return fmt.Errorf("the stored event has format %d, and this release reads %d", s.Format, eventFormat)
	}
	*e = Event(s.eventFields)
	return nil
}

// EventFrom returns the event that a [Receiver] or a [ShopifyReceiver] accepted. Behind
// a Receiver, signature.IdentityFrom returns the business that signed it.
func EventFrom(ctx context.Context) (Event, bool) {
	e, ok := ctx.Value(ctxkey.Event).(Event)
	return e, ok
}
