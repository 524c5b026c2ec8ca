package main

// This file makes a purchase. Its idempotency keys are saved before any call, so that after a
// crash the same calls are made again. ucpsig then finds out whether the payment has run.

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/signature"
)

const schema = `CREATE TABLE IF NOT EXISTS purchases (
	shop        TEXT NOT NULL, -- its profile URL
	name        TEXT NOT NULL,
	version     TEXT NOT NULL, -- the UCP release that the purchase began under
	create_key  TEXT NOT NULL,
	pay_key     TEXT NOT NULL,
	checkout_id TEXT NOT NULL DEFAULT '',
	status      TEXT NOT NULL DEFAULT '',
	PRIMARY KEY (shop, name));
CREATE TABLE IF NOT EXISTS events (shop TEXT, checkout_id TEXT, order_id TEXT, document TEXT)`

type shopper struct {
	agent *ucpsig.Platform
	db    *sql.DB
}

type purchase struct {
	shop, name, version string
	createKey, payKey   string
	checkoutID, status  string
}

// buy takes a purchase as far as it can go. After an error, call it again with the same name.
func (s *shopper) buy(ctx context.Context, shop, name string) (*purchase, error) {
	p, err := s.findOrBegin(ctx, shop, name)
	if err != nil {
		return nil, err
	}
	business, err := s.agent.DiscoverVersion(ctx, shop, p.version)
	if err != nil {
		return nil, err
	}
	if p.checkoutID == "" {
		keyed := signature.WithIdempotencyKey(ctx, p.createKey)
		if err := s.call(keyed, business, p, "POST", "/checkout-sessions", cart(p.version)); err != nil {
			return nil, err
		}
	}
	path := "/checkout-sessions/" + url.PathEscape(p.checkoutID)
	switch p.status {
	case "ready_for_complete":
		keyed, unknown := ucpsig.Track(signature.WithIdempotencyKey(ctx, p.payKey))
		err = s.call(keyed, business, p, "POST", path+"/complete", payment(p.version))
		if doubt := unknown(); doubt != nil {
			return nil, fmt.Errorf("the buyer may have paid, so run this again later: %w", doubt)
		}
	case "complete_in_progress", "requires_escalation": // the shop or the buyer was still at work
		err = s.call(ctx, business, p, "GET", path, "")
	}
	return p, err
}

// findOrBegin returns the saved purchase, which it makes if there is none.
func (s *shopper) findOrBegin(ctx context.Context, shop, name string) (*purchase, error) {
	business, err := s.agent.Discover(ctx, shop)
	if err != nil {
		return nil, err
	}
	p := &purchase{shop: business.ProfileURL, name: name}
	const insert = `INSERT INTO purchases (shop, name, version, create_key, pay_key) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT DO NOTHING`
	_, err = s.db.ExecContext(ctx, insert, p.shop, name, business.Version, uuid.NewString(), uuid.NewString())
	if err != nil {
		return nil, err
	}
	const query = `SELECT version, create_key, pay_key, checkout_id, status FROM purchases WHERE shop = $1 AND name = $2`
	err = s.db.QueryRowContext(ctx, query, p.shop, name).Scan(&p.version, &p.createKey, &p.payKey, &p.checkoutID, &p.status)
	return p, err
}

// A key must always be sent with the same bytes. So if these two bodies come to depend on more
// than the release, save them with the purchase.

func cart(version string) string {
	if version < "2026-04-08" { // January's shops ask for more
		return `{"line_items":[{"item":{"id":"item_1","title":"Green tea"},"quantity":1}],"currency":"USD","payment":{}}`
	}
	return `{"line_items":[{"item":{"id":"item_1"},"quantity":1}]}`
}

// payment has no instrument. A real one comes from one of the checkout's payment handlers.
func payment(version string) string {
	if version == "2026-01-11" {
		return `{"payment_data":{},"risk_signals":{}}`
	}
	return `{"payment":{}}`
}

// call sends one request, and saves the checkout that the shop answers with.
func (s *shopper) call(ctx context.Context, business *ucpsig.Business, p *purchase, method, path, body string) error {
	if business.RESTEndpoint() == "" {
		return fmt.Errorf("%s has no REST endpoint for shopping, and this program does not speak MCP", p.shop)
	}
	r, err := http.NewRequestWithContext(ctx, method, business.RESTEndpoint()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := business.Client().Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	c, err := readCheckout(resp)
	if err != nil {
		return err
	}
	for _, message := range c.Messages {
		log.Printf("the shop says %q", message.Content)
	}
	p.checkoutID = c.ID
	p.status = c.Status
	const update = `UPDATE purchases SET checkout_id = $1, status = $2 WHERE shop = $3 AND name = $4`
	_, err = s.db.ExecContext(ctx, update, c.ID, c.Status, p.shop, p.name)
	return err
}

type checkout struct {
	UCP        struct{ Status string }
	ID, Status string
	Messages   []struct{ Content string }
}

// readCheckout looks at the body too, because UCP sends many errors with status 200.
func readCheckout(resp *http.Response) (c checkout, err error) {
	answer, err := io.ReadAll(io.LimitReader(resp.Body, 4<<20))
	if err != nil {
		return c, err
	}
	err = json.Unmarshal(answer, &c)
	isCheckout := err == nil && c.UCP.Status != "error" && c.ID != "" && c.Status != ""
	if resp.StatusCode/100 != 2 || !isCheckout {
		return c, fmt.Errorf("the shop answered %d with no checkout: %#.1000q", resp.StatusCode, answer)
	}
	return c, nil
}
