import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { BINARY, type Hub } from "../test/hub";

export const SUBSCRIBERS = 1000;

/** Runs `changehub bench`, and returns what it reports. */
export async function bench(hub: Hub, ...flags: string[]): Promise<Record<string, number>> {
  const { stdout } = await promisify(execFile)(BINARY, ["bench", "--server", hub.url, "--force", "--json", ...flags]);
  return JSON.parse(stdout) as Record<string, number>;
}

/** Each selects a table of its own. */
export async function createSubscribers(hub: Hub): Promise<void> {
  for (let first = 0; first < SUBSCRIBERS; first += 20) {
    const numbers = Array.from({ length: 20 }, (_, index) => first + index);
    const subscriber = (number: number) => ({
      name: `system-${number}`,
      subscriptions: [{ publisher: "erp", name: `table${number}` }],
    });
    await Promise.all(numbers.map((number) => hub.admin.createSubscriber({ subscriber: subscriber(number) })));
  }
}

/** Publishes one record of each table, and so leaves their subscribers with a backlog. */
export async function publishTo(hub: Hub, firstTable: number, tables: number, id: bigint): Promise<void> {
  const after = { id: { kind: { case: "intValue", value: id } } } as const;
  const event = (index: number) => ({
    publisher: "erp",
    name: `table${firstTable + index}`,
    operation: 1,
    keyFields: ["id"],
    after,
  });
  await hub.events.publish({ events: Array.from({ length: tables }, (_, index) => event(index)) });
}

export function median(numbers: number[]): number {
  const sorted = numbers.toSorted((a, b) => a - b);
  return ((sorted[Math.floor((sorted.length - 1) / 2)] ?? NaN) + (sorted[Math.floor(sorted.length / 2)] ?? NaN)) / 2;
}
