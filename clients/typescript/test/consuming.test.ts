import assert from "node:assert/strict";
import { once } from "node:events";
import { test, type TestContext } from "node:test";
import { EntryState } from "../src/gen/index.js";
import { connect, type Delivery, type Received, RetryError } from "../src/index.js";
import { eventually, type Hub, journal, order, range, startHub } from "./support.js";

const id = (delivery: Delivery) => Number(delivery.event.after.id);

async function withOrders(t: TestContext, count: number, retry = {}): Promise<Hub> {
  const hub = await startHub(t);
  await hub.client.admin.createSubscriber({ subscriber: { name: "billing", subscriptions: [{}], retry } });
  await hub.client.publishAll(range(1, count).map(order));
  return hub;
}

test("leaving a loop acknowledges the event at hand only if it says so", async (t) => {
  const { client } = await withOrders(t, 6);
  for await (const delivery of await client.consumer("billing")) if (id(delivery) === 2) break;
  assert.deepEqual(await journal(client, "billing"), range(2, 6));

  await assert.rejects(async () => {
    for await (const delivery of await client.consumer("billing")) if (id(delivery) === 3) throw new Error("a bug");
  }, /a bug/);
  assert.deepEqual(await journal(client, "billing"), range(3, 6));

  for await (const delivery of await client.consumer("billing")) {
    delivery.ack();
    break;
  }
  assert.deepEqual(await journal(client, "billing"), range(4, 6));

  const stopping = new AbortController();
  for await (const delivery of await client.consumer("billing", { signal: stopping.signal })) {
    if (id(delivery) === 5) stopping.abort();
  }
  assert.deepEqual(await journal(client, "billing"), [6]);
});

test("a loop's failures rewind an ordered subscriber", async (t) => {
  const { client } = await withOrders(t, 4);
  const consumer = await client.consumer("billing");
  const seen = [];
  for await (const delivery of consumer) {
    seen.push(`${id(delivery)}.${delivery.attempt}`);
    if (id(delivery) === 2 && delivery.attempt === 1) delivery.retry(new Error("busy"), { delayMs: 0 });
    if (id(delivery) === 3) delivery.reject("😀".repeat(1 << 20));
    if (id(delivery) === 4) consumer.stop();
  }
  assert.deepEqual(seen, ["1.1", "2.1", "2.2", "3.1", "4.1"]);
  const dead = [];
  for await (const { delivery, failure } of client.search("billing", { state: EntryState.DEAD })) {
    dead.push([id(delivery), failure.slice(0, 4)]);
  }
  assert.deepEqual(dead, [[3, "😀😀"]]);
});

test("a batch's own outcomes count, and a failed batch comes again unaltered", async (t) => {
  const { client } = await withOrders(t, 5);
  const errors: unknown[] = [];
  const consumer = await client.consumer("billing", { onHandlerError: (error) => errors.push(error) });
  const calls: number[][] = [];
  let first: Received | undefined;
  await consumer.runBatches((batch) => {
    calls.push(batch.map(id));
    if (calls.length === 1) {
      [first] = batch;
      first?.ack();
      for (const { event } of batch.reverse()) event.after.id = 0n;
      throw new Error("a bug");
    }
    if (calls.length === 2) throw new RetryError("busy", { delayMs: 0 });
    if (calls.length === 3) batch[2]?.unavailable("down", { delayMs: 0 });
    if (calls.length === 4) consumer.stop();
  });
  assert.deepEqual(calls, [[1, 2, 3, 4, 5], [2], [2, 3, 4, 5], [4, 5]]);
  assert.deepEqual(errors.map(String), ["Error: a bug"]);
  assert.deepEqual(await journal(client, "billing"), []);
  assert.throws(() => first?.retry("late"), /settled already/);
});

test("a handler may close the client", async (t) => {
  const { client, address } = await withOrders(t, 3);
  const other = await connect(address);
  await (await other.consumer("billing")).run((delivery) => id(delivery) === 2 && other.close());
  assert.deepEqual(await journal(client, "billing"), [2, 3]);
});

test("a handler that hangs loses its event after maxExtensionMs", async (t) => {
  const { client } = await withOrders(t, 1, { ackDeadline: { seconds: 1n }, wait: { nanos: 1e6 } });
  const consumer = await client.consumer("billing", { maxExtensionMs: 1 });
  await consumer.run(async ({ attempt }) => {
    if (attempt > 1) consumer.stop();
    else {
      await eventually(async () => {
        const { entries } = await client.admin.searchJournal({ subscriber: "billing" });
        return Boolean(entries[0]?.failure);
      });
    }
  });
  assert.deepEqual(await journal(client, "billing"), []);
});

test("it gives up on a hub that stays away, and says when settlements are in doubt", async (t) => {
  const { client, process } = await withOrders(t, 1);
  const causes: unknown[] = [];
  const options = {
    subscriptions: ["other:*"],
    giveUpAfterMs: 100,
    onInterruption: (cause: unknown) => causes.push(cause),
  };
  const [busy, idle] = [await client.consumer("billing"), await client.consumer("idle", options)];
  const running = busy.run(async () => {
    process.kill("SIGKILL");
    await once(process, "exit");
    busy.stop();
  });
  await assert.rejects(running, /settled events may come again/);
  await assert.rejects(
    idle.run(() => assert.fail()),
    { code: "DEADLINE_EXCEEDED", message: /gave up after 100 ms/ },
  );
  assert.equal(causes.length, 1);
});

test("wrong settings are refused", async (t) => {
  const { client } = await startHub(t);
  await assert.rejects(client.consumer("a", { subscriptions: [{ table: "x" } as never] }), /no part "table"/);
  await assert.rejects(client.consumer("a", { maxInFlight: -1 }), /maxInFlight must be/);
  await assert.rejects(client.consumer("a", { subscriptions: ["*"], signal: AbortSignal.abort() }), {
    name: "AbortError",
  });
  assert.throws(() => client.publisher({ maxBufferedBytes: NaN }), /maxBufferedBytes must be/);
  const subscriber = { name: "a", subscriptions: ["shop:orders" as never] };
  await assert.rejects(client.admin.createSubscriber({ subscriber }), /Subscription must be a plain object/);
  await assert.rejects(client.admin.discard({ filter: { offset: 1n } as never }), /EntryFilter has no part "offset"/);
  await assert.rejects(client.admin.discard({ filter: { until: new Date() as never } }), /must be a plain object/);
  assert.deepEqual((await client.admin.listSubscribers({})).subscribers, []);
});
