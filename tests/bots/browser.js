// Drives Chromium on a blank page, and records the events that the page sees.

import { path } from "ghost-cursor";
import { anywhere, between, SCREEN, VISIT_EVENTS } from "./visit.js";

/**
 * @import {Browser, Page} from "playwright-core"
 * @import {Line, Point} from "./visit.js"
 * @typedef {(page: Page, from: Point, to: Point) => Promise<void>} Action
 */

/** @type {Record<string, Action>} */
export const ACTIONS = {
  "playwright-click": (page, _, to) => page.mouse.click(to.x, to.y),
  "playwright-steps": (page, _, to) =>
    page.mouse.move(to.x, to.y, { steps: Math.round(between(10, 50)) }),
  "playwright-type": (page) =>
    page.keyboard.type("please send the report to the new address today ", { delay: 30 }),
  "ghost-cursor": async (page, from, to) => {
    for (const point of path(from, to)) await page.mouse.move(point.x, point.y);
  },
};

/**
 * Repeats an action until the visit is long enough.
 * @param {Browser} browser
 * @param {Action} action
 */
export async function visit(browser, action) {
  const page = await browser.newPage({ viewport: SCREEN });
  const lines = await page.evaluateHandle(listen);
  for (let from = anywhere(); (await lines.evaluate((all) => all.length)) < VISIT_EVENTS; ) {
    const to = anywhere();
    await action(page, from, to);
    from = to;
  }
  const recorded = await lines.jsonValue();
  await page.close();
  return recorded;
}

/** Runs in the page. */
function listen() {
  /** @type {Line[]} */
  const lines = [];
  /** @type {(action: string) => (event: MouseEvent) => void} */
  const pointer = (action) => (event) =>
    lines.push({ type: "pointer", time_ms: event.timeStamp, action, x: event.x, y: event.y });
  addEventListener("mousemove", pointer("move"));
  addEventListener("mousedown", pointer("press"));
  addEventListener("mouseup", pointer("release"));
  let pressed = 0;
  addEventListener("keydown", (event) => (pressed = event.timeStamp));
  addEventListener("keyup", (event) =>
    lines.push({
      type: "key",
      time_ms: pressed,
      class: event.key === " " ? "space" : "character",
      hold_ms: Math.round(event.timeStamp - pressed),
    }),
  );
  return lines;
}
