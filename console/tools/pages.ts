// How long each page takes to show its data, on a hub with 1,000 subscribers and a long journal.

import { parseArgs } from "node:util";
import { startBrowser, startHub } from "../test/hub";
import { bench, createSubscribers, median, publishTo } from "./common";

const LOADS = 5;
const PARTS = 10;
const [OLDEST_KEY, NEWEST_KEY] = [987_654_321n, 987_654_322n];

const { values } = parseArgs({ options: { events: { type: "string", default: "10000000" } } });
const events = Number(values.events);
const [hub, browser] = [await startHub(), await startBrowser()];
try {
  await bench(
    hub,
    "--events",
    String(Math.ceil(events / 100)),
    "--subscribers",
    "1",
    "--ordering",
    "unordered",
    "--reject",
  );
  const [rejecting] = (await hub.admin.listSubscribers({})).subscribers;
  await createSubscribers(hub);
  await hub.admin.createSubscriber({ subscriber: { name: "big", subscriptions: [{}] } });
  await publishTo(hub, 999, 1, OLDEST_KEY);
  for (let part = 0; part < PARTS; part++) {
    // So that 300 subscribers' oldest events lie all over the log.
    await publishTo(hub, 30 * part, 30, 1n);
    await bench(hub, "--events", String(Math.ceil(events / PARTS)), "--subscribers", "0");
  }
  await publishTo(hub, 999, 1, NEWEST_KEY);
  console.log(`The journal has ${String((await hub.admin.getSubscriber({ name: "big" })).status?.depth)} events.`);

  const page = await browser.newPage();
  const time = async (title: string, route: string, shown: string, loads = LOADS): Promise<void> => {
    const millis = [];
    while (millis.length < loads) {
      await page.goto("about:blank");
      await page.goto(`${hub.url}#/${route}`);
      const appeared = await page.waitForFunction(
        (shown) => document.querySelector(shown) && performance.now(),
        shown,
        { timeout: 0 },
      );
      millis.push(Number(await appeared.jsonValue()));
    }
    console.log(
      `${title.padEnd(36)} median ${median(millis).toFixed(0)} ms, slowest ${Math.max(...millis).toFixed(0)} ms`,
    );
  };
  await time("Overview", "", "tbody tr");
  await time("Event names", "names", "tbody tr");
  await time("A subscriber", "subscribers/big", ".ledger");
  await time("Its journal", "subscribers/big/journal", ".event");
  await time("One event in its middle", `subscribers/big/journal?offset=${Math.ceil(events / 2)}`, ".records");
  await time(`${events / 100} dead letters by reason`, `subscribers/${rejecting?.name ?? ""}/dead-letters`, ".group");
  await time("A recent record, by its key", `subscribers/big/journal?record=${String(NEWEST_KEY)}`, ".event");
  await time("The oldest record, by its key", `subscribers/big/journal?record=${String(OLDEST_KEY)}`, ".event", 1);
} finally {
  await browser.close();
  await hub.remove();
}
