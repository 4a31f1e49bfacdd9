// Publishes and consumes the same records through changehub and NATS JetStream. Each side starts from and ends with
// native objects, and the clock stops when the server has confirmed everything.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, jetstream, jetstreamManager, PersistMode, StorageType } from "@nats-io/jetstream";
import { startFastIngest } from "@nats-io/jetstream/internal";
import { connect as connectNats } from "@nats-io/transport-node";
import { connect, Decimal } from "changehub";

const WARM_UP_EVENTS = 20_000;
const UNACKNOWLEDGED = 16_384;

interface System {
  publish(events: number): Promise<void>;
  consume(events: number): Promise<void>;
  close(): Promise<void>;
}

/** About 600 bytes in either encoding. JSON has no bigint or decimal, so NATS gets numbers and text in their place. */
function makeEvent<Int, Exact>(name: string, id: number, int: (value: number) => Int, exact: (text: string) => Exact) {
  const record = (status: string, price: string) => ({
    CONO: int(100),
    ID: int(id),
    ITNO: `A-${id}`,
    STAT: status,
    ITDS: "Hexagon head bolt M8x40, zinc plated, DIN 933",
    ITTY: "FIN",
    UNMS: "PCS",
    RESP: "BUYER1",
    SUNO: "S-20417",
    CUCD: "EUR",
    PUPR: exact(price),
    GRWE: 0.025,
    STQT: int(id % 5000),
    LMDT: int(20260301),
    ACTV: true,
    NOTE: null,
  });
  const [before, after] = [record("10", "12.50"), record("20", "12.75")];
  return { publisher: "bench", name, operation: "update" as const, keyFields: ["CONO", "ID"], before, after };
}

async function openHub(address: string, name: string): Promise<System> {
  const client = await connect(address);
  await client.admin.createSubscriber({ subscriber: { name, subscriptions: [{ publisher: "bench", name }] } });
  const exact = (text: string) => new Decimal(text);
  return {
    async publish(events) {
      const publisher = client.publisher();
      for (let id = 0; id < events; id++) await publisher.publish(makeEvent(name, id, BigInt, exact));
      assert.equal((await publisher.close()).routed, events);
    },
    async consume(events) {
      const consumer = await client.consumer(name, { maxInFlight: UNACKNOWLEDGED });
      let next = 0;
      for await (const { event } of consumer) {
        assert.equal(Number(event.after.ID), next);
        if (++next === events) consumer.stop();
      }
      assert.equal((await client.admin.getSubscriber({ name })).status?.depth, 0n);
    },
    async close() {
      await client.admin.deleteSubscriber({ name });
      await client.close();
    },
  };
}

/** At its fastest: fast ingest without waiting for the disk, and one acknowledgement for many events. */
async function openNats(url: string, name: string): Promise<System> {
  const connection = await connectNats({ servers: url });
  const manager = await jetstreamManager(connection);
  const storage = { storage: StorageType.File, persist_mode: PersistMode.Async, allow_batched: true };
  await manager.streams.add({ name, subjects: [name], ...storage });
  await manager.consumers.add(name, { durable_name: name, ack_policy: AckPolicy.All, max_ack_pending: UNACKNOWLEDGED });
  const body = (id: number) => JSON.stringify(makeEvent(name, id, Number, String));
  return {
    async publish(events) {
      const pace = { allowGaps: false, ackInterval: 1000, maxOutstandingAcks: 3 };
      const batch = await startFastIngest(connection, name, body(0), pace);
      for (let id = 1; id < events - 1; id++) await batch.add(name, body(id));
      assert.equal((await batch.last(name, body(events - 1))).count, events);
    },
    async consume(events) {
      const consumer = await jetstream(connection).consumers.get(name, name);
      let next = 0;
      for await (const message of await consumer.consume({ max_messages: 4096 })) {
        assert.equal(message.json<{ after: { ID: number } }>().after.ID, next);
        if (++next % 1000 === 0 || next === events) message.ack();
        if (next === events) break;
      }
      while ((await consumer.info()).num_ack_pending > 0) await sleep(1);
      assert.equal((await consumer.info()).num_pending, 0);
    },
    async close() {
      await manager.streams.delete(name);
      await connection.close();
    },
  };
}

const [hubAddress, natsUrl, count = "200000"] = process.argv.slice(2);
if (!hubAddress || !natsUrl || !/^\d+$/.test(count) || Number(count) < 2) {
  console.error("usage: bench CHANGEHUB_ADDR NATS_URL [EVENTS], with at least 2 events");
  process.exit(2);
}
for (const [system, open, address] of [
  ["changehub", openHub, hubAddress],
  ["nats", openNats, natsUrl],
] as const) {
  for (const [events, isMeasured] of [
    [WARM_UP_EVENTS, false],
    [Number(count), true],
  ] as const) {
    const opened = await open(address, `b${randomUUID().slice(0, 7)}`);
    for (const work of ["publish", "consume"] as const) {
      const began = performance.now();
      await opened[work](events);
      const rate = Math.round((1000 * events) / (performance.now() - began));
      if (isMeasured) console.log(JSON.stringify({ language: "typescript", system, work, events_per_second: rate }));
    }
    await opened.close();
  }
}
