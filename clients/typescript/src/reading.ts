// Reading events without consuming them.
import { type Connection, encode } from "./connection.js";
import { Delivery } from "./delivery.js";
import { streamEnded } from "./errors.js";
import {
  AdminService,
  EntryFilterSchema,
  EntryState,
  HubService,
  SearchJournalRequestSchema,
  TailRequestSchema,
} from "./gen/index.js";
import type { EntryFilter, JournalEntry, TailOptions } from "./client.js";
import { createExactly } from "./message.js";
import type { CallOptions } from "./options.js";
import { type Selection, toSubscriptions } from "./selector.js";
import { readTimestamp } from "./wire/decode.js";
import { ENTRY, SEARCH_RESPONSE, TAIL_RESPONSE } from "./wire/keys.js";
import { Reader } from "./wire/reader.js";

/** Resolves once the tail has begun. */
export async function tail(
  connection: Connection,
  selections: readonly Selection[],
  { signal, onSkipped }: TailOptions,
): Promise<AsyncIterable<Delivery>> {
  const request = encode(TailRequestSchema, { subscriptions: toSubscriptions(selections) });
  const responses = connection.responses(HubService.method.tail, request, { signal });
  await responses.next();
  return (async function* () {
    try {
      for await (const response of responses) {
        for (const input = new Reader(response); input.at < input.end && !signal?.aborted;) {
          const key = input.uint32();
          if (key === TAIL_RESPONSE.deliveries) yield new Delivery(input.nested());
          else if (key === TAIL_RESPONSE.skipped && onSkipped) onSkipped(Number(input.varint()));
          else input.skip(key);
        }
      }
      throw streamEnded();
    } catch (error) {
      if (!signal?.aborted) throw error;
    }
  })();
}

export async function* search(
  connection: Connection,
  subscriber: string,
  filter: EntryFilter,
  options: CallOptions,
): AsyncGenerator<JournalEntry, void> {
  let pageToken = "";
  do {
    const request = encode(SearchJournalRequestSchema, {
      subscriber,
      filter: createExactly(EntryFilterSchema, filter),
      pageToken,
    });
    const input = new Reader(await connection.unary(AdminService.method.searchJournal, request, options));
    pageToken = "";
    while (input.at < input.end) {
      const key = input.uint32();
      if (key === SEARCH_RESPONSE.entries) yield readEntry(input.nested());
      else if (key === SEARCH_RESPONSE.nextPageToken) pageToken = input.text();
      else input.skip(key);
    }
  } while (pageToken);
}

function readEntry(input: Reader): JournalEntry {
  const entry: Omit<JournalEntry, "delivery"> = { state: EntryState.UNSPECIFIED, failure: "" };
  let delivery = new Reader(Buffer.alloc(0));
  while (input.at < input.end) {
    const key = input.uint32();
    if (key === ENTRY.delivery) delivery = input.nested();
    else if (key === ENTRY.state) entry.state = input.uint32();
    else if (key === ENTRY.failure) entry.failure = input.text();
    else if (key === ENTRY.failureTime) entry.failureTime = readTimestamp(input);
    else input.skip(key);
  }
  return { delivery: new Delivery(delivery), ...entry };
}
