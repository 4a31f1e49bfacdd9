import assert from "node:assert/strict";
import { test } from "node:test";
import {
  click,
  confirm,
  consume,
  EVENT_LOG,
  fill,
  keys,
  makeToken,
  order,
  reads,
  sees,
  signIn,
  start,
  subscribe,
} from "./support";

test("the first token closes the hub, and others are made and revoked", async (t) => {
  const { hub, page, visit } = await start(t);
  await visit("tokens");
  await sees(page, "The hub is open to whoever can reach it.");
  await click(page, "New token");
  await fill(page, { Name: "root" });
  await confirm(page, "every client needs a token", "Create");
  await assert.rejects(hub.admin.listSubscribers({}), /needs a token/);
  hub.token = await page.getByLabel("The new token").inputValue();
  await page.getByRole("button", { name: "Sign out" }).waitFor();

  await click(page, "New token");
  await fill(page, { Name: "shop", "Publish as": "shop, web*", Company: "100", "Expires after": "1d" });
  await page.getByLabel("View:").check();
  await confirm(page, "New token", "Create");
  await sees(page, "view · publish shop, web*");
  const made = (await hub.access.listTokens({})).tokens[1];
  assert.deepEqual(
    [made?.company, Math.round((Number(made?.expireTime?.seconds) - Date.now() / 1000) / 3600)],
    ["100", 24],
  );
  await click(page.getByRole("row", { name: "shop" }), "Revoke");
  await confirm(page, "Revoke shop?", "Revoke");
  await reads(page.locator("tbody th"), ["root you"]);
  await visit("audit");
  await sees(page, "RevokeToken");
  await click(page, "Sign out");
  await sees(page, "Sign in");
});

test("a shared link survives the sign-in, which comes back when the token is revoked", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "billing");
  const viewer = await makeToken(hub, { name: "viewer", roles: { view: true } });
  await visit("subscribers/billing");
  await signIn(page, "wrong");
  await sees(page, "The token is unknown");
  await signIn(page, await makeToken(hub, { name: "shop", roles: { publish: ["*"] } }));
  await sees(page, "lacks the view role");
  await signIn(page, viewer);
  await sees(page, "Ledger");
  await reads(page.locator("main button"), []);
  assert.equal(await page.evaluate("localStorage.length"), 0);
  await hub.access.revokeToken({ name: "viewer" });
  await sees(page, "unknown or revoked");
});

test("a narrowed token sees only its company", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "log", { ...EVENT_LOG, destination: undefined });
  await subscribe(hub, "ours", { company: "100" });
  await subscribe(hub, "secret-subscriber", { company: "200" });
  const events = [order(1, { company: "100" }), order(2, { company: "200", name: "secret-name" })];
  await hub.events.publish({ events });
  await consume(hub, "log", ({ offset }) => (offset === 1n ? "our reason" : "secret reason"));
  await visit("");
  await signIn(page, await makeToken(hub, { name: "clerk", company: "100", roles: { admin: true } }));
  for (const [route, words] of [
    ["", "It also serves others"],
    ["names", "shop:orders"],
    ["search", "shop:orders"],
    ["subscribers/log", "show your own events"],
    ["subscribers/log/dead-letters", "our reason"],
    ["tail", "Waiting for events"],
  ] as const) {
    await visit(route);
    await sees(page, words);
    assert.doesNotMatch(await page.content(), /secret|Tombstones|Audit/, route);
  }
  await page.getByText("live", { exact: true }).waitFor();
  await hub.events.publish({ events });
  await reads(keys(page), ["1"]);
  await visit("subscribers/secret-subscriber");
  await sees(page, "is outside company 100");
});
