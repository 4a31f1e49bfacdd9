import { timestampNow } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import type { EventName } from "#api/overview";
import { overview } from "../api";
import { useIsAdmin } from "../caller";
import { LIVE, useLoad } from "../load";
import { Await, Empty } from "../parts/feedback";
import { Check, FilterBox } from "../parts/form";
import { Badge, Page, Table } from "../parts/page";
import { adjust, link, type Query } from "../route";
import { counted, showCount, showSize, showSpan } from "../units";
import { visible } from "../values";

const MOST_SHOWN = 200;

export function NamesPage({ query }: { query: Query }): VNode {
  const loaded = useLoad((signal) => overview.listEventNames({}, { signal }), [], 2 * LIVE);
  const picks = ({ publisher, name, unwanted }: EventName): boolean =>
    `${publisher}:${name}`.toLowerCase().includes(query.q?.toLowerCase() ?? "") && (!query.unwanted || unwanted > 0n);
  return (
    <Page title="Event names" about="What has been published since the hub started. What nobody wants is not kept.">
      <Await loaded={loaded}>
        {({ names, uncounted }) => {
          if (names.length === 0) {
            return (
              <Empty title="Nothing has been published since the hub started">
                Send events from a client library, or from a file with <code>changehub publish FILE</code>.
              </Empty>
            );
          }
          const picked = names.filter(picks);
          return (
            <>
              <Publishers names={names} />
              <div class="heading">
                <h2>{counted(picked.length, "name")}</h2>
                <div class="row">
                  <Check
                    label="Only with unwanted events"
                    checked={Boolean(query.unwanted)}
                    onChange={(checked) => adjust({ unwanted: checked ? "yes" : undefined })}
                  />
                  <FilterBox label="Filter by name" value={query.q} />
                </div>
              </div>
              {picked.length > 0 && <Names names={picked.slice(0, MOST_SHOWN)} />}
              {picked.length === 0 && <Empty title="No name matches">Shorten or clear the filter.</Empty>}
              {picked.length > MOST_SHOWN && <p class="muted">These are the busiest. Filter to find the others.</p>}
              {uncounted > 0n && <p class="muted">Names past the limit had {counted(uncounted, "more event")}.</p>}
            </>
          );
        }}
      </Await>
    </Page>
  );
}

function Publishers({ names }: { names: EventName[] }): VNode {
  const sums = new Map<string, bigint>();
  for (const { publisher, events } of names) sums.set(publisher, (sums.get(publisher) ?? 0n) + events);
  return (
    <ul class="row chips" aria-label="Publishers">
      {[...sums].slice(0, 30).map(([publisher, events]) => (
        <li key={publisher}>
          <a class="card" href={link(["names"], { q: `${publisher}:` })}>
            <strong>{visible(publisher)}</strong> <span class="muted">{counted(events, "event")}</span>
          </a>
        </li>
      ))}
    </ul>
  );
}

function Names({ names }: { names: EventName[] }): VNode {
  const isAdmin = useIsAdmin();
  return (
    <Table columns={["Name", "#Events", "#Unwanted", "#Mean size", "#Last seen", "#Actions"]}>
      {names.map(({ publisher, name, events, unwanted, bytes, lastTime }) => (
        <tr key={JSON.stringify([publisher, name])}>
          <th scope="row" class="main">
            {visible(`${publisher}:${name}`)} {unwanted === events && <Badge tone="warning">nobody wants it</Badge>}
          </th>
          <td class="figure" data-label="Events">
            {showCount(events)}
          </td>
          <td class="figure" data-label="Unwanted">
            {showCount(unwanted)}
          </td>
          <td class="figure" data-label="Mean size">
            {showSize(bytes / (events || 1n))}
          </td>
          <td class="figure" data-label="Last seen">
            {showSpan(lastTime, timestampNow())} ago
          </td>
          <td class="actions">
            <a href={link(["tail"], { publisher, name })}>Tail</a>
            {isAdmin && <a href={link(["new-subscriber"], { publisher, name })}>Subscribe</a>}
          </td>
        </tr>
      ))}
    </Table>
  );
}
