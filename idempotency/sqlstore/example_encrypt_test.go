package sqlstore_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// An encryptedStore seals each response, and ties it to its key.
type encryptedStore struct {
	idempotency.Store
	aead cipher.AEAD
}

func (s encryptedStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return s.Store.Complete(ctx, c, s.aead.Seal(nil, nil, response, []byte(c.Key)))
}

func (s encryptedStore) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	record, err := s.Store.Claim(ctx, c)
	if err != nil || record.State != idempotency.Done {
		return record, err
	}
	record.Response, err = s.aead.Open(nil, nil, record.Response, []byte(c.Key))
	return record, err
}

// A Store that wraps another can encrypt responses, saved answers included.
func Example_encryption() {
	block := must(aes.NewCipher(make([]byte, 32))) // take the real key from your secret manager
	db := must(sql.Open("sqlite", ":memory:"))
	db.SetMaxOpenConns(1)
	store := must(sqlstore.New(context.Background(), sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
	encrypted := encryptedStore{Store: store, aead: must(cipher.NewGCMWithRandomNonce(block))}
	guard := must(idempotency.New(idempotency.Config{Store: encrypted}))

	agent := signaturetest.NewParty(new(testing.T), "https://agent.example/.well-known/ucp")
	shop := agent.Verifier("https://shop.example").Middleware(guard.Middleware(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			answer := []byte(`{"buyer":"Ann"}`)
			tx := must(db.BeginTx(r.Context(), nil))
			if err := store.SaveAnswer(r.Context(), tx, http.StatusOK, answer); err != nil {
				log.Fatal(err)
			}
			if err := tx.Commit(); err != nil {
				log.Fatal(err)
			}
			_, _ = w.Write(answer)
		})))
	for range 2 {
		w := agent.Do(shop, "POST", "https://shop.example/checkout-sessions", "{}", "Idempotency-Key", "k")
		fmt.Println(w.Body, w.Header()["Idempotent-Replayed"])
	}
	var readable int
	err := db.QueryRow(`SELECT count(*) FROM ucpsig_idempotency WHERE instr(response, CAST('"Ann"' AS BLOB))`).Scan(&readable)
	fmt.Println("rows that show the name:", must(readable, err))
	// Output:
	// {"buyer":"Ann"} []
	// {"buyer":"Ann"} [true]
	// rows that show the name: 0
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
