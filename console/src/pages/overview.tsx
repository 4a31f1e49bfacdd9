import type { VNode } from "preact";
import type { Overview } from "#api/overview";
import { useIsAdmin, useIsNarrowed } from "../caller";
import { depths, presentRate, rates } from "../history";
import { Chart } from "../parts/chart";
import { Await, Empty } from "../parts/feedback";
import { FilterBox } from "../parts/form";
import { Page, Stat } from "../parts/page";
import { type Live, SubscriberTable, useOverview } from "../parts/subscribers";
import { link, type Query } from "../route";
import { counted, showCount, showRate, showSpan } from "../units";

export function OverviewPage({ query }: { query: Query }): VNode {
  const loaded = useOverview(query);
  const create = useIsAdmin() && (
    <a class="button primary" href={link(["new-subscriber"])}>
      New subscriber
    </a>
  );
  return (
    <Page title="Overview" actions={create}>
      <Await loaded={loaded}>
        {(live) => (
          <>
            <Verdict overview={live.overview} />
            <Charts live={live} />
            {live.overview.subscriberCount === 0 ? (
              <Empty title="No subscribers yet">
                The hub keeps only what a subscriber wants. Create one with <em>New subscriber</em>, or with{" "}
                <code>changehub subscribers create NAME PUBLISHER:EVENT</code>.{" "}
                <a href={link(["names"])}>Event names</a> shows what is being published.
              </Empty>
            ) : (
              <>
                <div class="heading">
                  <h2>Subscribers</h2>
                  <FilterBox label="Filter by name" value={query.q} />
                </div>
                {live.overview.pickedCount > 0 ? (
                  <SubscriberTable live={live} />
                ) : (
                  <Empty title="No subscriber has that in its name">Shorten or clear the filter.</Empty>
                )}
              </>
            )}
          </>
        )}
      </Await>
    </Page>
  );
}

function Verdict({ overview }: { overview: Overview }): VNode {
  const isNarrowed = useIsNarrowed();
  const { subscriberCount, troubledCount, deadLetters, diskIsLow } = overview;
  return (
    <>
      {diskIsLow && (
        <p class="callout bad">
          <strong>The disk is nearly full, so publishing is refused.</strong> Free some space, or let the consumers
          catch up.
        </p>
      )}
      {troubledCount > 0 && (
        <p class="callout warning">
          <strong>
            {showCount(troubledCount)} of {counted(subscriberCount, "subscriber")}{" "}
            {troubledCount === 1 ? "needs" : "need"} attention.
          </strong>{" "}
          {deadLetters > 0n && <a href={link(["dead-letters"])}>{counted(deadLetters, "dead letter")}</a>}
        </p>
      )}
      {troubledCount === 0 && subscriberCount > 0 && !diskIsLow && (
        <p class="callout good">
          <strong>Everything is flowing.</strong> No subscriber{isNarrowed && " of your own"} has a problem or is
          behind.
        </p>
      )}
    </>
  );
}

function Charts({ live: { totals, overview } }: { live: Live }): VNode {
  const now = overview.history.at(-1);
  const oldest = overview.oldestAcceptTime && `· oldest ${showSpan(overview.oldestAcceptTime, now?.time)}`;
  return (
    <div class="tiles">
      <Stat label="Published" value={showRate(presentRate(totals, "published"))} note="events/s">
        <Chart points={rates(totals, "published")} tone="info" />
      </Stat>
      <Stat label="Acknowledged" value={showRate(presentRate(totals, "acknowledged"))} note="events/s">
        <Chart points={rates(totals, "acknowledged")} tone="good" />
      </Stat>
      <Stat label="Backlog" value={showCount(now?.depth ?? 0)} note={oldest ?? "events"}>
        <Chart points={depths(totals)} tone="warning" />
      </Stat>
    </div>
  );
}
