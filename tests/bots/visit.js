// What the generators share.

/**
 * A line of a JSON Lines recording.
 * @typedef {{type: "pointer", time_ms: number, action: string, x: number, y: number}
 *   | {type: "key", time_ms: number, class: string, hold_ms: number}} Line
 * @typedef {{x: number, y: number}} Point
 */

export const SCREEN = { width: 1440, height: 900 };

/** Events in a visit. A script must be noticed within this many. */
export const VISIT_EVENTS = 600;

/** @type {(low: number, high: number) => number} */
export const between = (low, high) => low + Math.random() * (high - low);

/** @type {() => Point} */
export const anywhere = () => ({
  x: between(30, SCREEN.width - 30),
  y: between(30, SCREEN.height - 30),
});

/** @type {(time_ms: number, to: Point) => Line} */
export const move = (time_ms, { x, y }) => ({ type: "pointer", time_ms, action: "move", x, y });

/**
 * A visit without clicks: one stroke after another, to random places.
 * @param {(from: Point, to: Point) => (Point & {ms: number})[]} stroke Times are from its start.
 */
export function strokes(stroke) {
  /** @type {Line[]} */
  const lines = [];
  for (let from = anywhere(), start = 0; lines.length < VISIT_EVENTS; ) {
    const to = anywhere();
    const points = stroke(from, to);
    lines.push(...points.map((point) => move(start + point.ms, point)));
    start += (points.at(-1)?.ms ?? 0) + between(100, 1200);
    from = to;
  }
  return lines;
}
