// Writes OUT/<generator>/<visit>.jsonl, for `stillme eval automation --generators OUT`.

import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { path } from "ghost-cursor";
import { chromium } from "playwright-core";
import { ACTIONS, visit } from "./browser.js";
import { curves, wind } from "./curves.js";
import { strokes, VISIT_EVENTS } from "./visit.js";

/** @import {Line} from "./visit.js" */

const COMPUTED_VISITS = 200;
/** These run in real time. */
const BROWSER_VISITS = 6;

const [out, executablePath] = process.argv.slice(2);
if (!out || !executablePath) {
  console.error(
    'usage: node record.js OUT CHROMIUM, such as: node record.js /tmp/bots "$(which chromium)"',
  );
  process.exit(2);
}

await record("lines", COMPUTED_VISITS, () => curves({}));
await record("lines-jittered", COMPUTED_VISITS, () => curves({ jitter: true }));
await record("bezier", COMPUTED_VISITS, () => curves({ bent: true }));
await record("bezier-jittered", COMPUTED_VISITS, () => curves({ bent: true, jitter: true }));
await record("wind", COMPUTED_VISITS, wind);
await record("ghost-cursor-own-times", COMPUTED_VISITS, timedGhost);

// The page is blank, and the browser may look up no host.
const args = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args });
try {
  for (const [name, action] of Object.entries(ACTIONS)) {
    await record(name, BROWSER_VISITS, () => visit(browser, action));
  }
} finally {
  await browser.close();
}

/**
 * @param {string} name
 * @param {number} visits
 * @param {() => Line[] | Promise<Line[]>} generate
 */
async function record(name, visits, generate) {
  await mkdir(join(out, name), { recursive: true });
  for (let index = 0; index < visits; index++) {
    const lines = (await generate()).slice(0, VISIT_EVENTS);
    const text = lines.map((line) => `${JSON.stringify(line)}\n`).join("");
    await writeFile(join(out, name, `${index}.jsonl`), text);
  }
  console.error(`${name}: ${visits} visits`);
}

/** ghost-cursor's paths with the times that it proposes for them. */
function timedGhost() {
  return strokes((from, to) => {
    const points = /** @type {import("ghost-cursor/lib/math.js").TimedVector[]} */ (
      path(from, to, { useTimestamps: true })
    );
    return points.map(({ x, y, timestamp }) => ({ x, y, ms: timestamp - points[0].timestamp }));
  });
}
