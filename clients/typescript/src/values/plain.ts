/** Whether an object's own keys are all that it holds, which is not so for a Map or a class with accessors. */
export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  // Test runners have an Object.prototype of their own.
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Names a value's type in a message. */
export function typeName(value: unknown): string {
  if (value === null) return "null";
  return typeof value === "object"
    ? ((value.constructor as { name?: string } | undefined)?.name ?? "object")
    : typeof value;
}
