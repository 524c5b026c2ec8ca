package ap2_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

type object = map[string]any

// A chooser builds a random checkout, and lists the ways in which it could change afterwards.
type chooser struct {
	*rapid.T
	material map[string]func() // these change what the buyer chose
	harmless map[string]func()
}

// list gives owner a list of objects with ids, and returns them.
func (c chooser) list(owner object, name string) []object {
	elements := make([]object, rapid.IntRange(2, 3).Draw(c.T, name))
	for i := range elements {
		elements[i] = object{"id": fmt.Sprint(name, i), "detail": rapid.String().Draw(c.T, "detail")}
	}
	owner[name] = rapid.Permutation(elements).Draw(c.T, "order")
	c.harmless[name+" change places"] = func() { slices.Reverse(owner[name].([]object)) }
	c.harmless[name+" gain one"] = func() { owner[name] = append(owner[name].([]object), object{"id": "new"}) }
	c.harmless[name+" are left out"] = func() { delete(owner, name) }
	return elements
}

func (c chooser) mustKeep(owner object, list string, element object) {
	c.material[list+" lose the chosen one"] = func() {
		owner[list] = slices.DeleteFunc(owner[list].([]object), func(o object) bool { return o["id"] == element["id"] })
	}
}

// choose gives owner a list and selects from it.
func (c chooser) choose(owner object, selector, list string) (chosen object) {
	elements := c.list(owner, list)
	owner[selector] = elements[0]["id"]
	c.material[selector+" changes"] = func() { owner[selector] = elements[1]["id"] }
	c.material[selector+" is removed"] = func() { delete(owner, selector) }
	c.material[selector+" alone is null"] = func() {
		owner[selector] = nil
		delete(owner, list)
	}
	c.harmless[list+" change elsewhere"] = func() { elements[1]["detail"] = 1 }
	return elements[0]
}

// chooseWhole is choose for a list whose chosen element counts with all its members.
func (c chooser) chooseWhole(owner object, selector, list string) {
	chosen := c.choose(owner, selector, list)
	c.material[list+" change under the id"] = func() { chosen["detail"] = 1 }
	c.mustKeep(owner, list, chosen)
}

func (c chooser) checkout() object {
	payment := object{}
	c.chooseWhole(payment, "selected_term_id", "terms")

	fulfillment := object{}
	methods := c.list(fulfillment, "methods")
	method := methods[0]
	method["type"] = "shipping"
	method["line_item_ids"] = []string{"a"}
	c.chooseWhole(method, "selected_destination_id", "destinations")
	c.mustKeep(fulfillment, "methods", method)
	c.material["the method's type changes"] = func() { method["type"] = "pickup" }
	c.material["the method's items change"] = func() { method["line_item_ids"] = []string{"b"} }
	c.material["another method is chosen too"] = func() { methods[1]["selected_destination_id"] = "x" }
	c.harmless["a spare method changes"] = func() { methods[1]["type"] = "pickup" }

	group := c.list(method, "groups")[0]
	group["line_item_ids"] = []string{"a"}
	option := c.choose(group, "selected_option_id", "options")
	c.mustKeep(method, "groups", group)
	c.material["the group's items change"] = func() { group["line_item_ids"] = []string{"b"} }
	c.harmless["the delivery time moves"] = func() { option["detail"] = 1 }

	checkout := object{"payment": payment, "fulfillment": fulfillment}
	Must(0, json.Unmarshal([]byte(teapots), &checkout))
	c.harmless["payment is left out"] = func() { delete(checkout, "payment") }
	c.harmless["fulfillment is left out"] = func() { delete(checkout, "fulfillment") }
	return checkout
}

func TestAMandateFailsExactlyWhenAChoiceChanges(t *testing.T) {
	SeedProperties(t)
	rapid.Check(t, func(rt *rapid.T) {
		for range 5 { // so that every change is drawn
			c := chooser{T: rt, material: map[string]func(){}, harmless: map[string]func(){}}
			checkout := c.checkout()
			token := mandateFor(sign(string(Must(json.Marshal(checkout)))))
			changes := c.harmless
			want := "ok"
			if rapid.Bool().Draw(rt, "material") {
				changes = c.material
				want = mismatch
			}
			name := rapid.SampledFrom(slices.Sorted(maps.Keys(changes))).Draw(rt, "change")
			changes[name]()
			p := purchase()
			p.Checkout = Must(json.Marshal(checkout))
			if got := code(second(ap2.VerifyMandate(token, p))); got != want {
				rt.Fatalf("%s: got %s, want %s", name, got, want)
			}
		}
	})
}
