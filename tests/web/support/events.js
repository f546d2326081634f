// Events posted as the collector would, for tests that need no browser.

import assert from "node:assert/strict";
import { visit } from "./site.js";

const ACTIONS = [
  "move",
  "drag",
  "press",
  "release",
  "press_other",
  "release_other",
  "scroll_up",
  "scroll_down",
];

/** @param {import("./balabit.js").PointerEvent[]} events */
export function pointerColumns(events) {
  const deltas = (/** @type {"time_ms" | "x" | "y"} */ name) =>
    events.map((event, index) => event[name] - (events[index - 1]?.[name] ?? 0));
  return {
    actions: events.map(({ action }) => ACTIONS.indexOf(action) + 1),
    time_deltas_ms: deltas("time_ms"),
    x_deltas: deltas("x"),
    y_deltas: deltas("y"),
  };
}

/**
 * Posts one batch from a new collector, and returns the reply.
 * @param {import("./site.js").Site} site @param {import("jose").JWTPayload} claims @param {object} events
 */
export async function postEvents({ url, stillme, provider }, claims, events) {
  const granted = await visit(`${stillme.url}/v1/browser-token`, await provider.idToken(claims), {
    method: "POST",
    headers: { "X-Stillme-Key": stillme.adminKey },
  });
  assert.equal(granted.status, 200, granted.body);
  const { token } = JSON.parse(granted.body);
  const batches = [{ sequence: 1, ...events }];
  const body = JSON.stringify({ token, collector_id: Date.now(), device_id: 1, batches });
  return visit(`${stillme.url}/v1/events`, "", { method: "POST", headers: { Origin: url }, body });
}
