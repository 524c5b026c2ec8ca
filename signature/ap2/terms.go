package ap2

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// compareTerms fails unless the buyer agreed to the checkout as it stands. Both are
// in canonical form, so equal values have equal bytes.
func compareTerms(agreed, current checkout) error {
	required := []string{"id", "totals", "line_items"}
	if current.At("stays") != nil { // a booking has these instead of line items
		required = required[:2]
	}
	for _, name := range required {
		if current.At(name) == nil {
			return fmt.Errorf("the business's own copy of the checkout has no %q", name)
		}
	}
	for _, name := range [...]string{"id", "currency", "totals", "line_items"} {
		if !bytes.Equal(agreed.At(name), current.At(name)) {
			return errChanged(name)
		}
	}
	// A shop may leave these out of its own copy, so only those that it has are compared.
	chosen := map[term]json.RawMessage{}
	for _, c := range choicesOf(agreed.Object) {
		chosen[c.term] = c.value
	}
	for _, c := range choicesOf(current.Object) {
		if c.value != nil && !bytes.Equal(chosen[c.term], c.value) {
			return errChanged(c.name)
		}
	}
	return nil
}

func errChanged(name string) error {
	return fmt.Errorf("the mandate is for a checkout with different %q; get the checkout again and ask the buyer anew", name)
}

// A term is something that a buyer chooses, and that can change while the totals do not.
type term struct {
	name          string
	method, group string // of fulfillment
}

type choice struct {
	term
	value json.RawMessage
}

func choicesOf(c jsonobj.Object) []choice {
	paymentTerm := c.At("payment", "selected_term_id")
	choices := []choice{
		{term{name: "property"}, c.At("property")},
		{term{name: "stays"}, c.At("stays")},
		{term{name: "selected_term_id"}, paymentTerm},
		{term{name: "terms"}, elementWithID(c.At("payment", "terms"), paymentTerm)},
	}
	for _, method := range elementsOf(c.At("fulfillment", "methods")) {
		add := func(name, group string, value json.RawMessage) {
			choices = append(choices, choice{term{name: name, method: method.key, group: group}, value})
		}
		destination := method.At("selected_destination_id")
		add("selected_destination_id", "", destination)
		add("destinations", "", elementWithID(method.At("destinations"), destination))
		if destination != nil { // these say what goes there, and how
			add("type", "", method.At("type"))
			add("line_item_ids", "", method.At("line_item_ids"))
		}
		for _, group := range elementsOf(method.At("groups")) {
			add("selected_option_id", group.key, group.At("selected_option_id"))
		}
	}
	return choices
}

// An element is an object in a list. Its key is its id, or else its position.
type element struct {
	jsonobj.Object
	raw json.RawMessage
	key string
}

func elementsOf(list json.RawMessage) (elements []element) {
	var values []json.RawMessage
	_ = json.Unmarshal(list, &values) // any other value has no elements
	taken := map[string]bool{"": true}
	for i, raw := range values {
		object, _ := jsonobj.Split(raw)
		key := string(object.At("id"))
		if taken[key] {
			key = "at " + strconv.Itoa(i)
		}
		taken[key] = true
		elements = append(elements, element{Object: object, raw: raw, key: key})
	}
	return elements
}

func elementWithID(list, id json.RawMessage) json.RawMessage {
	for _, e := range elementsOf(list) {
		if e.key == string(id) {
			return e.raw
		}
	}
	return nil
}
