package ap2

import (
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/wire"
)

// The statuses that only a checkout has. Older error bodies share its last one,
// requires_escalation.
var statuses = []string{"incomplete", "ready_for_complete", "complete_in_progress", "completed", "canceled"}

// A finder looks for the checkouts in one message. The business and the platform use
// the same one, so what is checked is exactly what gets signed.
type finder struct {
	onCheckout bool // the message answers an operation on a checkout
	status     int

	// visit returns what to put in a checkout's place. For one in MCP's text
	// content, structured is what it returned for the checkout that this one copies.
	visit func(checkout, structured []byte) ([]byte, error)

	structured map[string][]byte // by id, with the last also under ""
	found      int
}

// replace returns the message with its checkouts replaced, or nil if it has none.
// Other answers are none of AP2's business, so only a checkout's must be readable.
func (f finder) replace(message []byte) ([]byte, error) {
	f.structured = map[string][]byte{}
	return wire.Search{Strict: f.onCheckout, Match: f.isCheckout, Visit: f.checkout}.Replace(message)
}

func (f *finder) checkout(data []byte, inText bool) ([]byte, error) {
	f.found++
	if f.found > maxCheckouts {
		return nil, refuse(CodeAuthorizationInvalid, "the response has more than %d checkouts", maxCheckouts)
	}
	members, _ := jsonobj.Split(data)
	id := members.Text("id")
	if inText && f.structured[id] != nil {
		return f.visit(data, f.structured[id])
	}
	if inText {
		return f.visit(data, f.structured[""])
	}
	replaced, err := f.visit(data, nil)
	f.structured[id] = replaced
	f.structured[""] = replaced
	return replaced, err
}

// isCheckout goes by the request where it can, since whoever alters a response
// can drop any member that would give a checkout away.
func (f *finder) isCheckout(o jsonobj.Object, place wire.Place) bool {
	has := func(names ...string) bool {
		return slices.ContainsFunc(o, func(m jsonobj.Member) bool {
			return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(m.Name, name) })
		})
	}
	underway := place != wire.InTask && slices.ContainsFunc(o, isCheckoutStatus)
	if f.onCheckout {
		isResource := has("id") && !wire.IsMessage(o) && f.status/100 == 2 // an error may have an id of its own
		return has("line_items", "totals", "order") || underway || isResource
	}
	isOrder := has("checkout_id")
	if isOrder || !has("line_items", "totals") {
		return false
	}
	// A cart has none of these.
	return underway || o.Text("status") == "requires_escalation" || has("ap2") || place == wire.InCheckout
}

func isCheckoutStatus(m jsonobj.Member) bool {
	if !strings.EqualFold(m.Name, "status") {
		return false
	}
	status, _ := jsonobj.String(m.Value)
	return slices.Contains(statuses, status)
}
