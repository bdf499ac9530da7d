// Writes zod_schemas.json, so that the checks need no npm. The file is from zod 4.6.7:
//   npm install zod && node zod_schemas.mjs > zod_schemas.json
import { z } from "zod";

const pet = (kind) => z.object({ kind: z.literal(kind).default(kind), age: z.int().min(0) });
const tree = z.object({
  name: z.string(),
  get children() {
    return z.array(tree).max(2);
  },
});
const types = {
  string: z.string().min(2).max(8),
  email: z.email(),
  url: z.url(),
  uuid: z.uuid(),
  uuidv4: z.uuidv4(),
  nanoid: z.nanoid(),
  ulid: z.ulid(),
  base64: z.base64(),
  ipv4: z.ipv4(),
  ipv6: z.ipv6(),
  hostname: z.hostname(),
  phone: z.e164(),
  date: z.iso.date(),
  time: z.iso.time(),
  datetime: z.iso.datetime(),
  duration: z.iso.duration(),
  prefixed: z.string().startsWith("id_"),
  regex: z.string().regex(/^[A-Z]{2}-\d{3}$/),
  int: z.int(),
  uint32: z.uint32(),
  float32: z.float32(),
  float64: z.float64(),
  positive: z.number().positive(),
  step: z.int().multipleOf(5),
  enum: z.enum(["red", "green"]),
  literals: z.literal([1, "one", null]),
  nullable: z.boolean().nullable(),
  tuple: z.tuple([z.string(), z.int()]),
  record: z.record(z.string(), z.number()),
  enumRecord: z.record(z.enum(["a", "b"]), z.boolean()),
  partialRecord: z.partialRecord(z.enum(["a", "b"]), z.int()),
  uuidRecord: z.record(z.uuid(), z.boolean()),
  union: z.union([z.string(), z.array(z.int())]),
  tagged: z.discriminatedUnion("kind", [pet("cat"), pet("dog")]),
  intersection: z.intersection(z.looseObject({ a: z.int() }), z.looseObject({ b: z.boolean() })),
  optional: z.object({ a: z.string().optional(), b: z.never().optional() }),
  catchall: z.object({ a: z.int() }).catchall(z.boolean()),
  recursive: tree,
  json: z.json(),
  described: z.string().meta({ title: "Name", deprecated: true, examples: ["Ada"] }),
};
const line = ([name, type]) => `"${name}": ${JSON.stringify(z.toJSONSchema(z.object({ value: type })))}`;
console.log(`{\n${Object.entries(types).map(line).join(",\n")}\n}`);
