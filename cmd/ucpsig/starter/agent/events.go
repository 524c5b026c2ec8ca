package main

// This file receives order webhooks. ucpsig checks each one's signature and drops duplicates.

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// ownerOf goes by the checkout, because an event can arrive before the answer that names its order.
func (s *shopper) ownerOf(ctx context.Context, c webhook.Claim) (shop string, err error) {
	const query = `SELECT shop FROM purchases WHERE shop = $1 AND checkout_id = $2 AND checkout_id != ''`
	err = s.db.QueryRowContext(ctx, query, c.Signer, c.CheckoutID).Scan(&shop)
	if errors.Is(err, sql.ErrNoRows) {
		return "", webhook.ErrUnknownOrder
	}
	return shop, err
}

func (s *shopper) record(w http.ResponseWriter, r *http.Request) {
	shop, _ := signature.IdentityFrom(r.Context())
	event, _ := webhook.EventFrom(r.Context())
	const insert = `INSERT INTO events VALUES ($1, $2 ->> 'checkout_id', $3, $2)`
	if _, err := s.db.ExecContext(r.Context(), insert, shop.Profile, string(event.Body), event.OrderID); err != nil {
		log.Print("recording an event: ", err)
		w.WriteHeader(http.StatusServiceUnavailable) // the shop sends it again
	}
}

// awaitEvent returns the order's ID from its first event, which an earlier run may have recorded.
func (s *shopper) awaitEvent(ctx context.Context, p *purchase) (orderID string, err error) {
	const query = `SELECT order_id FROM events WHERE shop = $1 AND checkout_id = $2`
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		err = s.db.QueryRowContext(ctx, query, p.shop, p.checkoutID).Scan(&orderID)
		if !errors.Is(err, sql.ErrNoRows) {
			return orderID, err
		}
	}
	return "", errors.New("the order is placed, but its webhook has not come; run this again to wait longer")
}
