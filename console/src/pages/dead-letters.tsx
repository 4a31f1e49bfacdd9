import type { VNode } from "preact";
import { Await, Empty } from "../parts/feedback";
import { Page } from "../parts/page";
import { SubscriberTable, useOverview } from "../parts/subscribers";
import { link, type Query } from "../route";

export function DeadLettersPage({ query }: { query: Query }): VNode {
  const loaded = useOverview(query, true);
  return (
    <Page title="Dead letters" about="Events that were set aside. Open a subscriber to see why, and to redrive them.">
      <Await loaded={loaded}>
        {(live) =>
          live.overview.pickedCount > 0 ? (
            <SubscriberTable live={live} tab="dead-letters" />
          ) : (
            <Empty title="No dead letters">
              There is nothing to put right. Events that still wait for a retry show on the{" "}
              <a href={link([])}>overview</a>.
            </Empty>
          )
        }
      </Await>
    </Page>
  );
}
