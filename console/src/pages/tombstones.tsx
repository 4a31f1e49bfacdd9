import type { VNode } from "preact";
import type { Tombstone } from "#api/admin";
import { admin } from "../api";
import { usePages } from "../load";
import { Empty, More } from "../parts/feedback";
import { type Filter, Filters } from "../parts/filters";
import { Badge, type Fact, Facts, Page, Table } from "../parts/page";
import type { Query } from "../route";
import { labelled, readTime, showCount, showSpan, showTime } from "../units";
import { visible } from "../values";

const COMPONENTS = ["hub", "publisher", "consumer", "destination", "program"];
const FILTERS: Filter[] = [
  { name: "component", label: "Component", choices: ["", ...COMPONENTS].map((word) => [word, word || "Any"]) },
  { name: "name", label: "Name", placeholder: "Any" },
  { name: "since", label: "Since", placeholder: "12h, or a date" },
  {
    name: "failures",
    label: "Outcome",
    choices: [
      ["", "Any"],
      ["yes", "Failed or crashed"],
    ],
  },
];

export function TombstonesPage({ query }: { query: Query }): VNode {
  const pages = usePages(
    async (pageToken, pageSize, signal) => {
      const since = labelled("Since", () => readTime(query.since ?? ""));
      const filter = {
        component: query.component,
        name: query.name?.trim(),
        since,
        failuresOnly: Boolean(query.failures),
      };
      const page = await admin.listTombstones({ ...filter, pageSize, pageToken }, { signal });
      return [page.tombstones, page.nextPageToken];
    },
    [query],
  );
  const empty = (
    <Empty title="No tombstones">
      One is left when a consumer, publisher, destination or program ends. Loosen a filter to see more.
    </Empty>
  );
  return (
    <Page title="Tombstones" about="What ran, what failed, and why, newest first.">
      <Filters filters={FILTERS} query={query} verb="Search" onRepeat={pages.reload} />
      {pages.items.length > 0 && (
        <Table columns={["Run", "Outcome", "Component", "#Ended", "#Ran for", "#Events"]}>
          {pages.items.map((tombstone) => (
            <Row key={tombstone.id} tombstone={tombstone} />
          ))}
        </Table>
      )}
      <More pages={pages} empty={empty} />
    </Page>
  );
}

function Row({ tombstone }: { tombstone: Tombstone }): VNode {
  const { name, component, outcome, error, startTime, endTime, statistics, exitCode, configuration } = tombstone;
  const counts = Object.entries(statistics).map(([name, count]): Fact => [name, count > 0n ? showCount(count) : ""]);
  const started: Fact = ["Started", startTime && showTime(startTime)];
  return (
    <tr>
      <th scope="row" class="main">
        <details>
          <summary>{visible(name)}</summary>
          <Facts
            facts={[started, ["Exit code", exitCode ? String(exitCode) : ""], ["Settings", configuration], ...counts]}
          />
        </details>
        {error && <p class="problem">{visible(error)}</p>}
      </th>
      <td>
        <Badge tone={outcome === "stopped" ? "plain" : "bad"}>{outcome}</Badge>
      </td>
      <td data-label="Component">{component}</td>
      <td class="figure" data-label="Ended">
        {showTime(endTime)}
      </td>
      <td class="figure" data-label="Ran for">
        {showSpan(startTime, endTime)}
      </td>
      <td class="figure" data-label="Events">
        {statistics.events === undefined ? "–" : showCount(statistics.events)}
      </td>
    </tr>
  );
}
