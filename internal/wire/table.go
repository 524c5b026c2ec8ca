// Package wire knows UCP's operations, and the two bindings in which they are written
// down: REST and MCP. No other package matches a path, compares a tool's name, parses
// JSON-RPC or scans an event stream.
//
// [Binding.Read] turns a request into a [Call], which says what it does. The Call's
// methods then read, change and write replies in the form of its binding.
//
// Doubt falls on the safe side. A rule that protects an operation applies to every
// spelling that some router might take for it. A rule that relaxes applies only to
// the exact name, or to the exact route under one of the shop's endpoints.
package wire

import (
	"slices"
	"strings"
)

// An Effect is what an operation does. A later one needs more protection.
type Effect int

// The effects.
const (
	Reads Effect = iota
	Writes
	Completes // it places an order, so money moves
)

// A KeyUse says what an idempotency key means to an operation.
type KeyUse int

// The uses of a key.
const (
	KeyIgnored  KeyUse = iota
	KeyOptional        // the operation runs once if it has one
	KeyRequired
)

// An Operation is one row of the table.
type Operation struct {
	Name       string // of its MCP tool
	Capability string
	Method     string
	Path       string // under a service's REST endpoint
	Effect     Effect
	KeyOnREST  KeyUse
	KeyOnMCP   KeyUse
}

const (
	checkout = "dev.ucp.shopping.checkout"
	cart     = "dev.ucp.shopping.cart"
	search   = "dev.ucp.shopping.catalog.search"
	lookup   = "dev.ucp.shopping.catalog.lookup"
	order    = "dev.ucp.shopping.order"
	places   = "dev.ucp.common.location"
	ask      = "dev.ucp.common.ask"
	booking  = "dev.ucp.lodging.booking"
	food     = "dev.ucp.food.checkout"
)

// Table lists UCP's operations, as testdata/operations.json does. Food repeats the
// names and routes of shopping's checkout, under another capability.
var Table = []Operation{
	{"create_checkout", checkout, "POST", "/checkout-sessions", Writes, KeyRequired, KeyOptional},
	{"get_checkout", checkout, "GET", "/checkout-sessions/{id}", Reads, KeyIgnored, KeyOptional},
	{"update_checkout", checkout, "PUT", "/checkout-sessions/{id}", Writes, KeyRequired, KeyOptional},
	{"complete_checkout", checkout, "POST", "/checkout-sessions/{id}/complete", Completes, KeyRequired, KeyRequired},
	{"cancel_checkout", checkout, "POST", "/checkout-sessions/{id}/cancel", Writes, KeyRequired, KeyRequired},

	{"create_cart", cart, "POST", "/carts", Writes, KeyRequired, KeyOptional},
	{"get_cart", cart, "GET", "/carts/{id}", Reads, KeyIgnored, KeyOptional},
	{"update_cart", cart, "PUT", "/carts/{id}", Writes, KeyRequired, KeyOptional},
	{"cancel_cart", cart, "POST", "/carts/{id}/cancel", Writes, KeyRequired, KeyRequired},

	{"search_catalog", search, "POST", "/catalog/search", Reads, KeyIgnored, KeyOptional},
	{"lookup_catalog", lookup, "POST", "/catalog/lookup", Reads, KeyIgnored, KeyOptional},
	{"get_product", lookup, "POST", "/catalog/product", Reads, KeyIgnored, KeyOptional},
	{"get_order", order, "GET", "/orders/{id}", Reads, KeyIgnored, KeyOptional},

	{"search_locations", places + ".search", "POST", "/locations/search", Reads, KeyIgnored, KeyOptional},
	{"lookup_locations", places + ".lookup", "POST", "/locations/lookup", Reads, KeyIgnored, KeyOptional},
	{"ask_business", ask, "POST", "/ask", Reads, KeyOptional, KeyOptional},

	{"create_booking_session", booking, "POST", "/booking-sessions", Writes, KeyRequired, KeyOptional},
	{"get_booking_session", booking, "GET", "/booking-sessions/{id}", Reads, KeyIgnored, KeyOptional},
	{"update_booking_session", booking, "PUT", "/booking-sessions/{id}", Writes, KeyRequired, KeyOptional},
	{"complete_booking_session", booking, "POST", "/booking-sessions/{id}/complete", Completes, KeyRequired, KeyRequired},
	{"cancel_booking_session", booking, "POST", "/booking-sessions/{id}/cancel", Writes, KeyRequired, KeyRequired},

	{"create_checkout", food, "POST", "/checkout-sessions", Writes, KeyRequired, KeyOptional},
	{"get_checkout", food, "GET", "/checkout-sessions/{id}", Reads, KeyIgnored, KeyOptional},
	{"update_checkout", food, "PUT", "/checkout-sessions/{id}", Writes, KeyRequired, KeyOptional},
	{"complete_checkout", food, "POST", "/checkout-sessions/{id}/complete", Completes, KeyRequired, KeyRequired},
	{"cancel_checkout", food, "POST", "/checkout-sessions/{id}/cancel", Writes, KeyRequired, KeyRequired},
}

// Find returns the first operation that has exactly this name, or nil.
func Find(name string) *Operation {
	i := slices.IndexFunc(Table, func(op Operation) bool { return op.Name == name })
	if i < 0 {
		return nil
	}
	return &Table[i]
}

// Names returns the name of each operation once, in alphabetical order.
func Names() (names []string) {
	for _, op := range Table {
		names = append(names, op.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// The kinds of thing that a call can name.
const (
	Checkout = "checkout"
	Cart     = "cart"
	Booking  = "booking"
	Order    = "order"
	Task     = "task"
)

// kindOfCollection goes by the first segment of a route, and kindOfSuffix by the end of a tool's name.
var (
	kindOfCollection = map[string]string{
		"checkout-sessions": Checkout,
		"carts":             Cart,
		"booking-sessions":  Booking,
		"orders":            Order,
	}
	kindOfSuffix = map[string]string{
		"_checkout":        Checkout,
		"_cart":            Cart,
		"_booking_session": Booking,
		"_order":           Order,
	}
)

// isCompletable reports a kind that can be completed. Such a thing is called a checkout
// here, also when it is a booking session.
func isCompletable(kind string) bool { return kind == Checkout || kind == Booking }

// kind returns what the operation is about, or "".
func (op *Operation) kind() string {
	collection, _, _ := strings.Cut(op.Path[1:], "/")
	return kindOfCollection[collection]
}

// OwnedCapabilities returns the capabilities whose operations name something that has an owner.
func OwnedCapabilities() (names []string) {
	for _, op := range Table {
		if op.kind() != "" && !slices.Contains(names, op.Capability) {
			names = append(names, op.Capability)
		}
	}
	return names
}
