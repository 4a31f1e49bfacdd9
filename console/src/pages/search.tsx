import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import { admin, overview } from "../api";
import { Caller, useIsAdmin } from "../caller";
import { useLoad } from "../load";
import { Dialog, useDialog } from "../parts/dialog";
import { Await, Empty } from "../parts/feedback";
import type { Choices } from "../parts/form";
import { Journal } from "../parts/journal";
import { Page } from "../parts/page";
import type { Query } from "../route";

const LOG_DAYS = 7n;

/** The journals that keep delivered events, the likeliest event log first. */
async function eventLogs(signal: AbortSignal): Promise<string[]> {
  const { subscribers } = await overview.getOverview({ keepingDelivered: true, pageSize: 1000 }, { signal });
  const isLog = ({ destination }: { destination: string }): number => Number(destination === "log");
  subscribers.sort((a, b) => isLog(b) - isLog(a) || Number(b.acknowledged - a.acknowledged));
  return subscribers.map(({ name }) => name);
}

export function SearchPage({ query }: { query: Query }): VNode {
  const loaded = useLoad(eventLogs, []);
  return (
    <Page title="Search" about="What happened to a record, who did it and when, newest first.">
      <Await loaded={loaded}>
        {([first, ...others]) => {
          if (first === undefined) return <NoLog onCreated={loaded.reload} />;
          const subscriber = query.journal ?? first;
          const rest = [...new Set([...others, ...(query.journal ? [query.journal] : [])])];
          const choices: Choices = [["", first], ...rest.map((name): [string, string] => [name, name])];
          return (
            <Journal subscriber={subscriber} query={query} extra={[{ name: "journal", label: "Journal", choices }]} />
          );
        }}
      </Await>
    </Page>
  );
}

function NoLog({ onCreated }: { onCreated: () => void }): VNode {
  const { company, division } = useContext(Caller);
  const [dialog, openDialog] = useDialog(onCreated);
  const name = ["event-log", company, division]
    .filter(Boolean)
    .join("-")
    .replace(/[^\w.-]/g, "_");
  const create = async (): Promise<string> => {
    const keepDelivered = { seconds: LOG_DAYS * 86_400n };
    const subscriber = { name, subscriptions: [{}], destination: { url: "log:" }, keepDelivered, company, division };
    await admin.createSubscriber({ subscriber });
    return `Created ${name}.`;
  };
  const ask = (): void =>
    openDialog((onClose) => (
      <Dialog title="Start an event log?" verb="Start" act={create} onClose={onClose}>
        <p>
          The subscriber {name} will keep every event from now on, for {String(LOG_DAYS)} days. That takes disk space.
          Edit it to keep less.
        </p>
      </Dialog>
    ));
  return (
    <Empty title="No subscriber keeps delivered events">
      <p>
        The hub deletes what it has delivered, so a record's history needs an event log, which an admin can start.
        Events that still wait are in each subscriber's journal.
      </p>
      {useIsAdmin() && (
        <button class="primary" onClick={ask}>
          Start an event log
        </button>
      )}
      {dialog}
    </Empty>
  );
}
