import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { OverflowAction } from "../src/gen/index.js";
import { connect, Json, Timestamp } from "../src/index.js";
import { eventually, journal, order, range, startHub } from "./support.js";

const billing = { name: "billing", subscriptions: [{ publisher: "shop", name: "o*d*s" }] };

test("names that objects treat specially stay data", async (t) => {
  const { client } = await startHub(t);
  const consumer = await client.consumer("billing", { subscriptions: ["*"] });
  const tail = await client.tail();
  const after = { ["__proto__"]: { admin: true }, constructor: 1n, toString: new Date(1), gone: undefined };
  await client.publishAll([
    { publisher: "shop", name: "orders", operation: "update", after, attributes: { ["__proto__"]: "x" } },
  ]);
  for (const source of [tail, consumer]) {
    const iterator = source[Symbol.asyncIterator]();
    const next = await iterator.next();
    assert.ok(!next.done);
    const { event, changed } = next.value;
    const expected = { ["__proto__"]: new Json('{"admin":true}'), constructor: 1n, toString: new Timestamp(0, 1e6) };
    assert.deepEqual({ ...event.after }, expected);
    assert.deepEqual(Object.entries(event.attributes ?? {}), [["__proto__", "x"]]);
    assert.deepEqual(changed, Object.keys(expected));
    assert.ok(!("constructor" in event.before));
    await iterator.return?.();
  }
});

test("calls that are not awaited keep their order, and closing the client flushes them", async (t) => {
  const { client, address } = await startHub(t);
  await client.admin.createSubscriber({ subscriber: billing });
  const other = await connect(address);
  const publisher = other.publisher({ maxBufferedBytes: 1000 });
  const indexes = Promise.all(range(0, 9999).map((id) => publisher.publish(order(id))));
  await other.close();
  assert.deepEqual(await indexes, range(0, 9999));
  assert.deepEqual(await journal(client, "billing"), range(0, 9999));
  await assert.rejects(publisher.publish(order(0)), /closed/);
});

test("a refusal's index counts skipped events, and not those that threw", async (t) => {
  const { client } = await startHub(t);
  await client.admin.createSubscriber({ subscriber: billing });
  const publisher = client.publisher({ skipUnwanted: "SHOP" });
  const unwanted = { ...order(0), name: "orders2" };
  await eventually(() => publisher.publish(unwanted).then(() => publisher.totals.skipped > 0));
  const first = await publisher.publish(order(1));
  await assert.rejects(publisher.publish({ ...order(0), after: { id: 2n ** 64n } }), TypeError);
  const events = [unwanted, { ...order(2), name: "ORDERS" }, unwanted, { ...order(0), after: {} }, order(3)];
  await Promise.all(events.map((event) => publisher.publish(event)));
  await publisher.durable(first + 3);
  await assert.rejects(publisher.flush(), {
    name: "RefusedError",
    index: first + 4,
    unsent: 1,
    reason: /^the key field/,
  });
  assert.deepEqual(await journal(client, "billing"), [1, 2]);
});

test("closing the client reports a refusal that nobody has seen", async (t) => {
  const client = await connect((await startHub(t)).address);
  await client.publisher().publish({ ...order(1), name: "" });
  await assert.rejects(client.close(), { name: "RefusedError", index: 0 });
});

test("without a hub, publishing waits, can be aborted, and gives up", async (t) => {
  const { client, address, process } = await startHub(t);
  process.kill("SIGKILL");
  await once(process, "exit");
  await assert.rejects(connect(address), { code: "UNAVAILABLE", message: /cannot reach a hub.*ECONNREFUSED/ });
  await assert.rejects(connect(address, { waitForHubMs: Infinity, signal: AbortSignal.timeout(50) }), {
    name: "TimeoutError",
  });

  const patient = client.publisher({ giveUpAfterMs: Infinity, maxBufferedBytes: 1 });
  const blocked = assert.rejects(patient.publish(order(1)), { name: "PublishStoppedError", code: "CANCELLED" });
  await assert.rejects(patient.flush({ signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
  await assert.rejects(patient.close({ signal: AbortSignal.abort() }), { name: "AbortError" });
  await blocked;

  const hasty = client.publisher({ giveUpAfterMs: 100 });
  await hasty.publish(order(1));
  await assert.rejects(hasty.flush(), { name: "PublishStoppedError", accepted: 0, unconfirmed: 1, message: /gave up/ });
});

test("publishAll takes all events or none", async (t) => {
  const { client } = await startHub(t);
  await client.admin.createSubscriber({ subscriber: billing });
  const metadata = { "changehub-event-index": "1" };
  await assert.rejects(client.publishAll([order(1), { ...order(2), after: {} }]), {
    code: "INVALID_ARGUMENT",
    metadata,
  });
  assert.equal((await client.publishAll([order(3), order(4)])).routed, 2);
  assert.deepEqual(await journal(client, "billing"), [3, 4]);
});

test("a publisher that the hub has forgotten goes on", async (t) => {
  const first = await startHub(t);
  const publisher = first.client.publisher();
  await publisher.durable(await publisher.publish(order(1)));
  first.process.kill("SIGKILL");
  await once(first.process, "exit");
  const { client } = await startHub(t, first.address);
  await client.admin.createSubscriber({ subscriber: billing });
  await publisher.durable(await publisher.publish(order(2)));
  assert.deepEqual(await journal(client, "billing"), [2]);
});

test("requests shrink to fit a journal's limit", async (t) => {
  const { client } = await startHub(t);
  const limits = { maxDepth: 7n, onOverflow: OverflowAction.REFUSE };
  await client.admin.createSubscriber({ subscriber: { ...billing, limits } });
  const publisher = client.publisher();
  await Promise.all(range(1, 40).map((id) => publisher.publish(order(id))));
  const consumer = await client.consumer("billing");
  const seen: number[] = [];
  const consuming = consumer.run(({ event }) => {
    if (seen.push(Number(event.after.id)) === 40) consumer.stop();
  });
  await Promise.all([publisher.flush(), consuming]);
  assert.deepEqual(seen, range(1, 40));
});
