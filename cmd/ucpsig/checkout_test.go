package main

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

func TestVerifyCheckout(t *testing.T) {
	const unsigned, head = `{"id":"c1","line_items":[],"total":100}`, "HTTP/1.1 200 OK\n\n"
	shop := newParty(t)
	signed := string(Must(ap2.SignCheckout(t.Context(), shop.privateKey(), []byte(unsigned))))
	changed := strings.Replace(signed, ":100", ":1", 1)
	for _, saved := range []string{signed, bom + strings.ReplaceAll(signed, ",", ",\r\n  ") + "\r\n", `{"jsonrpc":"2.0","result":{"structuredContent":` + signed + "}}"} {
		shop.verify(t, saved).ok(t)
	}
	shop.verify(t, changed).fails(t, 1, "merchant_authorization_invalid")
	shop.verify(t, unsigned).fails(t, 1, "merchant_authorization_missing")
	newParty(t).verify(t, signed).fails(t, 1, "merchant_authorization_invalid")
	shop.verify(t, `{"a":1}`).fails(t, 2, "neither a HAR file")
	tool(t, signed, "verify", "-").fails(t, 2, "--profile-url or --profile")
	party{profile: file(t, "[]")}.verify(t, signed).fails(t, 1, "profile is not available")

	Contains(t, tool(t, shop.sign(t, head+signed), "verify", "--profile", shop.profile, "-").ok(t), "ok    the business signed the AP2 checkout")
	shop.verify(t, shop.sign(t, head+changed)).fails(t, 1, "merchant_authorization_invalid")
	shop.verify(t, head+signed).fails(t, 1, "pass --checkout")
	shop.verify(t, head+signed, "--checkout").ok(t)
	shop.verify(t, "HTTP/1.1 200 OK\nContent-Digest: x\n\n", "--checkout").fails(t, 2, "only the headers")
}

func TestEveryCheckoutInAReplyMustBeSigned(t *testing.T) {
	const unsigned = `{"id":"c1","line_items":[],"total":100}`
	shop := newParty(t)
	signed := string(Must(ap2.SignCheckout(t.Context(), shop.privateKey(), []byte(unsigned))))
	changed := strings.Replace(signed, ":100", ":1", 1)
	reply := func(structured, text string) string {
		const form = `{"jsonrpc":"2.0","id":1,"result":{"structuredContent":%s,"content":[{"type":"text","text":%q}]}}`
		return fmt.Sprintf(form, structured, text)
	}
	shop.verify(t, reply(signed, signed)).ok(t)
	shop.verify(t, reply(`{"checkout":`+signed+`}`, "Here it is.")).ok(t)
	shop.verify(t, reply(signed, changed)).fails(t, 1, "merchant_authorization_invalid")
	shop.verify(t, reply(unsigned, signed)).fails(t, 1, "merchant_authorization_missing")
}
