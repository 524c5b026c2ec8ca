package shop

// This file has the catalog, and checkouts and orders with the members that UCP requires.
// Amounts are in cents.

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	checkoutCapability = "dev.ucp.shopping.checkout"
	orderCapability    = "dev.ucp.shopping.order"

	maxLines    = 100
	maxQuantity = 1000
)

var catalog = map[string]item{
	"item_1": {ID: "item_1", Title: "Green tea", Price: 600},
}

type item struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Price int64  `json:"price"`
}

type total struct {
	Type   string `json:"type"`
	Amount int64  `json:"amount"`
}

// totals is where tax and shipping would go, between these two.
func totals(subtotal int64) []total {
	return []total{{Type: "subtotal", Amount: subtotal}, {Type: "total", Amount: subtotal}}
}

type checkout struct {
	UCP       json.RawMessage `json:"ucp,omitempty"`
	ID        string          `json:"id"`
	Status    string          `json:"status"`
	Currency  string          `json:"currency"`
	LineItems []lineItem      `json:"line_items"`
	Totals    []total         `json:"totals"`
	Links     []link          `json:"links"`
	Messages  []message       `json:"messages,omitempty"`
	Payment   json.RawMessage `json:"payment,omitempty"`
	Order     *orderLink      `json:"order,omitempty"`
}

type lineItem struct {
	ID       string  `json:"id"`
	Item     item    `json:"item"`
	Quantity int64   `json:"quantity"`
	Totals   []total `json:"totals"`
}

// A link leads to a page such as your "privacy_policy" or "terms_of_service".
type link struct {
	Type string `json:"type"`
	URL  string `json:"url"`
}

type message struct {
	Type     string `json:"type"`
	Code     string `json:"code"`
	Content  string `json:"content"`
	Severity string `json:"severity"`
}

type orderLink struct {
	ID           string `json:"id"`
	PermalinkURL string `json:"permalink_url"`
}

// priceCheckout makes a checkout from a request to create or update one. The request gives only
// item IDs and quantities. Prices come from the catalog.
func priceCheckout(id string, body io.Reader) (checkout, error) {
	var request struct {
		LineItems []lineItem `json:"line_items"`
	}
	if !decode(body, &request) || len(request.LineItems) > maxLines {
		return checkout{}, badRequest(fmt.Sprintf("the body must be a checkout in JSON, of %d lines at most", maxLines))
	}
	c := checkout{ID: id, Status: "incomplete", Currency: "USD", LineItems: []lineItem{}, Links: []link{}}
	var subtotal int64
	for i, line := range request.LineItems {
		if line.Quantity < 1 || line.Quantity > maxQuantity {
			return checkout{}, badRequest(fmt.Sprintf("a quantity must be from 1 to %d", maxQuantity))
		}
		product, isSold := catalog[line.Item.ID]
		if !isSold {
			c.addError("item_unavailable", fmt.Sprintf("The item on line %d is not sold here.", i+1))
			continue
		}
		amount := product.Price * line.Quantity
		subtotal += amount
		priced := lineItem{ID: fmt.Sprint("line_", i+1), Item: product, Quantity: line.Quantity, Totals: totals(amount)}
		c.LineItems = append(c.LineItems, priced)
	}
	c.Totals = totals(subtotal)
	if len(request.LineItems) == 0 {
		c.addError("missing", "Add an item, such as item_1, to line_items.")
	}
	if len(c.Messages) == 0 {
		c.Status = "ready_for_complete"
	}
	return c, nil
}

// readPayment returns what a request to complete a checkout pays with.
func readPayment(body io.Reader) (json.RawMessage, error) {
	var request struct {
		Payment     json.RawMessage `json:"payment"`
		PaymentData json.RawMessage `json:"payment_data"` // in release 2026-01-11
	}
	if !decode(body, &request) {
		return nil, badRequest("the body must be a JSON object")
	}
	if request.Payment == nil {
		return request.PaymentData, nil
	}
	return request.Payment, nil
}

func (c checkout) total() int64 { return c.Totals[len(c.Totals)-1].Amount }

func (c *checkout) addError(code, content string) {
	c.Messages = append(c.Messages, message{Type: "error", Code: code, Content: content, Severity: "recoverable"})
}

// shownTo adds what depends on the caller's release.
func (c checkout) shownTo(caller ucpsig.Caller) checkout {
	c.UCP = caller.UCP(checkoutCapability) // it has the payment handlers of your profile
	if caller.Version == "2026-01-11" {    // but this release has them here, so list them here too
		c.Payment = json.RawMessage(`{"handlers":[]}`)
	}
	return c
}

type order struct {
	UCP          json.RawMessage `json:"ucp,omitempty"`
	ID           string          `json:"id"`
	CheckoutID   string          `json:"checkout_id"`
	PermalinkURL string          `json:"permalink_url"`
	Currency     string          `json:"currency"`
	LineItems    []orderLine     `json:"line_items"`
	Totals       []total         `json:"totals"`
	Fulfillment  struct{}        `json:"fulfillment"` // shipments go here

	// January's releases want these two in a webhook.
	EventID     string    `json:"event_id,omitempty"`
	CreatedTime time.Time `json:"created_time,omitzero"`
}

type orderLine struct {
	ID       string   `json:"id"`
	Item     item     `json:"item"`
	Quantity progress `json:"quantity"`
	Totals   []total  `json:"totals"`
	Status   string   `json:"status"`
}

type progress struct {
	Total     int64 `json:"total"`
	Fulfilled int64 `json:"fulfilled"`
}

func newOrder(c checkout) order {
	o := order{ID: c.Order.ID, CheckoutID: c.ID, PermalinkURL: c.Order.PermalinkURL, Currency: c.Currency, Totals: c.Totals}
	for _, line := range c.LineItems {
		o.LineItems = append(o.LineItems, orderLine{
			ID:       line.ID,
			Item:     line.Item,
			Quantity: progress{Total: line.Quantity},
			Totals:   line.Totals,
			Status:   "processing",
		})
	}
	return o
}

func (o order) shownTo(caller ucpsig.Caller) order {
	o.UCP = caller.UCP(orderCapability)
	return o
}

func (o order) eventFor(caller ucpsig.Caller) order {
	o.EventID = "event_" + rand.Text()
	o.CreatedTime = time.Now().UTC()
	return o.shownTo(caller)
}

func decode[T any](body io.Reader, request *T) (ok bool) {
	data, err := io.ReadAll(body) // ucpsig has limited its size
	return err == nil && json.Unmarshal(data, request) == nil
}

func encode[T checkout | order](document T) string {
	data, _ := json.Marshal(document) // these two types cannot fail
	return string(data)
}

func badRequest(content string) error {
	return signature.NewError(signature.CodeInvalidRequest, content, nil)
}
