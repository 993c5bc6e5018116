// Record the schemas that Zod 4 writes for some types, for the tests of internal/text/grammar.
// In a folder where `npm install zod` has run:
//
//     node --input-type=module < scripts/zod_schemas.mjs > internal/text/grammar/testdata/zod.json

import { z } from "zod";

const word = z.string().min(1).max(12);
const category = z.object({
  name: word,
  get parent() {
    return category.nullable();
  },
});

const types = {
  user: z.object({ name: word, age: z.int().nonnegative(), admin: z.boolean().optional() }),
  recursive: category,
  email: z.object({ email: z.email() }),
  ids: z.object({ uuid: z.uuid(), ulid: z.ulid(), nanoid: z.nanoid() }),
  dates: z.object({ date: z.iso.date(), at: z.iso.datetime({ precision: 3 }) }),
  times: z.object({ time: z.iso.time({ precision: 0 }), lasts: z.iso.duration().max(12) }),
  network: z.object({ v4: z.ipv4(), v6: z.ipv6(), block: z.cidrv4() }),
  host: z.object({ host: z.hostname().max(30), phone: z.e164() }),
  affixes: z.string().startsWith("ab").endsWith(".txt").includes("_").max(16),
  base64: z.base64().max(16),
  lowercase: z.string().lowercase().length(7),
  tagged: z.discriminatedUnion("status", [
    z.object({ status: z.literal("ok"), data: z.array(z.number()).max(3) }),
    z.object({ status: z.literal("error"), message: word }),
  ]),
  union: z.array(z.union([word, z.number().positive(), z.null()])).min(1).max(4),
  literals: z.array(z.literal([1, 2.5, "a\nb", true, null])).length(3),
  tuple: z.tuple([word, z.int32()], z.boolean()),
  record: z.record(word, z.int().min(-5).max(5)),
  "record by enum": z.record(z.enum(["x", "y"]), z.number().multipleOf(0.25).min(-2).max(2)),
  catchall: z.object({ id: z.int().min(1).max(99) }).catchall(z.boolean()),
  intersection: z.intersection(z.looseObject({ a: word }), z.looseObject({ b: z.boolean() })),
  template: z.templateLiteral([z.int(), z.enum(["px", "em"])]),
  never: z.object({ no: z.never().optional(), yes: z.unknown() }),
  json: z.object({ value: z.json() }),
};

const lines = Object.entries(types).map(([name, type]) => `${JSON.stringify(name)}: ${JSON.stringify(z.toJSONSchema(type))}`);
console.log(`{\n${lines.join(",\n")}\n}`);
