// What an open console costs a hub with 1,000 subscribers that runs at its full rate.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { startBrowser, startHub } from "../test/hub";
import { bench, createSubscribers, median, publishTo } from "./common";

const CALLS = 200;
const TICK_MILLIS = 10;

const { values } = parseArgs({
  options: {
    rounds: { type: "string", default: "6" },
    duration: { type: "string", default: "4s" },
    page: { type: "string", default: "" },
  },
});
const [hub, browser] = [await startHub(), await startBrowser()];

function processorMillis(): number {
  const fields = readFileSync(`/proc/${hub.pid}/stat`, "utf8").split(") ")[1]?.split(" ") ?? [];
  return (Number(fields[11]) + Number(fields[12])) * TICK_MILLIS;
}

try {
  await createSubscribers(hub);
  await publishTo(hub, 0, 300, 1n);
  const start = processorMillis();
  for (let call = 0; call < CALLS; call++) await hub.overview.getOverview({ pageSize: 50 });
  console.log(
    `The overview's call, made every 2 s, takes ${((processorMillis() - start) / CALLS).toFixed(1)} ms of the hub's processor time.`,
  );

  const page = await browser.newPage();
  const measure = async (isOpen: boolean): Promise<{ rate: number; cost: number }> => {
    await page.goto(isOpen ? `${hub.url}#/${values.page}` : "about:blank");
    if (isOpen) await page.locator("main .card").first().waitFor();
    await page.waitForTimeout(300);
    const before = processorMillis();
    const { events = NaN, events_per_second: rate = NaN } = await bench(hub, "--duration", values.duration);
    return { rate, cost: (1000 * (processorMillis() - before)) / events };
  };
  const [rates, costs]: [number[], number[]] = [[], []];
  for (let round = 0; round < Number(values.rounds); round++) {
    // Each goes first in turn, so that a drift favours neither.
    const [first, second] = [await measure(round % 2 === 0), await measure(round % 2 === 1)];
    const [open, closed] = round % 2 === 0 ? [first, second] : [second, first];
    console.log(
      `closed ${closed.rate.toFixed(0)}/s at ${closed.cost.toFixed(2)} µs, open ${open.rate.toFixed(0)}/s at ${open.cost.toFixed(2)} µs`,
    );
    rates.push(100 * (open.rate / closed.rate - 1));
    costs.push(100 * (open.cost / closed.cost - 1));
  }
  for (const [what, changes] of [
    ["rate", rates],
    ["processor time for an event", costs],
  ] as const) {
    const [least, middle, most] = [Math.min(...changes), median(changes), Math.max(...changes)].map((change) =>
      change.toFixed(1),
    );
    console.log(
      `With the page open, the hub's ${what} changes by a median of ${String(middle)}% (${String(least)}% to ${String(most)}%).`,
    );
  }
} finally {
  await browser.close();
  await hub.remove();
}
