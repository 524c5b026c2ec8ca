// The other end of the interoperability tests, on npm's http-message-signatures.
// It is a server until it is killed, or a client for one request. Settings come
// as JSON in the PEER environment variable.
import { createHash, createPrivateKey, createPublicKey } from 'node:crypto';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { createSigner, createVerifier, httpbis } from 'http-message-signatures';

const { listen, url, agent, body, alg, own, theirs, required } = JSON.parse(process.env.PEER);
const key = createSigner(createPrivateKey({ key: own, format: 'jwk' }), alg, own.kid);
const verify = createVerifier(createPublicKey({ key: theirs, format: 'jwk' }), alg);
const digestOf = (content) => `sha-256=:${createHash('sha256').update(content).digest('base64')}:`;
const describe = (content) => ({ 'content-type': 'application/json', 'content-digest': digestOf(content) });
const responseFields = ['@status', 'content-digest', 'content-type'];
const bound = ['"@method";req', '"@authority";req', '"@path";req', '"@query";req', '"idempotency-key";req'];

async function check(message, content, requiredFields, request) {
  const keyLookup = async ({ keyid }) => (keyid === theirs.kid ? { algs: [alg], verify } : null);
  if ((await httpbis.verifyMessage({ keyLookup, requiredFields }, message, request)) !== true) throw new Error('bad signature');
  if (message.headers['content-digest'] !== digestOf(content)) throw new Error('bad digest');
}

async function answer(req, res) {
  const request = { method: req.method, url: `http://${req.headers.host}${req.url}`, headers: req.headers };
  const content = await text(req);
  try {
    await check(request, content, required);
  } catch (error) {
    return res.writeHead(401).end(error.message);
  }
  const response = { status: 201, headers: describe(content) };
  const signed = await httpbis.signMessage({ key, fields: [...responseFields, ...bound] }, response, request);
  return res.writeHead(signed.status, signed.headers).end(content);
}

async function call() {
  const headers = { ...describe(body), 'ucp-agent': `profile="${agent}"`, 'idempotency-key': 'key-1' };
  const request = await httpbis.signMessage({ key, fields: required }, { method: 'POST', url, headers });
  const response = await fetch(url, { method: 'POST', headers: request.headers, body });
  const content = await response.text();
  process.stdout.write(`${response.status} ${content}`);
  await check({ status: response.status, headers: Object.fromEntries(response.headers) }, content, responseFields, request);
}

if (listen) {
  createServer(answer).listen(Number(listen), '127.0.0.1');
} else {
  await call();
}
