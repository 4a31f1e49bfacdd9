// Tries subscriptions on passing events. The hub judges them, through two tails: one with the conditions, one without.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Delivery, Subscription } from "#api/event";
import { hub } from "../api";
import { sleep, useWork } from "../load";
import { counted, showCount } from "../units";
import { EventRow } from "./events";
import { Failure } from "./feedback";
import { Badge } from "./page";

const SAMPLE = 100;
const MOST_SHOWN = 12;
const TYPING = 400;
/** How long the tail with the conditions may lag behind the other. */
const LAG = 1000;

interface Tried {
  passed: Delivery[];
  matched: Set<bigint>;
  state: "starting" | "running" | "done";
  error?: unknown;
}

async function tryOut(subscriptions: Subscription[], outer: AbortSignal, show: (tried: Tried) => void): Promise<void> {
  const tried: Tried = { passed: [], matched: new Set(), state: "starting" };
  const [ends, sampleEnds] = [new AbortController(), new AbortController()];
  const signal = AbortSignal.any([outer, ends.signal]);
  const judge = async (onStart: () => void): Promise<void> => {
    for await (const { deliveries, skipped } of hub.tail({ subscriptions }, { signal })) {
      onStart();
      deliveries.forEach(({ sequence }) => tried.matched.add(sequence));
      show({ ...tried });
      const last = tried.passed[SAMPLE - 1]?.sequence;
      if (last !== undefined && deliveries.some(({ sequence }) => sequence >= last)) return;
      if (skipped > 0n) {
        tried.passed = [];
        throw new Error("it is valid, but too many events pass to try it; narrow the names, or try again");
      }
    }
  };
  const sample = async (): Promise<void> => {
    const request = { subscriptions: subscriptions.map((each) => ({ ...each, condition: "" })) };
    for await (const { deliveries } of hub.tail(request, { signal: AbortSignal.any([signal, sampleEnds.signal]) })) {
      tried.passed = [...tried.passed, ...deliveries].slice(0, SAMPLE);
      tried.state = "running";
      show({ ...tried });
      if (tried.passed.length === SAMPLE) break;
    }
    sampleEnds.abort();
    await sleep(LAG);
  };
  try {
    // The judge starts first, so that it sees every event of the sample.
    await new Promise<void>((resolve, reject) => {
      let sampling: Promise<void> | undefined;
      judge(() => void (sampling ??= sample().then(resolve, reject))).then(resolve, reject);
    });
  } catch (error) {
    tried.error = error;
  }
  ends.abort();
  show({ ...tried, state: "done" });
}

export function Trial({ subscriptions }: { subscriptions: Subscription[] }): VNode {
  const [tried, setTried] = useState<Tried>();
  const [turn, setTurn] = useState(0);
  useWork(
    async (signal) => {
      setTried(undefined);
      await sleep(TYPING);
      if (!signal.aborted) await tryOut(subscriptions, signal, (tried) => signal.aborted || setTried(tried));
    },
    [subscriptions, turn],
  );
  const { passed = [], matched = new Set(), state = "starting", error } = tried ?? {};
  const count = passed.filter(({ sequence }) => matched.has(sequence)).length;
  const summary =
    passed.length > 0
      ? `It selects ${showCount(count)} of ${counted(passed.length, "event")} with these names.`
      : state === "running"
        ? "It is valid. Waiting for an event with these names."
        : "Checking…";
  return (
    <section class="card panel trial" aria-label="Trial">
      <div class="heading">
        <h2>Tried on passing events</h2>
        {state === "done" && <button onClick={() => setTurn(turn + 1)}>Try again</button>}
      </div>
      {error === undefined ? <p>{summary}</p> : <Failure error={error} />}
      <ol class="events">
        {passed
          .slice(-MOST_SHOWN)
          .reverse()
          .map((delivery) => (
            <EventRow
              key={String(delivery.sequence)}
              delivery={delivery}
              badge={
                matched.has(delivery.sequence) ? (
                  <Badge tone="good">selected</Badge>
                ) : (
                  <Badge tone="plain">left out</Badge>
                )
              }
            />
          ))}
      </ol>
    </section>
  );
}
