import assert from "node:assert/strict";
import { test } from "node:test";
import { EntryState } from "#api/admin";
import { Operation } from "#api/event";
import { Ordering } from "#api/subscriber";
import { click, confirm, consume, fill, keys, order, orders, reads, sees, start, status, subscribe } from "./support";

test("the overview puts the troubled first, stays live, and says when the hub is away", async (t) => {
  const { hub, page, visit } = await start(t);
  await visit("");
  await sees(page, "No subscribers yet");
  await Promise.all(["alpha", "beta"].map((name) => subscribe(hub, name)));
  await sees(page, "Everything is flowing.");
  await hub.events.publish({ events: orders(1, 3) });
  await consume(hub, "alpha");
  await sees(page, "1 of 2 subscribers needs attention.");
  await reads(page.locator("tbody th a"), ["beta", "alpha"]);
  await sees(page, "No consumer is attached, with 3 events waiting.");
  await reads(page.getByRole("region", { name: "Backlog" }).locator("strong"), ["3"]);
  await page
    .getByRole("img", { name: /peak of [1-9]|peak of 0\.[1-9]/ })
    .first()
    .waitFor();

  await page.getByLabel("Filter by name").pressSequentially("alp");
  await reads(page.locator("tbody th a"), ["alpha"]);
  assert.match(page.url(), /#\/\?q=alp$/);
  await hub.kill();
  await sees(page, "The hub does not answer.");
  await hub.restart();
  await page.getByRole("alert").waitFor({ state: "detached" });
});

test("a purge says how much, and spares what came after the question", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "billing");
  await hub.events.publish({ events: orders(1, 3) });
  await visit("subscribers/billing");
  await click(page, "Purge");
  await confirm(page, "Purge 3 waiting events?", "Cancel");
  assert.equal((await status(hub, "billing")).depth, 3n);
  await click(page, "Purge");
  await sees(page, "Purge 3 waiting events?");
  await hub.events.publish({ events: orders(4, 5) });
  await confirm(page, "Purge 3 waiting events?", "Purge");
  await sees(page, "Purged 3 events.");
  await reads(page.getByRole("region", { name: "Ledger" }).locator("dd"), ["5", "0", "2", "0", "0", "3", "0"]);
});

test("a subscriber is paused, replayed, moved and deleted", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "old", { keepDelivered: { seconds: 3600n } });
  await subscribe(hub, "new", { subscriptions: [{ name: "nothing" }] });
  await hub.events.publish({ events: orders(1, 2) });
  await consume(hub, "old");
  await visit("subscribers/old");
  await click(page, "Pause");
  await sees(page, "It is paused");
  await click(page, "Resume");
  await page.getByRole("button", { name: "Pause" }).waitFor();
  assert.equal((await status(hub, "old")).paused, false);

  await click(page, "Replay");
  await fill(page, { Since: "yesterday" });
  await click(page.getByRole("dialog"), "Replay");
  await sees(page, "Since: write a time such as");
  await fill(page, { Since: "1h" });
  await confirm(page, "Replay delivered events?", "Replay");
  await sees(page, "Replayed 2 events.");
  await click(page, "Move");
  await fill(page, { "To the subscriber": "new" });
  await confirm(page, "Move 2 waiting events?", "Move");

  await visit("subscribers/new/journal");
  await reads(keys(page), ["2", "1"]);
  await click(page, "Delete");
  await confirm(page, "with 2 waiting events and 0 dead letters", "Delete");
  await reads(page.locator("tbody th a"), ["old"]);
});

test("dead letters are discarded and redriven by reason, one by one, and all", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "billing");
  await hub.events.publish({ events: orders(1, 9) });
  await consume(hub, "billing", ({ offset }) =>
    offset < 3n ? "timeout" : offset < 5n ? "connect timeout" : `no customer ${String(offset)}`,
  );
  const dead = async (): Promise<unknown[]> => {
    const { entries } = await hub.admin.searchJournal({ subscriber: "billing", filter: { state: EntryState.DEAD } });
    return entries.map(({ delivery }) => Number(delivery?.offset));
  };
  const group = (name: string) => page.getByRole("region", { name, exact: true });
  await visit("dead-letters");
  await page.getByRole("link", { name: "billing" }).click();
  await reads(page.locator(".group .reason"), ["no customer #", "timeout", "connect timeout"]);

  await click(group("timeout"), "Discard");
  await confirm(page, "Discard 2 dead letters of billing?", "Discard");
  assert.deepEqual(await dead(), [3, 4, 5, 6, 7, 8, 9]);
  await click(group("no customer #"), "Redrive");
  await confirm(page, "Redrive 5 dead letters of billing?", "Redrive");
  assert.deepEqual(await dead(), [3, 4]);
  await click(group("connect timeout"), "Show events");
  await keys(page).getByText("4").click();
  await click(page.locator(".detail"), "Discard");
  await confirm(page, "offset 4 of billing", "Discard");
  await sees(page, "1 dead letter, for 1 reason");
  await click(page, "Redrive all");
  await confirm(page, "Redrive 1 dead letter of billing?", "Redrive");
  await sees(page, "No dead letters");
  assert.equal((await status(hub, "billing")).depth, 6n);
});

test("a redrive that would break a record's order needs force", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "billing", { ordering: Ordering.PER_KEY });
  await hub.events.publish({ events: [order(1), order(1, { operation: Operation.UPDATE })] });
  await consume(hub, "billing", () => "no");
  await visit("subscribers/billing/journal?offset=2");
  await click(page, "Redrive");
  await click(page.getByRole("dialog"), "Redrive");
  await page.getByLabel("Force it").check();
  assert.equal((await status(hub, "billing")).depth, 0n);
  await confirm(page, "leave an earlier dead letter", "Redrive");
  assert.equal((await status(hub, "billing")).depth, 1n);
});
