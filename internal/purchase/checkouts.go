package purchase

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const maxTasks = 4096

// A Checker verifies the checkouts that one business sends under AP2. Nothing in a response
// can turn that off.
type Checker struct {
	business string
	profiles profile.Source

	// tasks has the hashed ids of the latest MCP tasks whose result is a checkout. In the
	// result of any other task, a checkout is told by its members.
	tasks *lru.Cache[[sha256.Size]byte, struct{}]
}

// NewChecker returns a Checker for the business at a profile URL.
func NewChecker(business string, profiles profile.Source) *Checker {
	tasks, _ := lru.New[[sha256.Size]byte, struct{}](maxTasks) // the size is positive
	return &Checker{business: business, profiles: profiles, tasks: tasks}
}

// check fails with a *signature.ResponseError, because the request may have run. In an event
// stream that error comes from reading the body. A nil Checker checks nothing.
func (c *Checker) check(ctx context.Context, operation *wire.Call, resp *http.Response) error {
	if c == nil {
		return nil
	}
	editor := wire.Editor{
		Strict: operation.OnCheckout() || operation.PollsTask(),
		Limit:  httpx.BodyLimit,
		Edit: func(status int, message []byte) ([]byte, error) {
			return nil, c.checkMessage(ctx, operation, status, wire.ReadMessage(message))
		},
	}
	return editor.Check(resp, func(err error) error {
		failure, ok := errors.AsType[*signature.Error](err)
		if !ok {
			failure = signature.NewError(ap2.CodeAuthorizationInvalid, err.Error(), nil)
		}
		return &signature.ResponseError{Status: resp.StatusCode, Header: resp.Header, Err: failure}
	})
}

func (c *Checker) checkMessage(ctx context.Context, operation *wire.Call, status int, message wire.Message) error {
	task, err := operation.TaskIn(message)
	if err != nil {
		return err
	}
	onCheckout := operation.OnCheckout() && !task.IsNotification
	if task.ID != "" {
		key := sha256.Sum256([]byte(task.ID))
		if task.IsNew {
			c.tasks.Add(key, struct{}{})
		}
		onCheckout = onCheckout || c.tasks.Contains(key)
	}
	visit := func(found wire.Found) ([]byte, error) { return found.JSON, c.verify(ctx, found) }
	_, err = wire.Finder{OnCheckout: onCheckout, Status: status, Visit: visit}.Replace(message)
	return err
}

func (c *Checker) verify(ctx context.Context, found wire.Found) error {
	if bytes.Equal(found.JSON, found.Original) { // that has been verified
		return nil
	}
	authorization, _ := jsonobj.String(found.Members.At("ap2", "merchant_authorization"))
	business, err := c.profiles.Profile(ctx, c.business, jws.KeyID(authorization))
	if err != nil {
		return signature.ProfileError(err)
	}
	if err := ap2.VerifyCheckout(found.JSON, business); err != nil {
		return err
	}
	// An older checkout has a good signature too, and a model may be shown only the text.
	if found.Original != nil && !bytes.Equal(signedPart(found.JSON), signedPart(found.Original)) {
		return errors.New("the checkout in the result's text is not the one in its structuredContent")
	}
	return nil
}

// signedPart returns what the signature of a checkout that has been verified covers.
func signedPart(checkout []byte) []byte {
	text, _ := canonical.Read(checkout)
	return text.Without("ap2")
}
