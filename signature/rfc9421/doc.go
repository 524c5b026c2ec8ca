// Package rfc9421 implements the message formats of RFC 9421, HTTP Message Signatures.
// Most programs need none of it: to sign or verify UCP messages, use package
// [github.com/ucpsig/ucpsig/signature].
//
// It builds the signature base, which is the text that gets signed, and reads and writes
// the Signature-Input and Signature headers. It does no cryptography and knows nothing
// of UCP.
//
// To sign, describe the signature with [NewInput], sign what [Message.Base] returns, and
// [Attach] the result. To verify, [Parse] the headers and check each signature's value
// against its base. The caller decides which components, keys and times are acceptable.
// Section numbers in this package are those of the RFC.
package rfc9421
