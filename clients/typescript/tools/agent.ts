// The conformance agent; see clients/conformance/README.md.
import { readFileSync } from "node:fs";
import { connect, Decimal, HubError, Json, RefusedError, RejectError, Timestamp, UnavailableError } from "changehub";
import type { Client, Consumer, Fields, NewEvent, Operation, Publisher, Received, Value } from "changehub";

interface TextEvent {
  publisher: string;
  name: string;
  operation: Operation;
  key_fields: string[];
  before: Record<string, string>;
  after: Record<string, string>;
}

interface Return {
  do: "return";
  outcome: "ok" | "error" | "reject" | "unavailable";
  reason?: string;
}

type Question =
  | { do: "connect"; server: string; token?: string; ca?: string; cert?: string; key?: string }
  | { do: "create_subscriber"; name: string; publisher: string }
  | { do: "get_subscriber"; name: string }
  | { do: "publisher"; skip_unwanted?: string }
  | { do: "publish"; events: TextEvent[] }
  | { do: "flush" };

type Command = Question | Return | { do: "consume"; subscriber: string; batch?: number } | { do: "stop" };

let client: Client;
let publisher: Publisher;
let stopping = new AbortController();
let endCall: ((command: Return) => void) | undefined;

async function answer(command: Question): Promise<object> {
  switch (command.do) {
    case "connect": {
      const [ca, cert, key] = [command.ca, command.cert, command.key].map((path) => path && readFileSync(path));
      client = await connect(command.server, {
        token: command.token,
        tls: (ca ?? cert) ? { ca, cert, key } : undefined,
      });
      return {};
    }
    case "create_subscriber":
      await client.admin.createSubscriber({
        subscriber: { name: command.name, subscriptions: [{ publisher: command.publisher }] },
      });
      return {};
    case "get_subscriber":
      return { depth: Number((await client.admin.getSubscriber({ name: command.name })).status?.depth) };
    case "publisher":
      publisher = client.publisher({ skipUnwanted: command.skip_unwanted });
      return {};
    case "publish":
      for (const event of command.events) await publisher.publish(readEvent(event));
      return {};
    case "flush":
      return { skipped: (await publisher.flush()).skipped };
  }
}

async function consume(subscriber: string, batch: number | undefined): Promise<void> {
  stopping = new AbortController();
  const consumer: Consumer = await client.consumer(subscriber, { signal: stopping.signal });
  await (batch ? consumer.runBatches(handle, { maxEvents: batch }) : consumer.run((delivery) => handle([delivery])));
}

async function handle(deliveries: Received[]): Promise<void> {
  say({ handle: deliveries.map(writeDelivery) });
  const { outcome, reason = "" } = await new Promise<Return>((resolve) => (endCall = resolve));
  if (outcome === "error") throw new Error(reason);
  if (outcome === "reject") throw new RejectError(reason);
  if (outcome === "unavailable") throw new UnavailableError(reason);
}

function readEvent({ key_fields: keyFields, before, after, ...heading }: TextEvent): NewEvent {
  const read = (record: Record<string, string>) =>
    Object.fromEntries(Object.entries(record).map(([name, text]) => [name, readValue(text)]));
  return { ...heading, keyFields, before: read(before), after: read(after) };
}

function readValue(value: string): Value {
  const kind = value.slice(0, value.indexOf(":"));
  const text = value.slice(kind.length + 1);
  if (kind === "null") return null;
  if (kind === "bool") return text === "true";
  if (kind === "int") return BigInt(text);
  if (kind === "double") return Buffer.from(text, "hex").readDoubleBE();
  if (kind === "string") return text;
  if (kind === "bytes") return Buffer.from(text, "base64");
  if (kind === "decimal") return new Decimal(text);
  if (kind === "timestamp") return new Timestamp(...(text.split(",").map(Number) as [number, number]));
  if (kind === "json") return new Json(text);
  throw new Error(`unknown kind ${kind}`);
}

function writeDelivery({ offset, attempt, event, changed }: Received): object {
  const write = (record: Fields) =>
    Object.fromEntries(Object.entries(record).map(([name, value]) => [name, writeValue(value)]));
  const { publisher, name, operation, keyFields, before, after } = event;
  const text: TextEvent = {
    publisher,
    name,
    operation,
    key_fields: keyFields,
    before: write(before),
    after: write(after),
  };
  return { offset: Number(offset), attempt, event: text, changed };
}

function writeValue(value: Value): string {
  if (value === null) return "null:";
  if (typeof value === "boolean") return `bool:${value}`;
  if (typeof value === "bigint") return `int:${value}`;
  if (typeof value === "string") return `string:${value}`;
  if (value instanceof Uint8Array) return `bytes:${Buffer.from(value).toString("base64")}`;
  if (value instanceof Decimal) return `decimal:${value.text}`;
  if (value instanceof Timestamp) return `timestamp:${value.seconds},${value.nanos}`;
  if (value instanceof Json) return `json:${value.text}`;
  const bits = Buffer.alloc(8);
  bits.writeDoubleBE(value);
  return `double:${bits.toString("hex")}`;
}

function describe(error: unknown): object {
  const code = error instanceof HubError ? error.code : undefined;
  return { error: { message: String(error), code, index: error instanceof RefusedError ? error.index : undefined } };
}

function say(line: object): void {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

/** Readline would also end a line at U+2028, which JSON leaves as it is. */
async function* lines(): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of process.stdin.setEncoding("utf8") as AsyncIterable<string>) {
    const [first = "", ...others] = chunk.split("\n");
    const pieces = [rest + first, ...others];
    rest = pieces.pop() ?? "";
    yield* pieces;
  }
}

for await (const line of lines()) {
  const command = JSON.parse(line) as Command;
  if (command.do === "consume") {
    void consume(command.subscriber, command.batch)
      .then(
        () => ({}),
        (error: unknown) => (error === stopping.signal.reason ? {} : describe(error)),
      )
      .then((stopped) => say({ stopped }));
  } else if (command.do === "return") endCall?.(command);
  else if (command.do === "stop") stopping.abort();
  else say(await answer(command).then((ok) => ({ ok }), describe));
}
process.exit();
