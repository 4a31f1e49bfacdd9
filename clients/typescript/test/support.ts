import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, connect, type NewEvent } from "../src/index.js";

export interface Hub {
  address: string;
  client: Client;
  process: ChildProcess;
}

/** Starts the real binary, for the length of one test. */
export async function startHub(t: TestContext, listen = "127.0.0.1:0"): Promise<Hub> {
  const binary = process.env.CHANGEHUB_BIN ?? assert.fail("set CHANGEHUB_BIN to the path of a changehub binary");
  const data = await mkdtemp(join(tmpdir(), "changehub-ts-"));
  const hub = spawn(binary, ["serve", "--data", data, "--listen", listen], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  const exited = once(hub, "exit");
  const [line] = (await Promise.race([once(hub.stdout, "data"), exited])) as [unknown];
  const address = /^listening on (\S+)/.exec(String(line))?.[1] ?? assert.fail("the hub did not start");
  const client = await connect(address);
  t.after(async () => {
    try {
      await client.close();
    } finally {
      hub.kill("SIGKILL");
      await exited;
      await rm(data, { recursive: true });
    }
  });
  return { address, client, process: hub };
}

export function order(id: number): NewEvent {
  return { publisher: "shop", name: "orders", operation: "create", keyFields: ["id"], after: { id: BigInt(id) } };
}

export function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

export async function journal(client: Client, subscriber: string): Promise<number[]> {
  const ids = [];
  for await (const { delivery } of client.search(subscriber)) ids.push(Number(delivery.event.after.id));
  return ids;
}

export async function eventually(holds: () => Promise<boolean>): Promise<void> {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 3000, "it never came to hold");
    await sleep(10);
  }
}

/** Gives whole numbers below a bound. Set SEED to repeat a run. */
export function seeded(t: TestContext): (bound: number) => number {
  let state = Number(process.env.SEED ?? 1 + Math.floor(Math.random() * 2 ** 31));
  t.diagnostic(`seed ${state}`);
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) % bound;
  };
}
