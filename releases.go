package ucpsig

// This file derives a party's profiles for older UCP releases from its main one.
//
// UCP's own services and capabilities, whose names start with "dev.ucp.", are dated and
// linked anew, or left out if the release did not have them. A vendor's entries keep their
// versions and URLs. Members that are not named here, "config" among them, stay as written.
// Of a release after the last one named here only the date is known, so it keeps every entry.
// The main profile has passed profile.Validate, and each derived one must pass it too.

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/profile"
)

// UCP's releases. Being dates, they compare as text.
const (
	january11 = "2026-01-11"
	january23 = "2026-01-23"
	april8    = "2026-04-08"
	august25  = "2026-08-25"
)

var olderReleases = []string{august25, april8, january23, january11}

// An olderCapability is one of UCP's capabilities as the older releases published it.
type olderCapability struct {
	since  string // the first release that had it, or "" if all those of its table did
	spec   string // under https://ucp.dev/<release>/specification/
	schema string // under https://ucp.dev/<release>/schemas/
}

// olderCapabilities has those of the releases before 2026-08-25.
var olderCapabilities = map[string]olderCapability{
	"dev.ucp.common.identity_linking": {since: january11, spec: "identity-linking", schema: "common/identity_linking"},
	"dev.ucp.shopping.ap2_mandate":    {since: january11, spec: "ap2-mandates", schema: "shopping/ap2_mandate"},
	"dev.ucp.shopping.buyer_consent":  {since: january11, spec: "buyer-consent", schema: "shopping/buyer_consent"},
	"dev.ucp.shopping.checkout":       {since: january11, spec: "checkout", schema: "shopping/checkout"},
	"dev.ucp.shopping.discount":       {since: january11, spec: "discount", schema: "shopping/discount"},
	"dev.ucp.shopping.fulfillment":    {since: january11, spec: "fulfillment", schema: "shopping/fulfillment"},
	"dev.ucp.shopping.order":          {since: january11, spec: "order", schema: "shopping/order"},
	"dev.ucp.shopping.cart":           {since: april8, spec: "cart", schema: "shopping/cart"},
	"dev.ucp.shopping.catalog.lookup": {since: april8, spec: "catalog/lookup", schema: "shopping/catalog_lookup"},
	"dev.ucp.shopping.catalog.search": {since: april8, spec: "catalog/search", schema: "shopping/catalog_search"},
}

// augustCapabilities has those of 2026-08-25, which moved the specifications to new paths.
var augustCapabilities = map[string]olderCapability{
	"dev.ucp.common.identity_linking": {spec: "common/identity-linking", schema: "common/identity_linking"},
	"dev.ucp.common.location.lookup":  {spec: "common/location/lookup", schema: "common/location_lookup"},
	"dev.ucp.common.location.search":  {spec: "common/location/search", schema: "common/location_search"},
	"dev.ucp.common.loyalty":          {spec: "common/extensions/loyalty", schema: "common/loyalty"},
	"dev.ucp.common.payment.ap2_mandate": {
		spec:   "payment/extensions/ap2-mandates",
		schema: "common/payment_ap2_mandate",
	},
	"dev.ucp.common.payment.authentication": {
		spec:   "payment/extensions/authentication",
		schema: "common/payment_authentication",
	},
	"dev.ucp.common.payment.split_payments": {
		spec:   "payment/extensions/split-payments",
		schema: "common/payment_split_payments",
	},
	"dev.ucp.common.payment.terms":    {spec: "payment/extensions/terms", schema: "common/payment_terms"},
	"dev.ucp.shopping.buyer_consent":  {spec: "shopping/extensions/buyer-consent", schema: "shopping/buyer_consent"},
	"dev.ucp.shopping.cart":           {spec: "shopping/cart", schema: "shopping/cart"},
	"dev.ucp.shopping.catalog.lookup": {spec: "shopping/catalog/lookup", schema: "shopping/catalog_lookup"},
	"dev.ucp.shopping.catalog.search": {spec: "shopping/catalog/search", schema: "shopping/catalog_search"},
	"dev.ucp.shopping.checkout":       {spec: "shopping/checkout", schema: "shopping/checkout"},
	"dev.ucp.shopping.discount":       {spec: "shopping/extensions/discount", schema: "shopping/discount"},
	"dev.ucp.shopping.fulfillment":    {spec: "shopping/extensions/fulfillment", schema: "shopping/fulfillment"},
	"dev.ucp.shopping.order":          {spec: "shopping/order", schema: "shopping/order"},
	"dev.ucp.shopping.permalink":      {spec: "permalink", schema: "shopping/permalink"},
}

// isVendorName reports whether a name belongs to anyone but UCP itself.
func isVendorName(name string) bool { return !strings.HasPrefix(name, "dev.ucp.") }

// An entry is one element of the array that a profile lists under a name.
type entry struct {
	name string
	jsonobj.Object
}

func (e *entry) set(member, text string) { e.Object = e.With(member, jsonobj.Quote(text)) }

// setDefault gives a member a value unless it has one.
func (e *entry) setDefault(member string, value json.RawMessage) {
	if e.At(member) == nil {
		e.Object = e.With(member, value)
	}
}

// A derivation makes the profile for one release.
type derivation struct {
	main    *profile.Document
	release string
}

// derive returns the JSON of main's counterpart in an older release.
func derive(main *profile.Document, release string) ([]byte, error) {
	if !isRelease(release) {
		return nil, fmt.Errorf("no profile can be derived for %.40q; the known releases are %s, and any later date",
			release, strings.Join(olderReleases, ", "))
	}
	if release > main.Version() || main.Version() < january23 {
		return nil, fmt.Errorf("%s is not an earlier release than Profile's %s; write Profile for your newest release",
			release, main.Version())
	}
	d := derivation{main: main, release: release}
	top, _ := jsonobj.Parse(main.Raw()) // Validate has checked both objects
	ucp, _ := jsonobj.Parse(top.At("ucp"))
	services := d.services(d.entries(ucp.At("services")))
	capabilities := d.capabilities(d.entries(ucp.At("capabilities")))
	handlers := d.entries(ucp.At("payment_handlers"))

	ucp = ucp.With("version", jsonobj.Quote(release))
	ucp = ucp.With("supported_versions", nil)
	if release == january11 {
		ucp = ucp.With("services", firstServices(services))
		ucp = ucp.With("capabilities", firstCapabilities(capabilities))
		ucp = ucp.With("payment_handlers", nil)
		top = top.With("payment", firstPayment(handlers))
	} else {
		ucp = ucp.With("services", registry(services))
		ucp = ucp.With("capabilities", registry(capabilities))
		ucp = ucp.With("payment_handlers", registry(handlers))
	}
	return top.With("ucp", ucp.Bytes()).Bytes(), nil
}

// isRelease takes any date after the last known release, so that UCP's next one needs no new code.
func isRelease(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	isLater := err == nil && text > august25
	return isLater || slices.Contains(olderReleases, text)
}

// entries lists what an object of the main profile holds, less the vendors' entries that
// say they need a later release.
func (d derivation) entries(byName json.RawMessage) []entry {
	var all []entry
	names, _ := jsonobj.Parse(byName)
	for _, member := range names {
		for _, element := range jsonobj.Elements(member.Value) {
			object, _ := jsonobj.Parse(element)
			needs, _ := jsonobj.String(object.At("requires", "protocol", "min"))
			if isVendorName(member.Name) && needs > d.release {
				continue
			}
			all = append(all, entry{name: member.Name, Object: object})
		}
	}
	return all
}

// redate makes one of UCP's own entries an entry of the release. spec and schema are the paths
// that a known release has them under, and schema is empty if it has none.
func (d derivation) redate(e *entry, spec, schema string) {
	e.set("version", d.release)
	e.Object = e.With("requires", nil)
	if d.release > august25 {
		d.redateLink(e, "spec")
		d.redateLink(e, "schema")
		return
	}
	e.set("spec", d.link(spec))
	if schema != "" {
		e.set("schema", d.link(schema))
	}
}

// redateLink changes only the date in one of an entry's URLs.
func (d derivation) redateLink(e *entry, member string) {
	if url := e.Text(member); url != "" {
		e.set(member, strings.ReplaceAll(url, d.main.Version(), d.release))
	}
}

func (d derivation) link(path string) string { return "https://ucp.dev/" + d.release + "/" + path }

// services returns the services that the release can list, as it lists them.
func (d derivation) services(all []entry) []entry {
	var kept []entry
	for _, e := range all {
		transport := e.Text("transport")
		lacksEndpoint := transport != "embedded" && e.At("endpoint") == nil
		if lacksEndpoint && d.release < april8 {
			continue // January cannot list a transport that a platform only calls
		}
		if isVendorName(e.name) {
			kept = append(kept, e)
			continue
		}
		if !d.hasService(e.name) {
			continue
		}
		repeated := slices.ContainsFunc(kept, func(k entry) bool {
			return k.name == e.name && k.Text("transport") == transport
		})
		// Of several versions of one transport, take the one that the main profile's readers use.
		inUse := d.main.EndpointOf(e.name, transport)
		superseded := inUse != "" && inUse != e.Text("endpoint")
		if repeated || superseded {
			continue
		}
		schema := ""
		if file := d.serviceSchema(transport); file != "" {
			schema = "services/" + strings.TrimPrefix(e.name, "dev.ucp.") + "/" + file
		}
		d.redate(&e, "specification/overview", schema)
		kept = append(kept, e)
	}
	return kept
}

// hasService reports whether one of UCP's own services can exist in the release.
func (d derivation) hasService(name string) bool {
	switch name {
	case "dev.ucp.shopping":
		return true
	case "dev.ucp.common":
		return d.release >= august25
	}
	return d.release > august25
}

// serviceSchema returns the name of the file that describes a transport. A2A has none.
func (d derivation) serviceSchema(transport string) string {
	if d.release == january23 {
		return map[string]string{
			"rest":     "openapi.json",
			"mcp":      "openrpc.json",
			"embedded": "embedded.json",
		}[transport]
	}
	return map[string]string{
		"rest":     "rest.openapi.json",
		"mcp":      "mcp.openrpc.json",
		"embedded": "embedded.openrpc.json",
	}[transport]
}

// nameOf returns what the release calls a capability. Only AP2's name has changed.
func (d derivation) nameOf(name string) string {
	const before, after = "dev.ucp.shopping.ap2_mandate", "dev.ucp.common.payment.ap2_mandate"
	if name != before && name != after {
		return name
	}
	if d.release < august25 {
		return before
	}
	return after
}

// published returns the table in which the release's capabilities are.
func (d derivation) published() map[string]olderCapability {
	if d.release < august25 {
		return olderCapabilities
	}
	return augustCapabilities
}

// hasCapability reports whether a capability, by its name in the release, can exist there.
func (d derivation) hasCapability(name string) bool {
	if isVendorName(name) || d.release > august25 {
		return true
	}
	known, ok := d.published()[name]
	return ok && known.since <= d.release
}

// capabilities returns the capabilities that the release can list, as it lists them.
func (d derivation) capabilities(all []entry) []entry {
	var kept []entry
	for _, e := range all {
		offered := d.main.Lists(e.name)
		e.name = d.nameOf(e.name)
		parents, orphaned := d.parents(e)
		if orphaned || !d.hasCapability(e.name) {
			continue
		}
		e.Object = e.With("extends", parents)
		if isVendorName(e.name) {
			kept = append(kept, e)
			continue
		}
		repeated := slices.ContainsFunc(kept, func(k entry) bool { return k.name == e.name })
		if repeated || !offered {
			continue
		}
		known := d.published()[e.name]
		d.redate(&e, "specification/"+known.spec, "schemas/"+known.schema+".json")
		kept = append(kept, e)
	}
	return kept
}

// parents returns a capability's "extends" for the release, or nil if it is no extension.
// It is orphaned if the release has nothing of what it extends.
func (d derivation) parents(e entry) (extends json.RawMessage, orphaned bool) {
	if e.At("extends") == nil {
		return nil, false
	}
	var names []string
	if err := json.Unmarshal(e.At("extends"), &names); err != nil {
		names = []string{e.Text("extends")} // it is one name, and not an array
	}
	var kept []json.RawMessage
	for _, name := range names {
		if d.hasCapability(d.nameOf(name)) {
			kept = append(kept, jsonobj.Quote(d.nameOf(name)))
		}
	}
	if len(kept) == 0 {
		return nil, true
	}
	if len(kept) == 1 || d.release < april8 { // January allows one parent
		return kept[0], false
	}
	return array(kept), false
}

func array(elements []json.RawMessage) json.RawMessage {
	if len(elements) == 0 {
		return json.RawMessage("[]") // a nil slice would encode as null
	}
	encoded, _ := json.Marshal(elements) // each is valid JSON
	return encoded
}

// registry encodes entries as releases since 2026-01-23 do, in an array for each name.
func registry(entries []entry) json.RawMessage {
	byName := map[string][]json.RawMessage{}
	for _, e := range entries {
		byName[e.name] = append(byName[e.name], e.Bytes())
	}
	encoded, _ := json.Marshal(byName) // each is valid JSON
	return encoded
}

// firstServices encodes services as 2026-01-11 does, as one object with a member for each transport.
func firstServices(entries []entry) json.RawMessage {
	var services jsonobj.Object
	for _, e := range entries {
		e.setDefault("spec", e.At("schema"))
		transport := e.Text("transport")
		service, _ := jsonobj.Parse(services.At(e.name)) // empty for a name's first entry
		if service.At(transport) != nil {
			continue // that release has room for one entry for each transport
		}
		binding := e.With("version", nil).With("spec", nil).With("transport", nil)
		service = service.With("version", e.At("version"))
		service = service.With("spec", e.At("spec"))
		service = service.With(transport, binding.Bytes())
		services = services.With(e.name, service.Bytes())
	}
	return services.Bytes()
}

// firstCapabilities encodes capabilities as 2026-01-11 does, in one array.
func firstCapabilities(entries []entry) json.RawMessage {
	var list []json.RawMessage
	for _, e := range entries {
		e.set("name", e.name)
		e.setDefault("spec", e.At("schema")) // it was required then
		list = append(list, e.Bytes())
	}
	return array(list)
}

// firstPayment encodes payment handlers as 2026-01-11 does, in an object beside "ucp".
func firstPayment(handlers []entry) json.RawMessage {
	var list []json.RawMessage
	for _, e := range handlers {
		e.set("name", e.name)
		e.setDefault("spec", e.At("schema"))
		e.setDefault("config_schema", e.At("schema"))
		e.setDefault("instrument_schemas", json.RawMessage("[]"))
		e.setDefault("config", json.RawMessage("{}"))
		list = append(list, e.With("schema", nil).Bytes())
	}
	return jsonobj.Object{}.With("handlers", array(list)).Bytes()
}
