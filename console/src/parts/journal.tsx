// Searching one journal, and acting on single entries.

import type { ComponentChildren, VNode } from "preact";
import { type Entry, EntryState } from "#api/admin";
import { admin, overview } from "../api";
import { useIsAdmin } from "../caller";
import { usePages } from "../load";
import { link, type Query } from "../route";
import { counted, labelled, readCount, readList, readTime, showCount, showTime } from "../units";
import { keyValues, visible } from "../values";
import { Dialog, useDialog } from "./dialog";
import { EventRow } from "./events";
import { Empty, More } from "./feedback";
import { CONDITION, type Filter, Filters, RECORD, subscriptionOf, useEventFilters } from "./filters";
import { Badge } from "./page";

const STATES = new Map([
  ["waiting", EntryState.WAITING],
  ["dead", EntryState.DEAD],
  ["delivered", EntryState.KEPT],
]);
const TIMES: Filter[] = [
  { name: "since", label: "Since", placeholder: "2h, or a date" },
  { name: "until", label: "Until", placeholder: "Now" },
];
const STATE: Filter = {
  name: "state",
  label: "State",
  choices: [["", "Any"], ...[...STATES.keys()].map((word): [string, string] => [word, word])],
};

interface JournalProps {
  subscriber: string;
  query: Query;
  /** Further filters, which come after the record. */
  extra?: Filter[];
  /** Changes when the entries should be read again. */
  version?: number;
}

export function Journal({ subscriber, query, extra = [], version }: JournalProps): VNode {
  const filters = [RECORD, ...extra, ...useEventFilters(), ...TIMES, STATE, CONDITION];
  const pages = usePages(
    async (pageToken, pageSize, signal) => {
      const selector = subscriptionOf(query);
      const selects = selector.publisher || selector.name || selector.condition || selector.operations.length > 0;
      const filter = {
        state: STATES.get(query.state ?? ""),
        offsets: query.offset ? [labelled("Offset", () => readCount(query.offset ?? ""))] : [],
        selector: selects ? selector : undefined,
        since: labelled("Since", () => readTime(query.since ?? "")),
        until: labelled("Until", () => readTime(query.until ?? "")),
      };
      const request = { subscriber, filter, keyValues: readList(query.record ?? ""), pageSize, pageToken };
      const page = await overview.findEvents(request, { signal });
      return [page.entries, page.nextPageToken];
    },
    [subscriber, query, version],
  );
  const isFiltered = query.offset ?? filters.some((filter) => !extra.includes(filter) && query[filter.name]);
  const empty = (
    <Empty title={isFiltered ? `Nothing in the journal of ${subscriber} matches` : "The journal is empty"}>
      {isFiltered && "Loosen a filter. A record is found by the whole value of a key field. "}
      Delivered events stay only for as long as the subscriber's <em>Keep delivered</em> says.
    </Empty>
  );
  return (
    <>
      {!query.offset && <Filters filters={filters} query={query} verb="Search" onRepeat={pages.reload} />}
      {query.offset && (
        <p class="muted">
          Offset {query.offset} alone. <a href={link(["subscribers", subscriber, "journal"])}>Show the whole journal</a>
        </p>
      )}
      <Entries subscriber={subscriber} entries={pages.items} open={Boolean(query.offset)} onChange={pages.reload} />
      <More pages={pages} empty={empty} progress={`Newest first, back to offset ${showCount(BigInt(pages.token))}.`} />
    </>
  );
}

interface EntriesProps {
  subscriber: string;
  entries: Entry[];
  open?: boolean;
  onChange: () => void;
}

export function Entries({ subscriber, entries, open, onChange }: EntriesProps): ComponentChildren {
  const isAdmin = useIsAdmin();
  const [dialog, openDialog] = useDialog(() => undefined);
  const ask = (verb: "Redrive" | "Discard", offset: bigint, state: EntryState): void => {
    const filter = { state, offsets: [offset] };
    const act = async (force: boolean): Promise<string> => {
      const done =
        verb === "Redrive" ? admin.redrive({ subscriber, filter, force }) : admin.discard({ subscriber, filter });
      const { count } = await done;
      onChange();
      return `${verb === "Redrive" ? "Redrove" : "Discarded"} ${counted(count, "event")}.`;
    };
    openDialog((onClose) => (
      <Dialog title={`${verb} 1 event?`} verb={verb} destroys={verb === "Discard"} mayForce act={act} onClose={onClose}>
        <p>
          The event at offset {String(offset)} of {subscriber} is{" "}
          {verb === "Redrive" ? "delivered again, with fresh attempts." : "removed for good, and never delivered."}
          {state === EntryState.DEAD && " Later events of its record that wait behind it are released."}
        </p>
      </Dialog>
    ));
  };
  const rows = entries.map(({ delivery, state, failure, failureTime }) => {
    if (delivery?.event === undefined) return null;
    const { offset, event } = delivery;
    const journal = ["subscribers", subscriber, "journal"];
    const record = keyValues(event).join(", ");
    return (
      <EventRow key={String(offset)} delivery={delivery} badge={<StateBadge state={state} />} open={open}>
        {failure && (
          <p class="callout bad">
            Failed at {showTime(failureTime)}: {visible(failure)}
          </p>
        )}
        <div class="row">
          {isAdmin && state === EntryState.DEAD && (
            <button onClick={() => ask("Redrive", offset, state)}>Redrive</button>
          )}
          {isAdmin && state !== EntryState.KEPT && (
            <button class="danger" onClick={() => ask("Discard", offset, state)}>
              Discard
            </button>
          )}
          {record && <a href={link(journal, { record, name: event.name })}>This record's history</a>}
          <a href={link(journal, { offset: String(offset) })}>Link to this event</a>
        </div>
      </EventRow>
    );
  });
  return (
    <>
      {rows.length > 0 && <ol class="card events">{rows}</ol>}
      {dialog}
    </>
  );
}

function StateBadge({ state }: { state: EntryState }): VNode {
  if (state === EntryState.DEAD) return <Badge tone="bad">dead letter</Badge>;
  return state === EntryState.KEPT ? <Badge tone="plain">delivered</Badge> : <Badge tone="warning">waiting</Badge>;
}
