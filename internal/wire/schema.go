package wire

import (
	"encoding/json"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// DeclareAP2 makes room for AP2's signature in the output schemas of a response to tools/list.
// A schema that an SDK infers from a type forbids other members, and clients enforce it. It
// returns nil if no schema needs a change.
func DeclareAP2(message []byte) []byte {
	top, _ := jsonobj.Parse(message)
	tools := toolsIn(top)
	changed := false
	for i, raw := range tools {
		tool, _ := jsonobj.Split(raw)
		if schema := allowAP2(tool.At("outputSchema"), isCheckoutTool(tool.Text("name"))); schema != nil {
			tools[i] = tool.With("outputSchema", schema).Bytes()
			changed = true
		}
	}
	if !changed {
		return nil
	}
	list, _ := json.Marshal(tools) // each element is valid JSON
	return setMember(message, "result.tools", list)
}

func toolsIn(response jsonobj.Object) (tools []json.RawMessage) {
	_ = json.Unmarshal(response.At("result", "tools"), &tools) // any other message has no tools
	return tools
}

// allowAP2 returns a schema with the signature declared in each place where a finder may
// see a checkout. It returns nil for a schema that needs no change.
func allowAP2(schemaJSON []byte, isCheckout bool) []byte {
	schema, _ := jsonobj.Split(schemaJSON)
	if items := schema.At("items"); items != nil {
		return withMember(schema, "items", allowAP2(items, isCheckout))
	}
	properties, _ := jsonobj.Split(schema.At("properties"))
	has := func(name string) bool { return properties.At(name) != nil }
	isPriced := has("totals") || has("line_items")
	if has("checkout") && !isPriced {
		return withProperty(schema, "checkout", allowAP2(properties.At("checkout"), true))
	}
	looksLikeCheckout := isPriced && (has("status") || has("ap2"))
	isSigned := isCheckout || looksLikeCheckout
	if schema == nil || !isSigned {
		return nil
	}
	if !has("ap2") {
		return withProperty(schema, "ap2", []byte(`{"type":"object"}`))
	}
	// A type that also serves as the tool's input has "ap2" for the mandate, and may require
	// that. In a signed checkout, the signature may be all there is.
	extension, _ := jsonobj.Split(properties.At("ap2"))
	if extension == nil || extension.At("properties", "merchant_authorization") != nil {
		return nil
	}
	extension = extension.With("required", nil)
	return withProperty(schema, "ap2", withProperty(extension, "merchant_authorization", []byte(`{"type":"string"}`)))
}

// withMember returns a schema with another value for one member, or nil if value is nil.
func withMember(schema jsonobj.Object, name string, value []byte) []byte {
	if value == nil {
		return nil
	}
	return schema.With(name, value).Bytes()
}

// withProperty is withMember for one of the schema's properties.
func withProperty(schema jsonobj.Object, name string, value []byte) []byte {
	properties, _ := jsonobj.Split(schema.At("properties"))
	return withMember(schema, "properties", withMember(properties, name, value))
}
