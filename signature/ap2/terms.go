package ap2

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// compareTerms fails unless the buyer agreed to the checkout as it stands. Both are
// in canonical form, so equal values have equal bytes.
func compareTerms(agreed, current jsonobj.Object) error {
	goods := "line_items"
	if current.At("stays") != nil { // it is a booking
		goods = "stays"
	}
	for _, name := range [...]string{"id", "totals", goods} {
		if current.At(name) == nil {
			return fmt.Errorf("the business's own copy of the checkout has no %q", name)
		}
	}
	for _, name := range [...]string{"id", "currency", "totals", "line_items"} {
		if !bytes.Equal(agreed.At(name), current.At(name)) {
			return errChanged(name)
		}
	}
	whole := pair{agreed: agreed, current: current}
	return cmp.Or(
		whole.compareMembers("property", "stays"),
		whole.child("payment").compareSelection("selected_term_id", "terms"),
		whole.child("fulfillment").compareEach("methods", compareMethod),
	)
}

func errChanged(name string) error {
	return fmt.Errorf("the mandate is for a checkout with different %q; "+
		"get the checkout again and ask the buyer anew", name)
}

func compareMethod(method pair) error {
	err := cmp.Or(
		method.compareSelection("selected_destination_id", "destinations"),
		method.compareEach("groups", compareGroup),
	)
	if err != nil || method.current.At("selected_destination_id") == nil {
		return err
	}
	return method.compareMembers("type", "line_item_ids") // what goes there, and how
}

// compareGroup goes by the option's id alone, since its delivery times move with the clock.
func compareGroup(group pair) error {
	err := group.compareSelectedID("selected_option_id", "options")
	if err != nil || group.current.At("selected_option_id") == nil {
		return err
	}
	return group.compareMembers("line_item_ids")
}

// A pair is one object as the buyer saw it and as it stands. A shop may leave things out
// of its own copy, so only what that copy speaks of is compared.
type pair struct{ agreed, current jsonobj.Object }

func (p pair) child(name string) pair {
	agreed, _ := jsonobj.Split(p.agreed.At(name))
	current, _ := jsonobj.Split(p.current.At(name))
	return pair{agreed: agreed, current: current}
}

func (p pair) compareMembers(names ...string) error {
	for _, name := range names {
		if value := p.current.At(name); value != nil && !bytes.Equal(p.agreed.At(name), value) {
			return errChanged(name)
		}
	}
	return nil
}

// compareSelectedID compares the member that selects from a list. A null, or the list
// without that member, says that nothing is selected.
func (p pair) compareSelectedID(selector, list string) error {
	isStated := slices.ContainsFunc(p.current, func(m jsonobj.Member) bool { return m.Name == selector })
	if !isStated && p.current.At(list) == nil {
		return nil
	}
	if !bytes.Equal(p.agreed.At(selector), p.current.At(selector)) {
		return errChanged(selector)
	}
	return nil
}

// compareSelection also compares the selected element, which can change under its id.
func (p pair) compareSelection(selector, list string) error {
	err := p.compareSelectedID(selector, list)
	if err != nil || p.current.At(list) == nil {
		return err
	}
	id := p.current.At(selector)
	agreed := elementsOf(p.agreed.At(list))[string(id)]
	current := elementsOf(p.current.At(list))[string(id)]
	if !bytes.Equal(agreed.Bytes(), current.Bytes()) {
		return errChanged(list)
	}
	return nil
}

// dropped stands for a method or a group that is no longer in its list.
var dropped = jsonobj.Object{
	{Name: "selected_destination_id", Value: []byte("null")},
	{Name: "selected_option_id", Value: []byte("null")},
	{Name: "groups", Value: []byte("[]")},
}

func (p pair) compareEach(list string, compare func(pair) error) error {
	if p.current.At(list) == nil {
		return nil
	}
	agreed := elementsOf(p.agreed.At(list))
	current := elementsOf(p.current.At(list))
	for key := range agreed {
		if _, isKept := current[key]; !isKept {
			current[key] = dropped
		}
	}
	for _, key := range slices.Sorted(maps.Keys(current)) {
		if err := compare(pair{agreed: agreed[key], current: current[key]}); err != nil {
			return err
		}
	}
	return nil
}

// elementsOf returns the objects in a list by the JSON of their ids. One without an id
// of its own goes by its position.
func elementsOf(list json.RawMessage) map[string]jsonobj.Object {
	elements := map[string]jsonobj.Object{}
	for i, raw := range jsonobj.Elements(list) {
		object, _ := jsonobj.Split(raw)
		key := string(object.At("id"))
		if _, isTaken := elements[key]; isTaken || key == "" {
			key = "at " + strconv.Itoa(i)
		}
		elements[key] = object
	}
	return elements
}

// isFinished reports a checkout that is past completing.
func isFinished(c jsonobj.Object) bool {
	return c.Text("status") == "completed" || c.Text("status") == "canceled"
}
