// Paths from formulas, as people who write their own bot draw them. Each visit draws its own
// easing, pace and timing.

import { between, strokes } from "./visit.js";

/** @type {<T>(choices: T[]) => T} */
const oneOf = (choices) => choices[Math.floor(Math.random() * choices.length)];

/** @type {(deviation: number) => number} */
const normal = (deviation) =>
  deviation * Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(between(0, 2 * Math.PI));

/** @type {((u: number) => number)[]} */
const EASINGS = [
  (u) => u,
  (u) => u * u * (3 - 2 * u),
  (u) => u ** 3 * (10 - 15 * u + 6 * u * u),
  (u) => 1 - (1 - u) ** 3,
];

/** Points in a stroke, by its length. @type {((pixels: number) => number)[]} */
const PACES = [
  () => between(8, 16),
  () => between(15, 45),
  () => between(30, 90),
  (pixels) => Math.max(6, pixels / between(6, 20)),
  (pixels) => Math.max(9, pixels / between(2, 5)),
];

/**
 * Cubic Bézier curves.
 * @param {{bent?: boolean, jitter?: boolean}} options Not bent, they are straight lines.
 */
export function curves({ bent = false, jitter = false }) {
  const [ease, pace, period] = [oneOf(EASINGS), oneOf(PACES), oneOf([8, 10, 16, 20, 30, 100])];
  const noise = jitter ? oneOf([0.5, 1, 2, 4]) : 0;
  const unevenness = oneOf([0, 0, 0.25, 0.6]);
  const followsClock = oneOf([false, false, true]);
  return strokes((from, to) => {
    const length = Math.hypot(to.x - from.x, to.y - from.y);
    const spread = bent ? length * between(0.1, 0.5) : 0;
    const [x, y] = [
      [from.x, to.x],
      [from.y, to.y],
    ].map(([a, d]) => {
      const [b, c] = [1, 2].map((third) => a + ((d - a) * third) / 3 + normal(spread));
      return (/** @type {number} */ u) =>
        (1 - u) ** 3 * a + 3 * (1 - u) ** 2 * u * b + 3 * (1 - u) * u * u * c + u ** 3 * d;
    });
    let total = 0;
    const times = Array.from(
      { length: pace(length) },
      () => (total += period * between(1 - unevenness, 1 + unevenness)),
    );
    return times.map((ms, index) => {
      const u = ease(followsClock ? ms / total : (index + 1) / times.length);
      return { ms, x: x(u) + normal(noise), y: y(u) + normal(noise) };
    });
  });
}

/** A point that its target attracts and a random wind pushes, in the manner of WindMouse. */
export function wind() {
  const [pull, gust, topSpeed] = [between(6, 12), between(2, 5), between(10, 25)];
  return strokes((from, to) => {
    const points = [];
    let [at, velocity, air] = [from, { x: 0, y: 0 }, { x: 0, y: 0 }];
    for (let ms = 0; ; ms += 16) {
      const left = Math.hypot(to.x - at.x, to.y - at.y);
      if (left <= 3) break;
      air = { x: 0.6 * air.x + normal(gust / 4), y: 0.6 * air.y + normal(gust / 4) };
      const x = velocity.x + air.x + (pull * (to.x - at.x)) / left;
      const y = velocity.y + air.y + (pull * (to.y - at.y)) / left;
      const brake = Math.min(1, (Math.min(topSpeed, left) * between(0.5, 1)) / Math.hypot(x, y));
      velocity = { x: x * brake, y: y * brake };
      at = { x: at.x + velocity.x, y: at.y + velocity.y };
      points.push({ ms, ...at });
    }
    return points;
  });
}
