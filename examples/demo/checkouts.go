package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	checkoutCapability = "dev.ucp.shopping.checkout"
	createCheckouts    = `CREATE TABLE checkouts (id TEXT PRIMARY KEY, document BLOB NOT NULL)`
	saveCheckout       = `REPLACE INTO checkouts VALUES (?, ?)`
	lineItems          = `[{"item":{"id":"tea"},"quantity":2}]`
)

type checkout struct {
	UCP       json.RawMessage `json:"ucp"`
	ID        string          `json:"id"`
	OrderID   string          `json:"order_id"`
	Agent     string          `json:"agent"`
	Status    string          `json:"status"`
	Currency  string          `json:"currency"`
	LineItems json.RawMessage `json:"line_items"`
	Totals    [1]total        `json:"totals"`
}

type total struct {
	Type   string `json:"type"`
	Amount int    `json:"amount"`
}

func (c checkout) json() []byte {
	document, _ := json.Marshal(c) // its raw members are valid JSON
	return document
}

func (c checkout) event(status string) webhook.Event {
	order, _ := json.Marshal(map[string]string{"id": c.OrderID, "checkout_id": c.ID, "status": status})
	return webhook.NewEvent(order)
}

func search(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, []byte(`{"products":[{"id":"tea"}]}`))
}

func (m *merchant) create(w http.ResponseWriter, r *http.Request) {
	caller, _ := ucpsig.CallerFrom(r.Context())
	number := m.lastNumber.Add(1)
	c := checkout{
		UCP:       caller.UCP(checkoutCapability),
		ID:        fmt.Sprint("checkout_", number),
		OrderID:   fmt.Sprint("order_", number),
		Agent:     caller.Identity.Profile,
		Status:    "ready_for_complete",
		Currency:  "USD",
		LineItems: json.RawMessage(lineItems),
		Totals:    [1]total{{Type: "total", Amount: 1200}},
	}
	if err := m.save(r.Context(), c); err != nil {
		fail(w, r, err)
		return
	}
	reply(w, http.StatusCreated, c.json())
}

func (m *merchant) get(w http.ResponseWriter, r *http.Request) {
	c, err := m.callersCheckout(r)
	if err != nil {
		fail(w, r, err)
		return
	}
	reply(w, http.StatusOK, c.json())
}

func (m *merchant) complete(w http.ResponseWriter, r *http.Request) {
	c, err := m.callersCheckout(r)
	if err != nil {
		fail(w, r, err)
		return
	}
	if c.Status != "completed" {
		m.charges.Add(1) // a real shop calls its payment processor, with idempotency.KeyFrom as the key
		c.Status = "completed"
		if err := m.placeOrder(r.Context(), c); err != nil {
			fail(w, r, err)
			return
		}
	}
	reply(w, http.StatusOK, c.json())
}

// placeOrder commits the order, its answer and its event, or none of them.
func (m *merchant) placeOrder(ctx context.Context, c checkout) error {
	tx, err := m.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, saveCheckout, c.ID, c.json()); err != nil {
		return err
	}
	if err := m.store.SaveAnswer(ctx, tx, http.StatusOK, c.json()); err != nil {
		return err
	}
	caller, _ := ucpsig.CallerFrom(ctx)
	err = m.box.Enqueue(ctx, tx, caller.Platform.WebhookURL(), c.event("placed"))
	if _, noUsableURL := errors.AsType[*webhook.DeliveryError](err); err != nil && !noUsableURL {
		return err
	}
	return tx.Commit()
}

func (m *merchant) save(ctx context.Context, c checkout) error {
	_, err := m.db.ExecContext(ctx, saveCheckout, c.ID, c.json())
	return err
}

// document returns a checkout's JSON, or nil if there is none.
func (m *merchant) document(ctx context.Context, id string) ([]byte, error) {
	var document []byte
	err := m.db.QueryRowContext(ctx, `SELECT document FROM checkouts WHERE id = ?`, id).Scan(&document)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return document, err
}

var errNoCheckout = errors.New("no such checkout")

// callersCheckout hides other agents' checkouts. A signature says who is calling, and not what is theirs.
func (m *merchant) callersCheckout(r *http.Request) (checkout, error) {
	document, err := m.document(r.Context(), r.PathValue("id"))
	if err != nil {
		return checkout{}, err
	}
	if document == nil {
		return checkout{}, errNoCheckout
	}
	var c checkout
	if err := json.Unmarshal(document, &c); err != nil {
		return checkout{}, err
	}
	if caller, _ := ucpsig.CallerFrom(r.Context()); c.Agent != caller.Identity.Profile {
		return checkout{}, errNoCheckout
	}
	return c, nil
}

func reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) //nolint:gosec // JSON, and sent as such
}

func fail(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, errNoCheckout) {
		http.NotFound(w, r)
		return
	}
	log.Print(err)
	idempotency.MarkNotDone(r.Context()) // the retry runs, unless an answer was committed after all
	http.Error(w, "try again with the same Idempotency-Key", http.StatusServiceUnavailable)
}
