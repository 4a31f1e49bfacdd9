import assert from "node:assert/strict";
import { test } from "node:test";
import { Operation } from "#api/event";
import {
  click,
  confirm,
  consume,
  decimal,
  EVENT_LOG,
  fill,
  int,
  keys,
  order,
  orders,
  reads,
  sees,
  start,
  subscribe,
  text,
} from "./support";

test("a record's history is found by key, user, program and time, and can be shared", async (t) => {
  const { hub, page, visit } = await start(t);
  await visit("search");
  await click(page, "Start an event log");
  await confirm(page, "will keep every event", "Start");
  const by = (user: string, program: string) => ({ origin: { user, program } });
  await hub.events.publish({
    events: [
      order(4711, by("ANN", "OIS100")),
      order(4712, by('B"OB\\', "OIS100")),
      order(4713, by("ANN", "MMS001")),
      ...orders(1, 60),
    ],
  });
  await click(page, "Search");
  await keys(page).nth(49).waitFor();
  await click(page, "Show more");
  await reads(keys(page).nth(62), ["4711"]);

  const blank = { Record: "", User: "", Program: "", Since: "", Until: "", Condition: "" };
  for (const [filters, found] of [
    [{ Record: "4711" }, ["4711"]],
    [{ User: 'B"OB\\' }, ["4712"]],
    [{ User: "ANN", Condition: "after.id == 4713 || after.id == 1" }, ["4713"]],
    [{ Record: "4711", Until: "1h" }, []],
    [{ Program: "OIS100", Since: "1h" }, ["4712", "4711"]],
  ] as const) {
    await fill(page, { ...blank, ...filters });
    await click(page, "Search");
    if (found.length === 0) await sees(page, "Nothing in the journal of event-log matches");
    await reads(keys(page), [...found]);
  }
  const other = await page.context().newPage();
  await other.goto(page.url());
  await reads(keys(other), ["4712", "4711"]);
});

test("before and after stand side by side, with every digit, and only changes are marked", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "log", EVENT_LOG);
  const nothing = { kind: { case: "nullValue", value: 0 } } as const;
  const before = { id: int(1), big: int(9007199254740993n), price: decimal("12.5"), code: text("20"), note: nothing };
  const after = {
    big: int(9007199254740992n),
    price: decimal("12.500"),
    code: int(20),
    constructor: decimal("0.123456789012345678901234567890"),
    lines: { kind: { case: "jsonValue", value: "[1.10,12345678901234567890]" } },
    time: { kind: { case: "timestampValue", value: { seconds: 1n, nanos: 1 } } },
  } as const;
  await hub.events.publish({ events: [order(1, { operation: Operation.UPDATE, before, after })] });
  await visit("subscribers/log/journal?offset=1");
  const exact = [
    "9007199254740992",
    "20",
    "0.123456789012345678901234567890",
    "[1.10,12345678901234567890]",
    "1970-01-01T00:00:01.000000001Z",
  ];
  await reads(page.locator("ins"), exact);
  await reads(page.locator("del"), ["9007199254740993", "20"]);
  await reads(page.getByRole("row", { name: "price" }).getByRole("cell"), ["12.5", "12.500"]);
  await reads(page.getByRole("row", { name: "note" }).getByRole("cell"), ["null", "absent"]);
});

test("the tail filters, pauses for reading, and samples a flood", async (t) => {
  const { hub, page, visit } = await start(t);
  const isLive = () => page.getByText("live", { exact: true }).waitFor();
  await visit("tail?name=orders&where=after.id+>+1");
  await isLive();
  await hub.events.publish({ events: [...orders(1, 3), order(9, { name: "items" })] });
  await reads(keys(page), ["3", "2"]);
  await keys(page).first().click();
  await click(page, "Resume");
  await isLive();
  await hub.events.publish({ events: orders(10, 3000) });
  await sees(page, "some events are left out");
  await reads(keys(page).first(), ["3000"]);
  assert.equal(await keys(page).count(), 200);
  await fill(page, { Condition: "after.id >" });
  await click(page, "Apply");
  await sees(page.getByRole("alert"), "column");
});

test("markup stays text on every page", async (t) => {
  const { hub, page, visit } = await start(t);
  const markup = `<img src=x onerror=alert(1)><b>"&amp;'#?/%`;
  await subscribe(hub, "s", {
    ...EVENT_LOG,
    destination: undefined,
    description: markup,
    subscriptions: [{}, { name: markup }],
  });
  await hub.admin.putEventSpec({ spec: { publisher: markup, name: "other", keyFields: [markup] } });
  const event = {
    publisher: markup,
    name: markup,
    operation: Operation.FAIL,
    keyFields: [markup],
    after: { [markup]: text(markup), error: text(markup), turned: text("abc\u202edef") },
    origin: { user: markup, program: markup },
    attributes: { [markup]: markup },
    payload: new TextEncoder().encode(markup),
  };
  await hub.events.publish({ events: [event] });
  await consume(hub, "s", () => markup);
  const pages = [
    "",
    "dead-letters",
    "search",
    "names",
    "tombstones",
    "specs",
    "subscribers/s",
    "subscribers/s/dead-letters",
    "subscribers/s/journal?offset=1",
  ];
  for (const route of pages) {
    await page.goto("about:blank");
    await visit(route);
    await sees(page, markup);
    assert.equal(await page.locator("main img, main b").count(), 0, route);
  }
  await sees(page, "abc\\u{202e}def");
  await page.getByRole("link", { name: "This record's history" }).click();
  await page.getByText("Offset 1 alone").waitFor({ state: "detached" });
  assert.equal(await page.getByLabel("Record").inputValue(), markup);
  await reads(keys(page), [markup]);
  await visit("tail");
  await page.getByText("live", { exact: true }).waitFor();
  await hub.events.publish({ events: [event] });
  await reads(keys(page), [markup]);
});

test("the browser itself refuses to turn text into markup", async (t) => {
  const { hub, page } = await start(t);
  // A page of its own, since a breach of the policy fails the test's.
  const other = await page.context().newPage();
  await other.goto(hub.url);
  await assert.rejects(other.evaluate("document.body.innerHTML = '<b>'"), /TrustedHTML/);
});
