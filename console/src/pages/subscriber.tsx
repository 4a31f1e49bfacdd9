import { timestampNow } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { Flow } from "#api/overview";
import type { Subscriber, SubscriberStatus } from "#api/subscriber";
import { admin } from "../api";
import { useIsAdmin, useIsNarrowed } from "../caller";
import { depths, extended, presentRate, rates, type Reading } from "../history";
import { LIVE, useLoad } from "../load";
import { Chart } from "../parts/chart";
import { DeadLetters } from "../parts/dead-letters";
import { Await } from "../parts/feedback";
import { Journal } from "../parts/journal";
import { Operations } from "../parts/operations";
import { type Fact, Facts, Page, Stat } from "../parts/page";
import { FlowBadge, isOld, WITHHELD } from "../parts/subscribers";
import { link, type Query } from "../route";
import { settingFacts } from "../settings";
import { showCount, showRate, showSize, showSpan, showTime } from "../units";
import { visible } from "../values";

function flowOf({ paused, problem, oldestAcceptTime, ledger }: SubscriberStatus): Flow {
  if (ledger === undefined) return Flow.WITHHELD;
  if (paused || problem) return paused ? Flow.PAUSED : Flow.PROBLEM;
  return isOld(oldestAcceptTime, timestampNow()) ? Flow.BEHIND : Flow.FLOWING;
}

export function SubscriberPage({ name, tab, query }: { name: string; tab: string; query: Query }): VNode {
  const isAdmin = useIsAdmin();
  const readings = useRef<Reading[]>([]);
  const [version, setVersion] = useState(0);
  const load = async (signal: AbortSignal): Promise<Subscriber> => {
    const subscriber = await admin.getSubscriber({ name }, { signal });
    const { ledger, depth = 0n } = subscriber.status ?? {};
    const [published, acknowledged] = [ledger?.journaled ?? 0n, ledger?.acknowledged ?? 0n];
    readings.current = extended(readings.current, { time: Date.now(), published, acknowledged, depth });
    return subscriber;
  };
  const loaded = useLoad(load, [name, version], LIVE);
  const [subscriber, status] = [loaded.data, loaded.data?.status];
  const tabs = [
    ["", "Status"],
    ["journal", "Journal"],
    ["dead-letters", status?.deadLetters ? `Dead letters (${showCount(status.deadLetters)})` : "Dead letters"],
  ] as const;
  return (
    <Page
      title={name}
      badge={status && <FlowBadge flow={flowOf(status)} />}
      about={visible(subscriber?.description ?? "")}
      actions={
        isAdmin &&
        status?.ledger &&
        subscriber && <Operations subscriber={subscriber} onChange={() => setVersion((old) => old + 1)} />
      }
    >
      <Await loaded={loaded}>
        {(subscriber) => (
          <>
            {status?.problem && <p class="callout warning">{visible(status.problem)}</p>}
            <nav class="tabs" aria-label="Views of the subscriber">
              {tabs.map(([path, title]) => (
                <a key={path} href={link(["subscribers", name, path])} aria-current={path === tab ? "page" : undefined}>
                  {title}
                </a>
              ))}
            </nav>
            {tab === "journal" && <Journal subscriber={name} query={query} version={version} />}
            {tab === "dead-letters" && <DeadLetters key={version} subscriber={name} onChange={loaded.reload} />}
            {tab === "" && status && <Status subscriber={subscriber} status={status} readings={readings.current} />}
          </>
        )}
      </Await>
    </Page>
  );
}

interface StatusProps {
  subscriber: Subscriber;
  status: SubscriberStatus;
  readings: Reading[];
}

function Status({ subscriber, status, readings }: StatusProps): VNode {
  const { ledger, depth, oldestAcceptTime, consumers } = status;
  const isNarrowed = useIsNarrowed();
  const settings = (
    <section class="card panel">
      <h2>Settings</h2>
      <Facts facts={settingFacts(subscriber)} />
    </section>
  );
  if (ledger === undefined)
    return (
      <>
        <p class="muted">{WITHHELD} Its journal and dead letters show your own events.</p>
        {settings}
      </>
    );
  const account = [
    ["Journaled", ledger.journaled],
    ["= Acknowledged", ledger.acknowledged],
    ["+ Waiting", depth],
    ["+ Dead letters", status.deadLetters],
    ["+ Expired", ledger.expired],
    ["+ Discarded", ledger.discarded],
    ["+ Moved", ledger.moved],
  ] as const;
  const age = oldestAcceptTime && showSpan(oldestAcceptTime, timestampNow());
  const delivery: Fact[] = [
    ["Consumers", consumers.join("\n") || "None attached"],
    ["In flight", showCount(status.inFlight)],
    ["Waiting", showSize(status.bytes)],
    ["Oldest", age && showTime(oldestAcceptTime)],
    ["Peak last minute", showCount(status.highWaterMark)],
    ["Largest event", showSize(status.largestEventBytes)],
    ["Last offset", String(status.lastOffset)],
  ];
  return (
    <>
      <div class="tiles">
        <Stat label="Journaled" value={showRate(presentRate(readings, "published"))} note="events/s">
          <Chart points={rates(readings, "published")} tone="info" />
        </Stat>
        <Stat label="Acknowledged" value={showRate(presentRate(readings, "acknowledged"))} note="events/s">
          <Chart points={rates(readings, "acknowledged")} tone="good" />
        </Stat>
        <Stat label="Depth" value={showCount(depth)} note={age ? `· oldest ${age}` : "events"}>
          <Chart points={depths(readings)} tone="warning" />
        </Stat>
      </div>
      <div class="tiles">
        {settings}
        <section class="card panel">
          <h2>Delivery</h2>
          <Facts facts={delivery} />
          {!isNarrowed && <a href={link(["tombstones"], { name: subscriber.name })}>Earlier runs</a>}
        </section>
        <section class="card panel ledger" aria-label="Ledger">
          <h2>Ledger</h2>
          <Facts facts={account.map(([label, count]) => [label, showCount(count)])} />
        </section>
      </div>
    </>
  );
}
