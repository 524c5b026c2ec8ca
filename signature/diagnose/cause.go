package diagnose

import "github.com/ucpsig/ucpsig/signature"

// A Cause names a known mistake in making or passing on a signed message. Later
// releases may add more.
type Cause string

// The causes. A [Report] that has one also says what was found, and how to mend it.
const (
	DERSignature         Cause = "der_signature"
	SignatureLength      Cause = "signature_length"
	Base64URL            Cause = "base64url"
	WrongHash            Cause = "wrong_hash"
	BaseTrailingNewline  Cause = "base_trailing_newline"
	BaseCRLF             Cause = "base_crlf"
	AuthorityDefaultPort Cause = "authority_default_port"
	OtherAuthority       Cause = "other_authority"
	QueryWithoutMark     Cause = "query_without_mark"
	PathDecoded          Cause = "path_decoded"
	ForwardedPort        Cause = "forwarded_port"
	PathTrailingSlash    Cause = "path_trailing_slash"
	PathPrefixStripped   Cause = "path_prefix_stripped"
	QueryReencoded       Cause = "query_reencoded"
	QueryReordered       Cause = "query_reordered"
	ContentTypeCharset   Cause = "content_type_charset"
	BodyEscaping         Cause = "body_escaping"
	BodyEncoding         Cause = "body_encoding"
	BodyCompressed       Cause = "body_compressed"
	Coverage             Cause = "coverage"
	BodyReserialized     Cause = "body_reserialized"
	BodyTrailingNewline  Cause = "body_trailing_newline"
	BodyLineEnds         Cause = "body_line_ends"
	DigestHex            Cause = "digest_hex"
	Expired              Cause = "expired"
	UnknownKID           Cause = "unknown_kid"
	OtherPublishedKey    Cause = "other_published_key"
	KeyOnlyInSigningKeys Cause = "key_only_in_signing_keys"
	KeysMisplaced        Cause = "keys_misplaced"
	PrivateKeyPublished  Cause = "private_key_published"
	KIDNotThumbprint     Cause = "kid_not_thumbprint"
)

// An advice is what a Report says about a cause.
type advice struct {
	finding string // if it is empty, the verifier's or the trial's own sentence names the cause
	remedy  string
}

var causes = map[Cause]advice{
	DERSignature:    {remedy: "Convert the signature to r||s. In Node.js, pass dsaEncoding: 'ieee-p1363'."},
	SignatureLength: {remedy: "Left-pad r and s with zeros, to 32 bytes each for P-256 or 48 for P-384."},
	Base64URL:       {remedy: "Encode the signature in standard base64, with + and /."},
	WrongHash: {
		finding: "the signature was made over the wrong hash for its curve",
		remedy:  "Use SHA-256 with P-256, and SHA-384 with P-384.",
	},
	BaseTrailingNewline: {
		finding: "the base was signed with a newline at its end",
		remedy:  "End the base right after the @signature-params line.",
	},
	BaseCRLF: {
		finding: "the base was signed with CRLF line ends",
		remedy:  "Join the lines of the base with LF alone.",
	},
	AuthorityDefaultPort: {
		finding: "the signer kept the default port in @authority",
		remedy:  "Leave :443 (or :80 for http) out of @authority.",
	},
	OtherAuthority: {
		finding: "the request was signed for the Host that it arrived with, which is not this verifier's origin",
		remedy: "If that host is yours, make it one of the verifier's origins. " +
			"If not, the request was relayed and must be refused.",
	},
	QueryWithoutMark: {
		finding: "the signer left the ? out of @query",
		remedy:  "Start @query with ?, and use a lone ? when there is no query.",
	},
	PathDecoded: {
		finding: "the signer percent-decoded @path",
		remedy:  "Sign the path exactly as it is sent.",
	},
	ForwardedPort: {remedy: "Put that port in the verifier's origin, which must be the URL that callers use."},
	PathTrailingSlash: {
		remedy: "Sign the path exactly as it is sent, " +
			"and let no client, redirect or proxy add or remove a trailing slash.",
	},
	PathPrefixStripped: {remedy: "Give the verifier that prefix as its stripped prefix."},
	QueryReencoded: {
		finding: "the signature fits the same query with other percent-encoding, so it was re-encoded after signing",
		remedy: "Sign the query exactly as it is sent, " +
			"and verify the raw query before a gateway or an adapter parses it and writes it again.",
	},
	QueryReordered: {
		finding: "the signature fits the same query with its parameters in another order, " +
			"so it was reordered after signing",
		remedy: "Verify the raw query. " +
			"Adapters for AWS Lambda rebuild it from a map, so have them pass on the event's rawQueryString.",
	},
	ContentTypeCharset: {
		remedy: "Set the whole Content-Type, with its charset if it has one, before signing. " +
			"Some HTTP clients and servers add one to a text body.",
	},
	BodyEscaping: {
		finding: `the digest fits the same JSON with other escaping, such as \/ or \u00e9, ` +
			"so the body was re-serialized, as by PHP's json_encode",
		remedy: "Serialize once, then hash and send those bytes. Verify the raw body, which in PHP is php://input.",
	},
	BodyEncoding: {
		finding: "the digest fits the same text in another character encoding, such as Latin-1 or UTF-16, " +
			"or with or without a byte-order mark",
		remedy: "Encode the text as UTF-8 once, then hash and send those bytes.",
	},
	BodyCompressed: {
		finding: "the digest fits the body before it was compressed with gzip",
		remedy:  "Compress first and hash the compressed bytes, and let no proxy compress a signed message.",
	},
	Coverage: {remedy: "Add those components to the list in Signature-Input, and to the base."},
	BodyReserialized: {
		finding: "the digest fits the same JSON with other spacing, so the body was re-serialized",
		remedy:  "Serialize once, then hash and send those bytes. Let no proxy or editor reformat them.",
	},
	BodyTrailingNewline: {
		finding: "the digest fits the body but for a final newline",
		remedy:  "Hash exactly the bytes sent. In a saved message, an editor may have added or removed the newline.",
	},
	BodyLineEnds: {
		finding: "the digest fits the body with other line ends",
		remedy: "Keep the body's bytes as they were hashed. " +
			"In a saved message, an editor or git may have converted them.",
	},
	DigestHex: {
		finding: "the digest is in hex",
		remedy:  "Send sha-256=:<base64 of the 32 raw bytes>:.",
	},
	Expired: {
		remedy: "Sign again, and check both clocks. For a saved message, verify at the time that it was sent.",
	},
	UnknownKID: {
		remedy: `Publish the key in the profile's "keys" under that exact kid, and allow a minute for caches.`,
	},
	OtherPublishedKey: {
		finding: "the signature was made with another of the profile's keys than the one that keyid names",
		remedy:  "Send the kid of the key that signs.",
	},
	KeyOnlyInSigningKeys: {
		finding: `the key is only in "signing_keys", which is ignored when the profile has "keys"`,
		remedy:  `Add it to "keys", unless it was revoked.`,
	},
	KeysMisplaced: {
		finding: `the profile's keys are nested under "ucp"`,
		remedy:  `Move "keys" to the top level, beside "ucp".`,
	},
	PrivateKeyPublished: {
		remedy: "Treat the key as stolen: remove it, and publish the public half of a new key under a new kid.",
	},
	KIDNotThumbprint: {remedy: "Publish the key under its RFC 7638 thumbprint, or drop the web-bot-auth tag."},
}

// remedies serve when no known mistake was found.
var remedies = map[signature.Code]string{
	signature.CodeSignatureMissing: "Send Signature-Input and Signature, and check that no proxy drops them.",
	signature.CodeSignatureInvalid: "Compare the headers and the signature base with the signer's, byte for byte, " +
		"and check that it used the published key.",
	signature.CodeKeyNotFound: `Publish a valid public signing key under that kid in the profile's "keys".`,
	signature.CodeDigestMismatch: "Send sha-256=:<base64>: of exactly the bytes on the wire, " +
		"and let nothing change them on the way.",
	signature.CodeAlgorithmUnsupported: "Sign with an EC P-256, EC P-384 or Ed25519 key.",
	signature.CodeInvalidProfileURL:    `Send UCP-Agent: profile="https://...", naming a public https URL.`,
	signature.CodeProfileUnreachable:   "Serve the profile with status 200, a valid certificate and no redirect.",
	signature.CodeProfileMalformed:     `Serve a JSON object with "ucp.version" and top-level "keys".`,
	signature.CodeProfileNotTrusted:    "Ask the recipient to accept this profile URL.",
	signature.CodeBodyTooLarge:         "Send a smaller body, or raise the verifier's Limits.MaxBodyBytes.",
	signature.CodeInvalidRequest:       "Send the whole body.",
	signature.CodeUnavailable:          "Try again shortly.",
}
