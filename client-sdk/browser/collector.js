// stillme's browser collector. Apache-2.0. The API is described in collector.d.ts.
/** @import { Collector, Directive, Options } from "./collector.js" */
/** @import { AppEvent, Batch, Outbox, Stroke } from "./wire.js" */

const BATCH_MS = 2000;
const POLL_MS = 15000;
// Three minutes of activity. After a restart the server would take much more for a fast clock.
const MOST_BATCHES = 90;
// Beacons share 64 KiB.
const MOST_BYTES = 48000;
const SECRET =
  "[data-stillme-ignore],[type=password],[autocomplete*=password i]," +
  "[autocomplete*=one-time-code i],[autocomplete*=cc- i]";
// In the order of KeyClass in events.proto.
const KEY_CLASSES = [
  /^[^ ]$/u,
  /^ $/,
  /^(Backspace|Delete)$/,
  /^(Shift|Control|Alt|Meta|CapsLock)/,
  /^(Arrow|Page|Home|End$|Tab)/,
  /^/,
];

/** @type {Collector | undefined} */
let running;

/** @param {Options} options @returns {Collector} */
export function start(options) {
  if (!options?.tokenUrl || !options.eventsUrl) {
    throw new TypeError("stillme: tokenUrl and eventsUrl are required");
  }
  running?.stop();
  const life = new AbortController();
  const input = record(life.signal);
  deliver(options, input.cut, life.signal);
  running = { track: input.track, stop: () => life.abort() };
  return running;
}

/** Gathers events until they are cut into a batch. @param {AbortSignal} signal */
function record(signal) {
  /** @type {number[][]} */
  const points = [];
  /** @type {Stroke[]} */
  const strokes = [];
  /** @type {AppEvent[]} */
  const app = [];
  /** @type {Map<string, Stroke>} */
  const held = new Map();
  // A password that is being shown is still a password.
  const secrets = new WeakSet();
  let touching = false;

  /** @param {Event} event */
  function allowed(event) {
    const path = event.composedPath().filter((node) => node instanceof Element);
    for (const node of path) if (node.matches("[type=password]")) secrets.add(node);
    return event.isTrusted && !path.some((node) => secrets.has(node) || node.matches(SECRET));
  }

  /** Device pixels, which zoom does not change. @param {MouseEvent} event @param {number} action */
  function point(event, action) {
    const place = [event.clientX, event.clientY].map((css) => Math.round(css * devicePixelRatio));
    points.push([action, clock(event.timeStamp), ...place]);
  }

  /** @type {Collector["track"]} */
  function track({ item = "", action, target = "", value }) {
    const fits = [item, action, target].every((text) => new Blob([text]).size <= 128);
    if (!action || !fits) return console.warn("stillme: no action, or a text over 128 bytes");
    if (signal.aborted) return;
    value = Number.isFinite(value) ? value : undefined;
    app.push({ time_ms: clock(), item: `${item}`, action, target, value });
  }

  listen(signal, ["pointermove", "pointerdown", "pointerup"], (event) => {
    touching = event.pointerType !== "mouse";
    if (touching || !allowed(event)) return;
    // A second button arrives as a move.
    if (event.button >= 0) {
      const down = event.buttons & [1, 4, 2, 8, 16][event.button];
      return point(event, (event.button ? 5 : 3) + (down ? 0 : 1));
    }
    const merged = event.getCoalescedEvents?.();
    const moves = merged?.length ? merged : [event];
    moves.forEach((move, index) => {
      // One a millisecond keeps the fastest mice under the server's rate limit.
      const next = moves[index + 1];
      if (!next || clock(next.timeStamp) !== clock(move.timeStamp)) {
        point(move, event.buttons ? 2 : 1);
      }
    });
  });
  listen(signal, ["wheel"], (event) => {
    if (allowed(event) && event.deltaY) point(event, event.deltaY < 0 ? 7 : 8);
  });
  listen(signal, ["focusin"], allowed);
  listen(signal, ["keydown"], (event) => {
    // Only fields that can be seen: a closed shadow root may hide a password.
    const [field] = event.composedPath();
    const editable = field instanceof Element && field.matches(":read-write");
    if (!editable || !allowed(event) || event.repeat || !event.code) return;
    if (event.isComposing || event.keyCode === 229) return;
    const kind = KEY_CLASSES.findIndex((pattern) => pattern.test(event.key)) + 1;
    const stroke = { kind, press: clock(event.timeStamp), hold: -1, soft: touching };
    strokes.push(stroke);
    held.set(event.code, stroke);
  });
  listen(signal, ["keyup"], (event) => {
    const stroke = held.get(event.code);
    if (stroke && event.isTrusted) stroke.hold = clock(event.timeStamp) - stroke.press;
    held.delete(event.code);
  });
  listen(signal, ["click"], (event) => {
    const path = event.composedPath().filter((node) => node instanceof Element);
    const [action, item, target, value] = ["action", "item", "target", "value"].map(
      (name) =>
        path.map((node) => node.getAttribute(`data-stillme-${name}`)).find(Boolean) ?? undefined,
    );
    if (action && allowed(event)) track({ action, item, target, value: Number(value) });
  });

  /** @param {boolean} [last] Do not wait for held keys. @returns {Batch | undefined} */
  function cut(last) {
    const waiting = strokes.findIndex((key) => key.hold < 0 && clock() - key.press < BATCH_MS);
    const keys = strokes.splice(0, last || waiting < 0 ? strokes.length : waiting);
    const moves = points.splice(0, 2500);
    if (!moves.length && !keys.length && !app.length) return;
    const [actions, times, xs, ys] = [0, 1, 2, 3].map((index) => moves.map((row) => row[index]));
    return {
      pointer: { actions, time_deltas_ms: deltas(times), x_deltas: deltas(xs), y_deltas: deltas(ys) },
      keys: {
        classes: keys.map((key) => key.kind),
        press_deltas_ms: deltas(keys.map((key) => key.press)),
        holds_ms: keys.map((key) => key.hold),
        soft_keyboard: keys.some((key) => key.soft),
      },
      app: app.splice(0, 200),
    };
  }
  return { track, cut };
}

/**
 * Posts batches in order until each is answered.
 * @param {Options} options @param {(last?: boolean) => Batch | undefined} cut
 * @param {AbortSignal} signal
 */
function deliver({ tokenUrl, tokenHeaders, eventsUrl }, cut, signal) {
  const device = Number(stored("localStorage", "device")) || randomId();
  stored("localStorage", "device", `${device}`);
  let outbox = inherit();
  /** @type {Directive} */
  let directive = "allow";
  let busy = false;
  let failures = 0;
  let sentAt = -Infinity;

  /** @param {boolean} [last] */
  function enqueue(last) {
    for (let batch = cut(last); batch; batch = cut(last)) {
      outbox.batches.push({ sequence: ++outbox.sequence, ...batch });
    }
    outbox.batches = outbox.batches.slice(-MOST_BATCHES);
  }

  /** The oldest batches that fit one request. */
  function request() {
    let bytes = 0;
    const batches = outbox.batches.slice(0, 64).filter((batch, index) => {
      bytes += JSON.stringify(batch).length;
      const inTurn = !outbox.inherited || (batch.sequence ?? 0) <= outbox.inherited;
      return inTurn && (!index || bytes < MOST_BYTES);
    });
    const body = { token: outbox.token, collector_id: outbox.id, device_id: device, batches };
    return { body: JSON.stringify(body), last: batches.at(-1)?.sequence ?? 0 };
  }

  async function exchange() {
    const box = outbox;
    /** Forgets the batches up to this one. @param {number} last */
    const settle = (last) => {
      box.batches = box.batches.filter((batch) => (batch.sequence ?? 0) > last);
    };
    // An earlier page's events travel on its token alone: somebody else may have logged in since.
    if (box.inherited && !((box.batches[0]?.sequence ?? Infinity) <= box.inherited)) {
      box.inherited = 0;
      box.token = "";
    }
    if (!box.token) {
      const reply = await post(tokenUrl, { headers: await tokenHeaders?.() });
      box.token = reply.ok && (await reply.json()).token;
      if (!box.token) throw new Error(`no token: ${reply.status}`);
    }
    signal.throwIfAborted();
    const { body, last } = request();
    const reply = await post(eventsUrl, { body, credentials: "omit" });
    if (reply.status === 401 || reply.status === 404) {
      settle(box.inherited);
      box.token = "";
    }
    if (reply.ok || reply.status === 400 || reply.status === 413) settle(last);
    if (!reply.ok) throw new Error(`${reply.status} ${await reply.text()}`);
    const answer = await reply.json();
    box.token = answer.token ?? box.token;
    if (box.inherited || signal.aborted || answer.directive === directive) return;
    directive = answer.directive;
    dispatchEvent(new CustomEvent("stillme", { detail: { directive } }));
  }

  async function tick() {
    enqueue();
    const idle = !outbox.batches.length;
    const pause = failures ? Math.min(500 * 2 ** failures, 30000) : idle ? POLL_MS : 0;
    if (busy || (idle && document.hidden) || performance.now() - sentAt < pause) return;
    busy = true;
    try {
      do await exchange();
      while (outbox.batches.length || outbox.inherited);
      failures = 0;
    } catch (error) {
      if (++failures === 3) console.warn("stillme: cannot deliver events:", error);
    }
    sentAt = performance.now();
    busy = false;
  }

  // A beacon gets no answer, so its batches stay queued. The server counts each once.
  listen(signal, ["visibilitychange", "pagehide"], (event) => {
    const leaving = event.type === "pagehide";
    if (!leaving && !document.hidden) return;
    enqueue(true);
    if (outbox.token && outbox.batches.length) navigator.sendBeacon(eventsUrl, request().body);
    if (leaving) stored("sessionStorage", "outbox", JSON.stringify(outbox));
  });
  listen(signal, ["pageshow"], (event) => {
    if (event.persisted) outbox = inherit();
  });
  listen(signal, ["online"], () => {
    failures = 0;
  });
  const timer = setInterval(tick, BATCH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  tick();
}

/** Takes over from the tab's last page, leaving nothing for a duplicated tab. @returns {Outbox} */
function inherit() {
  const fresh = { id: randomId(), sequence: 0, token: "", batches: [] };
  const outbox = JSON.parse(stored("sessionStorage", "outbox") || "null") ?? fresh;
  stored("sessionStorage", "outbox", "");
  if (!outbox.token) outbox.batches = [];
  else if (outbox.inherited) outbox.batches = outbox.batches.filter((/** @type {Batch} */ batch) => (batch.sequence ?? 0) <= outbox.inherited);
  return { ...outbox, inherited: outbox.sequence, token: outbox.sequence ? outbox.token : "" };
}

/** @param {"localStorage" | "sessionStorage"} area @param {string} name @param {string} [value] */
function stored(area, name, value) {
  const key = `stillme-${name}`;
  try {
    if (value) window[area].setItem(key, value);
    else if (value === "") window[area].removeItem(key);
    return window[area].getItem(key);
  } catch {
    return null; // Storage is blocked or full.
  }
}

/** @param {AbortSignal} signal @param {string[]} types @param {(event: any) => unknown} handler */
function listen(signal, types, handler) {
  for (const type of types) addEventListener(type, handler, { capture: true, passive: true, signal });
}

/** @param {string} url @param {RequestInit} init */
function post(url, init) {
  const signal = AbortSignal.timeout(10000);
  return fetch(url, { method: "POST", referrerPolicy: "origin", signal, ...init });
}

/** Unlike `timeStamp`, this goes on from page to page. */
function clock(stamp = performance.now()) {
  return Math.round(performance.timeOrigin + stamp);
}

/** @param {number[]} values */
function deltas(values) {
  return values.map((value, index) => value - (values[index - 1] ?? 0));
}

function randomId() {
  return Number(crypto.getRandomValues(new BigUint64Array(1))[0] >> 11n);
}

// Loaded by a script tag, the collector runs while <html> has data-stillme-consent="true".
const tag = globalThis.document?.querySelector("script[data-stillme-token-url]");
if (tag) {
  const root = document.documentElement;
  const { stillmeTokenUrl = "", stillmeEventsUrl } = /** @type {HTMLElement} */ (tag).dataset;
  const eventsUrl = stillmeEventsUrl ?? import.meta.url.replace(/collector\.js.*/, "events");
  let consent = false;
  const follow = () => {
    if (consent === (root.dataset.stillmeConsent === "true")) return;
    consent = !consent;
    if (consent) start({ tokenUrl: stillmeTokenUrl, eventsUrl });
    else running?.stop();
  };
  new MutationObserver(follow).observe(root, { attributeFilter: ["data-stillme-consent"] });
  follow();
}
