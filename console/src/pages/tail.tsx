import { Code } from "@connectrpc/connect";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Delivery } from "#api/event";
import { hasCode, hub } from "../api";
import { LIVE, sleep, untilVisible, useWork } from "../load";
import { EventRow } from "../parts/events";
import { Empty, Failure } from "../parts/feedback";
import { CONDITION, Filters, RECORD, subscriptionOf, useEventFilters } from "../parts/filters";
import { Badge, Page } from "../parts/page";
import type { Query } from "../route";
import { readList } from "../units";
import { keyValues } from "../values";

const MOST_SHOWN = 200;
/** More events than this in a second are a flood, from which the tail only takes a sample now and then. */
const FLOOD = 1000;
const BETWEEN_SAMPLES = 5000;
const DRAW_EVERY = 250;

interface Tailed {
  deliveries: Delivery[];
  state?: "live" | "sampling";
  hasGaps?: boolean;
  error?: unknown;
}

function isOfRecord({ event }: Delivery, wanted: string[]): boolean {
  const values = event ? [...keyValues(event), event.orderingKey].map((value) => value.trim().toLowerCase()) : [];
  return wanted.every((value) => values.includes(value.toLowerCase()));
}

/** Follows the hub until the signal ends it, or the hub refuses. */
async function follow(
  query: Query,
  signal: AbortSignal,
  show: (change: (old: Tailed) => Tailed) => void,
): Promise<void> {
  const record = readList(query.record ?? "");
  let arrived: Delivery[] = [];
  const timer = setInterval(() => {
    const fresh = arrived.reverse();
    arrived = [];
    if (fresh.length > 0) show((old) => ({ ...old, deliveries: [...fresh, ...old.deliveries].slice(0, MOST_SHOWN) }));
  }, DRAW_EVERY);
  signal.addEventListener("abort", () => clearInterval(timer));

  while (!signal.aborted) {
    const stream = new AbortController();
    let [since, count, wait] = [0, 0, LIVE];
    try {
      const options = { signal: AbortSignal.any([signal, stream.signal]) };
      for await (const { deliveries, skipped } of hub.tail({ subscriptions: [subscriptionOf(query)] }, options)) {
        if (since === 0) show((old) => ({ ...old, state: "live", error: undefined }));
        if (Date.now() - since > 1000) [since, count] = [Date.now(), 0];
        count += deliveries.length;
        const picked = record.length > 0 ? deliveries.filter((each) => isOfRecord(each, record)) : deliveries;
        arrived = [...arrived, ...picked].slice(-MOST_SHOWN);
        if (count > FLOOD || skipped > 0n) {
          show((old) => ({ ...old, state: "sampling", hasGaps: true }));
          wait = BETWEEN_SAMPLES;
          break;
        }
      }
    } catch (error) {
      show((old) => ({ ...old, state: undefined, error }));
      if (hasCode(error, Code.InvalidArgument) || hasCode(error, Code.PermissionDenied)) return;
    }
    stream.abort();
    await sleep(wait);
    await untilVisible();
  }
}

export function TailPage({ query }: { query: Query }): VNode {
  const [tailed, setTailed] = useState<Tailed>({ deliveries: [] });
  const [paused, setPaused] = useState(false);
  const key = JSON.stringify(query);
  const [shownKey, setShownKey] = useState(key);
  if (shownKey !== key) {
    setShownKey(key);
    setTailed({ deliveries: [] });
    setPaused(false);
  }
  useWork(
    async (signal) => {
      setTailed((old) => ({ ...old, state: undefined }));
      if (!paused) await follow(query, signal, (change) => signal.aborted || setTailed(change));
    },
    [key, paused],
  );
  const { deliveries, state, hasGaps, error } = tailed;
  const badge = paused ? <Badge tone="warning">paused</Badge> : state && <Badge tone="good">{state}</Badge>;
  return (
    <Page
      title="Live tail"
      badge={badge}
      about="Events as they pass, newest first. Opening one pauses the tail."
      actions={<button onClick={() => setPaused(!paused)}>{paused ? "Resume" : "Pause"}</button>}
    >
      <Filters
        filters={[RECORD, ...useEventFilters(), CONDITION]}
        query={query}
        verb="Apply"
        onRepeat={() => setPaused(false)}
      />
      <Failure error={error} />
      {hasGaps && (
        <p class="callout warning">
          More passed than a browser can show, so some events are left out. Narrow the tail by name or by a condition.
        </p>
      )}
      {deliveries.length > 0 ? (
        <ol class="card events">
          {deliveries.map((delivery) => (
            <EventRow key={String(delivery.sequence)} delivery={delivery} onOpen={() => setPaused(true)} />
          ))}
        </ol>
      ) : (
        error === undefined && (
          <Empty title={paused ? "The tail is paused" : "Waiting for events"}>
            Only events that are published while it runs show here. Send some with <code>changehub publish</code>, or
            loosen a filter.
          </Empty>
        )
      )}
    </Page>
  );
}
