package shop

// This file has the shop's operations. Before one runs, ucpsig has verified the caller, checked
// that what the call names is theirs, and made sure that no other call is changing that checkout.

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// Schema makes the table of checkouts and orders, on SQLite or PostgreSQL.
const Schema = `CREATE TABLE IF NOT EXISTS resources (
	kind     TEXT NOT NULL,
	id       TEXT NOT NULL,
	owner    TEXT NOT NULL,
	document TEXT NOT NULL,
	PRIMARY KEY (kind, id))`

const saveResource = `INSERT INTO resources VALUES ($1, $2, $3, $4)
	ON CONFLICT (kind, id) DO UPDATE SET document = excluded.document`

// A Shop sells the catalog. Its Store and its Outbox must be in the same database as DB.
type Shop struct {
	Origin string
	DB     *sql.DB
	Store  *sqlstore.Store
	Outbox *outbox.Outbox

	// Charge takes the money. It must pass key on as the processor's idempotency key, because
	// it is called again after a crash. It returns ErrDeclined only if no money has moved.
	Charge func(ctx context.Context, key string, amount int64, payment json.RawMessage) error
}

// ErrDeclined lets the buyer try another payment.
var ErrDeclined = errors.New("the payment was declined")

// Owner says whose a checkout or an order is, or "" if there is none.
func (s *Shop) Owner(ctx context.Context, r ucpsig.Resource) (owner string, err error) {
	const query = `SELECT owner FROM resources WHERE kind = $1 AND id = $2`
	err = s.DB.QueryRowContext(ctx, query, r.Kind, r.ID).Scan(&owner)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return owner, err
}

// Document returns the stored JSON of a checkout or an order.
func (s *Shop) Document(ctx context.Context, kind, id string) (document []byte, err error) {
	const query = `SELECT document FROM resources WHERE kind = $1 AND id = $2`
	err = s.DB.QueryRowContext(ctx, query, kind, id).Scan(&document)
	return document, err
}

// API returns the routes, for Merchant.REST to protect.
func (s *Shop) API() http.Handler {
	api := http.NewServeMux()
	api.Handle("POST /ucp/checkout-sessions", handle(checkoutCapability, http.StatusCreated, s.create))
	api.Handle("GET /ucp/checkout-sessions/{id}", handle(checkoutCapability, http.StatusOK, s.get))
	api.Handle("PUT /ucp/checkout-sessions/{id}", handle(checkoutCapability, http.StatusOK, s.update))
	api.Handle("POST /ucp/checkout-sessions/{id}/complete", handle(checkoutCapability, http.StatusOK, s.complete))
	api.Handle("POST /ucp/checkout-sessions/{id}/cancel", handle(checkoutCapability, http.StatusOK, s.cancel))
	api.Handle("GET /ucp/orders/{id}", handle(orderCapability, http.StatusOK, s.getOrder))
	return api
}

// An operation returns its answer's body, a *signature.Error to refuse the call, or a failure.
type operation func(r *http.Request, caller ucpsig.Caller) ([]byte, error)

func handle(capability string, status int, run operation) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		caller, _ := ucpsig.CallerFrom(r.Context())
		if caller.Capabilities[capability] == "" {
			_, _ = w.Write(caller.Incompatible(capability))
			return
		}
		answer, err := run(r, caller)
		if refusal, ok := errors.AsType[*signature.Error](err); ok {
			refusal.ServeHTTP(w, r)
			return
		}
		if err != nil {
			slog.Error("request failed", "operation", caller.Operation, "error", err)
			// The retry runs, unless the commit went through after all. There is no
			// Retry-After, which would say that nothing was charged.
			idempotency.MarkNotDone(r.Context())
			http.Error(w, "try again with the same Idempotency-Key", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(status)
		_, _ = w.Write(answer)
	}
}

func (s *Shop) create(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	c, err := priceCheckout("checkout_"+rand.Text(), r.Body)
	if err != nil {
		return nil, err
	}
	return s.commit(r.Context(), caller, http.StatusCreated, c)
}

func (s *Shop) get(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	c, err := load[checkout](s, r, "checkout")
	if err != nil {
		return nil, err
	}
	return json.Marshal(c.shownTo(caller))
}

func (s *Shop) update(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	old, err := s.openCheckout(r)
	if err != nil {
		return nil, err
	}
	c, err := priceCheckout(old.ID, r.Body)
	if err != nil {
		return nil, err
	}
	return s.commit(r.Context(), caller, http.StatusOK, c)
}

func (s *Shop) cancel(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	c, err := s.openCheckout(r)
	if err != nil {
		return nil, err
	}
	c.Status = "canceled"
	c.Messages = nil
	return s.commit(r.Context(), caller, http.StatusOK, c)
}

func (s *Shop) complete(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	c, err := s.openCheckout(r)
	if err != nil {
		return nil, err
	}
	payment, err := readPayment(r.Body)
	if err != nil {
		return nil, err
	}
	if c.Status != "ready_for_complete" { // its messages say why
		return json.Marshal(c.shownTo(caller))
	}

	key, _ := idempotency.KeyFrom(r.Context())
	err = s.Charge(r.Context(), key, c.total(), payment)
	if errors.Is(err, ErrDeclined) {
		c.addError("payment_failed", "The payment was declined.")
		return json.Marshal(c.shownTo(caller))
	}
	if err != nil {
		return nil, err
	}
	id := "order_" + rand.Text()
	c.Status = "completed"
	c.Order = &orderLink{ID: id, PermalinkURL: s.Origin + "/orders/" + id} // a page of your site
	return s.commit(r.Context(), caller, http.StatusOK, c)
}

func (s *Shop) getOrder(r *http.Request, caller ucpsig.Caller) ([]byte, error) {
	o, err := load[order](s, r, "order")
	if err != nil {
		return nil, err
	}
	return json.Marshal(o.shownTo(caller))
}

// load returns what the request's path names.
func load[T checkout | order](s *Shop, r *http.Request, kind string) (resource T, err error) {
	document, err := s.Document(r.Context(), kind, r.PathValue("id"))
	if err != nil {
		return resource, err
	}
	err = json.Unmarshal(document, &resource)
	return resource, err
}

// openCheckout refuses a finished checkout. So does ucpsig, but it forgets after two days.
func (s *Shop) openCheckout(r *http.Request) (checkout, error) {
	c, err := load[checkout](s, r, "checkout")
	if c.Status == "completed" || c.Status == "canceled" {
		code := signature.Code("already_" + c.Status)
		return c, &signature.Error{Status: http.StatusConflict, Code: code, Message: "this checkout is " + c.Status}
	}
	return c, err
}

// commit saves a checkout, its answer, and any order with its event, or none of them.
func (s *Shop) commit(ctx context.Context, caller ucpsig.Caller, status int, c checkout) ([]byte, error) {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, saveResource, "checkout", c.ID, caller.Owner, encode(c)); err != nil {
		return nil, err
	}
	if c.Order != nil {
		if err := s.placeOrder(ctx, tx, caller, newOrder(c)); err != nil {
			return nil, err
		}
	}
	answer := []byte(encode(c.shownTo(caller)))
	if err := s.Store.SaveAnswer(ctx, tx, status, answer); err != nil {
		return nil, err
	}
	return answer, tx.Commit()
}

func (s *Shop) placeOrder(ctx context.Context, tx *sql.Tx, caller ucpsig.Caller, o order) error {
	if _, err := tx.ExecContext(ctx, saveResource, "order", o.ID, caller.Owner, encode(o)); err != nil {
		return err
	}
	event := webhook.NewEvent([]byte(encode(o.eventFor(caller))))
	err := s.Outbox.Enqueue(ctx, tx, caller.Platform.WebhookURL(), event)
	if _, hasNoUsableURL := errors.AsType[*webhook.DeliveryError](err); hasNoUsableURL {
		return nil // that is the platform's choice, and must not cost the sale
	}
	return err
}
