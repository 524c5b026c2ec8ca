// Checks and makes AP2 signatures with jose, canonicalize and @sd-jwt/core. The job
// comes as JSON on standard input, and the result goes to standard output as JSON.
import { createHash, createPrivateKey, createPublicKey, randomBytes, sign, verify } from 'node:crypto';
import { json } from 'node:stream/consumers';
import { SDJwtInstance } from '@sd-jwt/core';
import canonicalize from 'canonicalize';
import { CompactSign, compactVerify, importJWK } from 'jose';

const job = await json(process.stdin);
const hashOf = (jwk) => (jwk.crv === 'P-384' ? 'sha384' : 'sha256');
const raw = (key) => ({ key, dsaEncoding: 'ieee-p1363' });
const signer = (jwk) => (data) => sign(hashOf(jwk), Buffer.from(data), raw(createPrivateKey({ key: jwk, format: 'jwk' }))).toString('base64url');
const verifies = (jwk, data, signature) =>
  verify(hashOf(jwk), Buffer.from(data), raw(createPublicKey({ key: jwk, format: 'jwk' })), Buffer.from(signature, 'base64url'));
const hasher = (data) => createHash('sha256').update(data).digest();

async function verifyOurs() {
  const { ap2, ...terms } = JSON.parse(job.checkout);
  const checkoutJWT = ap2.merchant_authorization.replace('..', `.${Buffer.from(canonicalize(terms)).toString('base64url')}.`);
  await compactVerify(checkoutJWT, await importJWK(job.business));
  const sd = new SDJwtInstance({
    hasher,
    verifier: (data, signature) => verifies(job.platform, data, signature),
    kbVerifier: (data, signature, payload) => verifies(payload.cnf.jwk, data, signature),
  });
  const { payload, kb } = await sd.verify(job.mandate, { keyBindingNonce: terms.id });
  if (payload.checkout_jwt !== checkoutJWT) throw new Error('another checkout');
  if (payload.checkout_hash !== hasher(checkoutJWT).toString('base64url')) throw new Error('another hash');
  return { claims: Object.keys(payload).sort().join(' '), audience: kb.payload.aud };
}

async function makeTheirs() {
  const { business, platform } = job;
  const terms = JSON.parse(job.checkout);
  const checkoutJWT = await new CompactSign(Buffer.from(canonicalize(terms)))
    .setProtectedHeader({ alg: business.alg, kid: business.kid })
    .sign(await importJWK(business));
  const sd = new SDJwtInstance({
    hasher, hashAlg: 'sha-256', saltGenerator: () => randomBytes(16).toString('base64url'),
    signer: signer(platform), signAlg: platform.alg, kbSigner: signer(platform), kbSignAlg: platform.alg,
  });
  const iat = Math.floor(Date.now() / 1000);
  const { d, ...jwk } = platform;
  const claims = {
    vct: 'mandate.checkout.1', checkout_jwt: checkoutJWT, checkout_hash: hasher(checkoutJWT).toString('base64url'),
    iat, exp: iat + 600, cnf: { jwk }, buyer: { name: 'kept back', tags: ['shown', 'kept back'] },
  };
  const frame = { _sd: ['checkout_jwt', 'buyer'], _sd_decoy: 2, buyer: { _sd: ['name'], tags: { _sd: [0, 1] } } };
  const issued = await sd.issue(claims, frame, { header: { kid: platform.kid } });
  const kb = { payload: { iat, aud: job.audience, nonce: terms.id } };
  return {
    checkout: JSON.stringify({ ...terms, ap2: { merchant_authorization: checkoutJWT.replace(/\..*\./, '..') } }),
    mandate: await sd.present(issued, { checkout_jwt: true, buyer: { tags: { 0: true } } }, { kb }),
  };
}

process.stdout.write(JSON.stringify(await (job.mandate ? verifyOurs() : makeTheirs()).catch((error) => ({ error: error.message }))));
