// Messages are serialised, cloned, compressed and hashed. Buffers and native state come from malloc.
const crypto = require("node:crypto");
const v8 = require("node:v8");
const zlib = require("node:zlib");

let seed = 1;
const random = (limit) => (seed = (seed * 48271) % 2147483647) % limit;

for (let round = 0; round < 6; round++) {
  const digest = crypto.createHash("sha1");
  const recent = [];
  for (let id = 0; id < 1500; id++) {
    const readings = Array.from({ length: 1 + random(60) }, () => ({ sensor: `s${random(99)}`, value: random(999) }));
    const message = v8.deserialize(v8.serialize({ id, readings }));
    const packed = zlib.deflateSync(JSON.stringify(message), { level: 1 });
    const frame = Buffer.concat([zlib.inflateSync(packed), Buffer.alloc(random(32768), id)]);
    recent[id % 500] = frame;
    digest.update(frame);
  }
  console.log(digest.digest("hex"), recent.length);
}
