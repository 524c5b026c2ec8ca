// Package webhook sends and receives UCP order webhooks: the signed snapshots of an
// order that a merchant posts to the platform that placed it.
//
// Most callers need one of two things:
//
//   - A platform wraps its handler with [Receiver.Middleware], which checks the signature
//     and who owns the order, and drops duplicates. The handler calls [EventFrom].
//   - A merchant makes an event with [NewEvent], and delivers it with a [Sender]. To
//     survive a crash, give the event to package outbox, which keeps it in your database.
//
// Events arrive at least once, and not every sender keeps them in order.
//
// Shopify and the UCP Playground sign their webhooks with a shared secret instead; see
// [ShopifyReceiver] and [PlaygroundReceiver].
package webhook
