package webhook

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// Where senders put an ID: today at the top, and earlier in an "order" envelope.
var (
	orderPaths    = []string{"id", "order.id", "order_id"}
	checkoutPaths = []string{"checkout_id", "order.checkout_id"}
	idMembers     = jsonobj.Select(slices.Concat(orderPaths, checkoutPaths, []string{"event_id"})...)
)

var errNotString = errors.New("must be a string, in double quotes")

// readOrder returns what the body claims, and its event_id.
func readOrder(body []byte) (claim Claim, eventID string, err error) {
	top, err := idMembers.Read(body)
	if err != nil {
		return Claim{}, "", fmt.Errorf("the body is %w", err)
	}
	orderID, err := agreedID(top, orderPaths)
	switch {
	case errors.Is(err, errNotString):
		return Claim{}, "", fmt.Errorf("the order's %w", err)
	case err != nil:
		return Claim{}, "", fmt.Errorf("the body is ambiguous about its order: %w", err)
	case orderID == "":
		return Claim{}, "", errors.New(`the body names no order; send the whole order, with its "id" at the top level`)
	}
	checkoutID, _ := agreedID(top, checkoutPaths) // an ambiguous one proves nothing, and stays empty
	return Claim{OrderID: orderID, CheckoutID: checkoutID}, top.Text("event_id"), nil
}

// agreedID returns the ID that the body has at any of paths, or "" if it has none. It fails
// wherever the application could read another ID than the one whose owner we checked.
func agreedID(top jsonobj.Fields, paths []string) (string, error) {
	var id, foundAt string
	for _, path := range paths {
		value, err := top.Only(path)
		if err != nil {
			return "", err
		}
		if value == nil {
			continue
		}
		text, ok := jsonobj.String(value)
		switch {
		case !ok:
			return "", fmt.Errorf("%q %w", path, errNotString)
		case strings.ContainsRune(text, utf8.RuneError): // parsers mend bad text differently
			return "", fmt.Errorf("%q is not a string of valid text", path)
		case foundAt != "" && text != id:
			return "", fmt.Errorf("%q and %q disagree", foundAt, path)
		}
		id = text
		foundAt = path
	}
	return id, nil
}
