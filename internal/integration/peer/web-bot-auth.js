// Signs or verifies one message with Cloudflare's web-bot-auth. The job comes as
// JSON on standard input, and the result goes to standard output.
import { json } from 'node:stream/consumers';
import { verify as verifySignature } from 'http-message-sig';
import { parseDictionary, serializeDictionary, serializeItem } from 'structured-headers';
import { helpers, jwkToKeyID, signatureHeaders, validateNonce, verify, MediaType, Tag } from 'web-bot-auth';
import { signerFromJWK, verifierFromJWK } from 'web-bot-auth/crypto';

const { request, directory, key, components } = await json(process.stdin);

// Version 0.1.3 reads only messages with one signature, so it is given one at a time.
const withOnly = (headers, label) => {
  const pick = (name) => serializeDictionary(new Map([[label, parseDictionary(headers[name]).get(label)]]));
  return { ...headers, signature: pick('signature'), 'signature-input': pick('signature-input') };
};

// It also takes the whole field for "signature-agent";key=label, where RFC 9421
// section 2.1.2 takes that member, so it is given the member as the field.
const withMember = (headers, label) =>
  headers['signature-agent'].startsWith('"')
    ? headers
    : { ...headers, 'signature-agent': serializeItem(parseDictionary(headers['signature-agent']).get(label)) };

async function directoryKeys() {
  if (directory.headers['content-type'] !== MediaType.HTTP_MESSAGE_SIGNATURES_DIRECTORY) throw new Error('wrong media type');
  const keys = new Map();
  for (const jwk of JSON.parse(directory.body).keys) {
    const id = await jwkToKeyID(jwk, helpers.WEBCRYPTO_SHA256, helpers.BASE64URL_DECODE);
    const [label, [, params]] = [...parseDictionary(directory.headers['signature-input'])].find(([, [, p]]) => p.get('keyid') === id);
    if (params.get('tag') !== Tag.HTTP_MESSAGE_SIGNAGURES_DIRECTORY) throw new Error('wrong tag');
    keys.set(id, await verifierFromJWK(jwk));
    const response = { status: 200, headers: withOnly(directory.headers, label) };
    await verifySignature({ request: { method: 'GET', url: directory.url, headers: {} }, response }, keys.get(id));
  }
  return keys;
}

async function check() {
  const keys = await directoryKeys();
  const inputs = [...parseDictionary(request.headers['signature-input'])];
  const [label] = inputs.find(([, [, params]]) => params.get('tag') === 'web-bot-auth');
  const headers = withMember(inputs.length > 1 ? withOnly(request.headers, label) : request.headers, label);
  await verify({ ...request, headers }, (data, signature, params) => {
    if (!validateNonce(params.nonce)) throw new Error('bad nonce');
    return keys.get(params.keyid)(data, signature, params);
  });
  return 'verified';
}

async function sign() {
  const own = request.headers['signature-agent'].startsWith('"') ? 'signature-agent' : { name: 'signature-agent', parameters: new Map([['key', 'sig1']]) };
  const created = new Date();
  const params = { created, expires: new Date(created.getTime() + 60_000), components: [...components, own] };
  return JSON.stringify(await signatureHeaders({ ...request, headers: withMember(request.headers, 'sig1') }, await signerFromJWK(key), params));
}

process.stdout.write(await (key ? sign() : check()).catch((error) => error.message));
