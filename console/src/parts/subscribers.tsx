// The table of subscribers, which stays live.

import { type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import { useRef } from "preact/hooks";
import { Flow, type Overview, type SubscriberSummary } from "#api/overview";
import { overview } from "../api";
import { extended, presentRate, type Reading, readingsOf } from "../history";
import { LIVE, type Loaded, useLoad } from "../load";
import { adjust, link, type Query } from "../route";
import { showCount, showRate, showSpan } from "../units";
import { visible } from "../values";
import { Badge, Table } from "./page";

const PAGE = 50;
export const WITHHELD = "It also serves others, so its counts are left out.";

export interface Live {
  overview: Overview;
  totals: Reading[];
  /** Of the subscribers on this page, since it was opened. */
  readings: Map<string, Reading[]>;
  skip: number;
}

export function useOverview(query: Query, withDeadLetters = false): Loaded<Live> {
  const last = useRef<Live>(null);
  const skip = /^\d{1,6}$/.test(query.skip ?? "") ? Number(query.skip) : 0;
  const load = async (signal: AbortSignal): Promise<Live> => {
    const request = { nameContains: query.q, withDeadLetters, skip, pageSize: PAGE };
    const answer = await overview.getOverview(request, { signal });
    const given = readingsOf(answer.history);
    const totals = given.length > 1 ? given : given.reduce(extended, last.current?.totals ?? []);
    const time = totals.at(-1)?.time ?? 0;
    const readings = answer.subscribers.map(({ name, acknowledged, depth }): [string, Reading[]] => {
      const earlier = last.current?.readings.get(name)?.slice(-5) ?? [];
      return [name, extended(earlier, { time, published: 0n, acknowledged, depth })];
    });
    return (last.current = { overview: answer, totals, readings: new Map(readings), skip });
  };
  return useLoad(load, [query.q, skip], LIVE);
}

export function FlowBadge({ flow }: { flow: Flow }): VNode {
  if (flow === Flow.PROBLEM) return <Badge tone="bad">problem</Badge>;
  if (flow === Flow.PAUSED) return <Badge tone="warning">paused</Badge>;
  if (flow === Flow.BEHIND) return <Badge tone="warning">behind</Badge>;
  if (flow === Flow.WITHHELD) return <Badge tone="plain">shared</Badge>;
  return <Badge tone="good">flowing</Badge>;
}

function receiver({ destination, consumers }: SubscriberSummary): string {
  return destination ? `→ ${destination}` : showCount(consumers);
}

/** `tab` is the one of a subscriber's page that its name leads to. */
export function SubscriberTable({ live, tab }: { live: Live; tab?: string }): VNode {
  const { overview, readings, skip } = live;
  const { subscribers, pickedCount } = overview;
  const now = overview.history.at(-1)?.time;
  const turnTo = (skip: number) => (): void => adjust({ skip: skip > 0 ? String(skip) : undefined });
  return (
    <>
      <Table columns={["Subscriber", "State", "#Depth", "#Oldest", "#Dead letters", "#Out/s", "#Consumers"]}>
        {subscribers.map((row) => {
          const { name } = row;
          return (
            <tr key={name}>
              <th scope="row" class="main">
                <a href={link(["subscribers", name, ...(tab ? [tab] : [])])}>{name}</a>
                {row.problem && <p class="problem">{visible(row.problem)}</p>}
              </th>
              <td>
                <FlowBadge flow={row.flow} />
              </td>
              {row.flow === Flow.WITHHELD ? (
                <td colSpan={5} class="muted">
                  {WITHHELD}
                </td>
              ) : (
                <Figures row={row} now={now} readings={readings.get(name) ?? []} />
              )}
            </tr>
          );
        })}
      </Table>
      {(skip > 0 || subscribers.length < pickedCount) && (
        <div class="row end">
          <span class="muted">
            {showCount(Math.min(skip + 1, pickedCount))} to {showCount(Math.min(skip + PAGE, pickedCount))} of{" "}
            {showCount(pickedCount)}
          </span>
          <button disabled={skip === 0} onClick={turnTo(skip - PAGE)}>
            Previous
          </button>
          <button disabled={skip + PAGE >= pickedCount} onClick={turnTo(skip + PAGE)}>
            Next
          </button>
        </div>
      )}
    </>
  );
}

function Figures({ row, now, readings }: { row: SubscriberSummary; now?: Timestamp; readings: Reading[] }): VNode {
  const { name, depth, deadLetters, oldestAcceptTime } = row;
  return (
    <>
      {" "}
      <td class="figure" data-label="Depth">
        {showCount(depth)}
      </td>
      <td class={isOld(oldestAcceptTime, now) ? "figure notable" : "figure"} data-label="Oldest">
        {showSpan(oldestAcceptTime, now)}
      </td>
      <td class="figure" data-label="Dead letters">
        {deadLetters === 0n ? (
          "0"
        ) : (
          <a class="alarming" href={link(["subscribers", name, "dead-letters"])}>
            {showCount(deadLetters)}
          </a>
        )}
      </td>
      <td class="figure" data-label="Out/s">
        {showRate(presentRate(readings, "acknowledged"))}
      </td>
      <td class="figure" data-label="Consumers">
        {receiver(row)}
      </td>
    </>
  );
}

/** As long as it takes for the hub to call a subscriber behind. */
export function isOld(time: Timestamp | undefined, now: Timestamp | undefined): boolean {
  return time !== undefined && now !== undefined && timestampMs(now) - timestampMs(time) > 60_000;
}
