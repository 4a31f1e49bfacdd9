import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { Operation } from "#api/event";
import { consume, EVENT_LOG, order, orders, sees, start, status, subscribe, text } from "./support";

async function tabTo(page: Page, name: string): Promise<void> {
  for (let presses = 0; (await page.evaluate(() => document.activeElement?.textContent.trim())) !== name; presses++) {
    assert.ok(presses < 60, `Tab never reaches ${name}`);
    await page.keyboard.press("Tab");
  }
}

test("a dead letter is put right by keyboard alone", async (t) => {
  const { hub, page, visit } = await start(t);
  await subscribe(hub, "billing");
  await hub.events.publish({ events: orders(1, 2) });
  await consume(hub, "billing", () => "no");
  await visit("");
  for (const name of ["Skip to the content", "billing", "Dead letters (2)", "Redrive all"]) {
    await sees(page, name);
    await tabTo(page, name);
    await page.keyboard.press("Enter");
  }
  const dialog = page.getByRole("dialog");
  await dialog.waitFor();
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  assert.equal((await status(hub, "billing")).deadLetters, 2n);
  // The focus is back where it was.
  await page.keyboard.press("Enter");
  await dialog.waitFor();
  await tabTo(page, "Redrive");
  await page.keyboard.press("Enter");
  await sees(page, "Redrove 2 dead letters.");
});

/** The texts whose contrast with what lies behind them is under WCAG's 4.5. Runs in the page. */
function faintTexts(): string[] {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers: string[]): number => {
    for (const colour of layers) {
      if (canvas) canvas.fillStyle = colour;
      canvas?.fillRect(0, 0, 1, 1);
    }
    const linear = (part = 0): number => (part <= 10 ? part / 3294 : ((part / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = canvas?.getImageData(0, 0, 1, 1).data ?? [];
    return 0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue) + 0.05;
  };
  return [...document.querySelectorAll("body *")].flatMap((element) => {
    const own = [...element.childNodes].find((node) => node instanceof Text && node.data.trim())?.textContent;
    if (!own || !element.checkVisibility()) return [];
    const behind = [];
    for (let at: Element | null = element; at; at = at.parentElement)
      behind.unshift(getComputedStyle(at).backgroundColor);
    const ratio = luminance(behind) / luminance([...behind, getComputedStyle(element).color]);
    return Math.max(ratio, 1 / ratio) < 4.5 ? [own] : [];
  });
}

for (const colorScheme of ["light", "dark"] as const) {
  test(`every page fits a narrow screen, and is legible in ${colorScheme}`, async (t) => {
    const { hub, page, visit } = await start(t, { colorScheme, viewport: { width: 360, height: 700 } });
    const [name, long] = ["s".repeat(128), "W".repeat(200)];
    await subscribe(hub, name, { ...EVENT_LOG, destination: undefined, description: long });
    await hub.admin.putEventSpec({ spec: { name: long, priority: 1 } });
    await hub.events.publish({
      events: [order(1, { name: long, operation: Operation.FAIL, after: { [long]: text(long) } })],
    });
    await consume(hub, name, () => long);
    const own = ["", "/journal?offset=1", "/dead-letters", "/edit"].map((tab) => `subscribers/${name}${tab}`);
    for (const route of [
      "",
      "dead-letters",
      "search",
      "tail",
      "names",
      "tombstones",
      "specs",
      "tokens",
      "audit",
      ...own,
    ]) {
      await page.goto("about:blank");
      await visit(route);
      await page.locator("h1").waitFor();
      await page.waitForFunction(() => !document.querySelector(".loading"));
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, route);
      assert.deepEqual(await page.evaluate(faintTexts), [], route);
    }
    const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(Number(/\d+/.exec(background)?.[0]) < 128, colorScheme === "dark");
  });
}

test("promtool accepts the metrics, and the alert rules name only metrics that there are", async (t) => {
  const { hub } = await start(t);
  await subscribe(hub, "billing");
  await hub.events.publish({ events: orders(1, 2) });
  const input = await (await fetch(`${hub.url}metrics`)).text();
  execFileSync("promtool", ["check", "metrics"], { input });
  const named = readFileSync("../deploy/alerts.yml", "utf8").match(/changehub_\w+/g) ?? assert.fail();
  for (const metric of named) assert.match(input, new RegExp(`^${metric}[{ ]`, "m"));
});
