import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { OPERATIONS } from "./event.js";
import { type Subscription, SubscriptionSchema } from "./gen/index.js";
import { createExactly } from "./message.js";

/** A selector such as `"shop:orders:CU"`, or a subscription. */
export type Selection = string | MessageInitShape<typeof SubscriptionSchema>;

/** In the order of `OPERATIONS`. */
const LETTERS = "cudsxfqrlt";
const M3_PRIORITIES = new Map([
  ["p1", 1],
  ["p2", 5],
  ["p3", 9],
]);

/**
 * Reads `*`, `PUBLISHER:NAME[:OPERATIONS]` or M3's long form `M3:OOHEAD:CUD:false:P2`. Operations are letters, words
 * with commas between them, or `*`. The condition is CEL.
 */
export function subscription(selector: string, condition = ""): Subscription {
  const fail = (cause: string) => new TypeError(`${JSON.stringify(selector)} is not a selector: ${cause}`);
  const parts = (selector.trim() === "*" ? "*:*" : selector).split(":").map((part) => part.trim());
  const [publisher, name, operations = "*", flag = "false", m3Priority] = parts;
  if (name === undefined)
    throw fail("write PUBLISHER:NAME[:OPERATIONS], such as shop:orders:CU or shop:*, or * for all");
  // An empty part is more often an unset variable than a wish for everything.
  if (!publisher || !name) throw fail(`its ${publisher ? "name" : "publisher"} is empty; write * for any`);
  if (parts.length > 5 || !/^(true|false)$/i.test(flag)) {
    throw fail("it has too many parts; the longest form is PUBLISHER:NAME:OPERATIONS:false:P2");
  }
  const priority = m3Priority === undefined ? 0 : M3_PRIORITIES.get(m3Priority.toLowerCase());
  if (priority === undefined) throw fail(`its priority ${JSON.stringify(m3Priority)} is not P1, P2 or P3`);

  const numbers = (operations === "*" ? [] : operations.split(",")).flatMap((part) => {
    const word = part.trim().toLowerCase();
    const index = (OPERATIONS as readonly string[]).indexOf(word === "insert" ? "create" : word);
    const named = index >= 0 ? [index + 1] : Array.from(word, (letter) => LETTERS.indexOf(letter) + 1);
    if (named.length > 0 && !named.includes(0)) return named;
    const known = OPERATIONS.map((operation, index) => `${LETTERS.charAt(index).toUpperCase()} (${operation})`);
    throw fail(`${JSON.stringify(part)} names no operations; use * or some of ${known.join(", ")}`);
  });
  return create(SubscriptionSchema, { publisher, name, operations: [...new Set(numbers)], priority, condition });
}

export function toSubscriptions(selections: readonly Selection[]): Subscription[] {
  if (typeof selections === "string") throw new TypeError('subscriptions must be an array, such as ["shop:orders"]');
  return selections.map((selection) =>
    typeof selection === "string" ? subscription(selection) : createExactly(SubscriptionSchema, selection),
  );
}
