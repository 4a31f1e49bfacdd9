import { create, type DescMessage, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import { isPlain, typeName } from "./values/plain.js";

/** As `create`, which drops what it does not know: with a misspelt key, a filter would pick every event. */
export function createExactly<Schema extends DescMessage>(
  schema: Schema,
  init: MessageInitShape<Schema>,
): MessageShape<Schema> {
  check(schema, init);
  return create(schema, init);
}

function check(schema: DescMessage, init: unknown): void {
  if (!isPlain(init)) throw new TypeError(`${schema.name} must be a plain object, not of type ${typeName(init)}`);
  for (const [key, value] of Object.entries(init)) {
    if (key.startsWith("$") || value === undefined) continue;
    const member = schema.members.find(({ localName }) => localName === key);
    if (!member) {
      const known = schema.members.map(({ localName }) => localName).join(", ");
      throw new TypeError(`${schema.name} has no part ${JSON.stringify(key)}; its parts are ${known}`);
    }
    if (member.kind === "oneof") {
      const chosen = value as { case?: string | undefined; value?: unknown };
      const field = member.fields.find(({ localName }) => localName === chosen.case);
      if (field?.message) check(field.message, chosen.value);
      if (!field && !("case" in chosen && chosen.case === undefined)) {
        const known = member.fields.map(({ localName }) => localName).join(", ");
        throw new TypeError(`${schema.name}.${key} must be { case, value }, where the case is one of ${known}`);
      }
    } else if (member.message) {
      const items = member.fieldKind === "message" ? [value] : Object.values(value as object);
      for (const item of items) check(member.message, item);
    }
  }
}
