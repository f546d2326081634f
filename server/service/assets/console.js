// The operator's console, and the parts of it that the try-it page shows too.
// Whatever the server sends is put into the page as text nodes, never as markup.
/** @import { Chunk, Overview, Profile, ProfilePage, Session, SessionDetail } from "./api.js" */

const REFRESH_MS = 2000;
const KEY_ITEM = "stillme-admin-key";
/** @type {Record<string, string>} */
const ALERTS = {
  over_budget: "Users are challenged more often than the budget allows.",
  unanswered: "Challenges are not being answered. Check that step-ups are reported.",
  store_down: "The store cannot be reached.",
  overloaded: "The server cannot keep up, and is shedding work.",
};

/** The server's refusal, with its cause as the message. */
export class Refusal extends Error {
  status = 0;
}

/**
 * Gets JSON from the server, or posts it if there is a body.
 * @param {string} key @param {string} path @param {object} [body]
 */
export async function call(key, path, body) {
  const reply = await fetch(path, {
    headers: { "X-Stillme-Key": key, "Content-Type": "application/json" },
    signal: AbortSignal.timeout(10000),
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  if (reply.ok) return reply.json();
  const { error = reply.statusText } = await reply.json().catch(() => ({}));
  throw Object.assign(new Refusal(error), { status: reply.status });
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Shows what went wrong, or without an argument that nothing did. @param {unknown} [error] */
export function showProblem(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent =
    error instanceof Refusal ? error.message : `The server does not answer (${error}).`;
}

/** @param {number | null | undefined} value */
export function decimal(value) {
  return value?.toFixed(2) ?? "–";
}

/** Draws each chunk's score, the window's score and the threshold. @param {Chunk[]} history */
export function chart(history) {
  const [left, right, top, bottom] = [30, 550, 10, 180];
  const x = (/** @type {number} */ index) =>
    left + ((right - left) * (index + 0.5)) / Math.max(history.length, 12);
  const y = (/** @type {number} */ score) => bottom - (bottom - top) * score;
  const line = (/** @type {"score" | "threshold"} */ name) => {
    const steps = history.map(({ [name]: value }, index) => {
      const pen = history[index - 1]?.[name] == null ? "M" : "L";
      return value == null ? "" : `${pen}${x(index)} ${y(value)}h0`;
    });
    return shape("path", { class: name, d: steps.join("") });
  };
  const grid = [0, 0.5, 1].flatMap((score) => [
    shape("path", { class: "grid", d: `M${left} ${y(score)}H${right}` }),
    shape("text", { x: left - 6, y: y(score) + 4, "text-anchor": "end" }, `${score}`),
  ]);
  const dots = history.flatMap(({ chunk_score: score }, index) =>
    score == null ? [] : shape("circle", { class: "chunk", cx: x(index), cy: y(score), r: 3 }),
  );
  const legend = [
    shape("text", { class: "chunk", x: 170, y: 200 }, "● chunk"),
    shape("text", { class: "score", x: 250, y: 200 }, "━ score"),
    shape("text", { class: "threshold", x: 330, y: 200 }, "╍ threshold"),
  ];
  const label = `The scores of the last ${history.length} chunks`;
  const frame = { class: "chart", viewBox: "0 0 560 206", role: "img", "aria-label": label };
  return shape("svg", frame, ...grid, line("threshold"), line("score"), ...dots, ...legend);
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
  node.append(...children);
  return node;
}

/** @param {string} tag @param {object} properties @param {(Node | string)[]} children */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const view = { session: "", profiles: "", nextPage: "", refreshes: 0 };

function openConsole() {
  const typed = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id)).value;
  act("unlock", "submit", () => sessionStorage.setItem(KEY_ITEM, typed("key").trim()));
  act("lock", "click", () => {
    sessionStorage.removeItem(KEY_ITEM);
    location.reload();
  });
  act("find-session", "submit", () => {
    view.session = typed("session-id");
  });
  act("find-user", "submit", () => {
    view.profiles = typed("user") && `?user=${encodeURIComponent(typed("user"))}`;
  });
  act("next-page", "click", () => {
    view.profiles = `?page_token=${encodeURIComponent(view.nextPage)}`;
  });
  let waiting = false;
  setInterval(async () => {
    if (waiting || document.hidden) return;
    waiting = true;
    await refresh();
    waiting = false;
  }, REFRESH_MS);
  refresh();
}

/** @param {string} id @param {string} type @param {() => void} change */
function act(id, type, change) {
  byId(id).addEventListener(type, (event) => {
    event.preventDefault();
    change();
    refresh();
  });
}

async function refresh() {
  const key = sessionStorage.getItem(KEY_ITEM);
  byId("unlock").hidden = Boolean(key);
  byId("lock").hidden = !key;
  if (!key) {
    byId("board").hidden = true;
    return;
  }
  const turn = ++view.refreshes;
  // Each part is shown if it can be: the overview has the alert that explains a store's failure.
  const answers = await Promise.allSettled([
    call(key, "/v1/console/overview"),
    call(key, `/v1/console/profiles${view.profiles}`),
    view.session && call(key, `/v1/console/session?id=${encodeURIComponent(view.session)}`),
  ]);
  if (turn !== view.refreshes) return;
  const [overview, profiles, detail] = answers.map((got) => "value" in got && got.value);
  const error = answers.find((got) => got.status === "rejected")?.reason;
  showProblem(error);
  if (error?.status === 401 || error?.status === 403) {
    sessionStorage.removeItem(KEY_ITEM);
    return refresh();
  }
  byId("board").hidden &&= !overview;
  byId("detail").hidden = !detail;
  if (overview) showOverview(overview);
  if (detail) showSession(detail);
  showProfiles(profiles || { profiles: [] });
}

/** @param {Overview} overview */
function showOverview({ sessions, challenges, alerts, ...figures }) {
  const notices = alerts.map((name) => element("p", { className: "notice" }, ALERTS[name] ?? name));
  replace("alerts", notices);
  byId("session-count").textContent = figures.session_count.toLocaleString();
  byId("challenge-count").textContent = challenges.length.toLocaleString();
  byId("rate").textContent = decimal(figures.challenge_rate);
  byId("budget").textContent = decimal(figures.challenge_budget);
  fill("sessions", "No session is open.", sessions.map(sessionRow));
  const rows = challenges.map((open) => [
    sessionLink(open.session),
    open.user,
    open.challenge_id,
    open.reasons.join(", "),
    time(open.expires_ms),
  ]);
  fill("challenges", "No challenge is open.", rows);
}

/** @param {Session} session */
function sessionRow(session) {
  return [
    sessionLink(session.id),
    session.user,
    element("span", { className: `badge ${session.directive}` }, session.directive),
    session.state,
    decimal(session.score),
    session.reasons.join(", "),
    session.events.toLocaleString(),
    time(session.used_ms),
  ];
}

/** @param {string} id */
function sessionLink(id) {
  const onclick = async () => {
    view.session = id;
    await refresh();
    byId("detail").scrollIntoView({ block: "nearest" });
  };
  return element("button", { className: "link", type: "button", onclick }, id);
}

/** @param {SessionDetail} session */
function showSession({ history, ...session }) {
  byId("detail-id").textContent = session.id;
  const facts = [session.directive, session.state, ...session.reasons];
  if (session.state === "enrolling") facts.push(`${session.collected_chunks} chunks gathered`);
  replace("detail-summary", [element("bdi", {}, session.user), ` · ${facts.join(" · ")}`]);
  replace("chart", [chart(history)]);
  const rows = history.map((chunk) => [
    time(chunk.time_ms),
    chunk.source,
    decimal(chunk.chunk_score),
    decimal(chunk.score),
    chunk.reasons.join(", "),
  ]);
  fill("history", "No chunk is complete yet.", rows.reverse());
}

/** @param {ProfilePage} page */
function showProfiles({ profiles, next_page_token }) {
  view.nextPage = next_page_token ?? "";
  byId("next-page").hidden = !view.nextPage;
  fill("profiles", "No profile to show.", profiles.flatMap(profileRows));
}

/** @param {Profile} profile */
function profileRows({ user, group, version, sources }) {
  const owner = [user, group || "–", `${version}`];
  if (!sources.length) return [owner];
  return sources.map((source) => {
    const { chunks, chunks_needed: needed } = source;
    const bar = element("progress", {
      max: needed || 1,
      value: source.ready ? needed || 1 : chunks,
    });
    const words = source.ready ? `ready, ${chunks} chunks` : `${chunks} of ${needed} chunks`;
    return [
      ...owner,
      source.source,
      element("span", {}, bar, ` ${words}`, source.problem ? `: ${source.problem}` : ""),
      source.model || "–",
      `${source.devices}`,
      source.ready
        ? decimal(source.threshold) + (source.holds_budget ? "" : " (budget not assured)")
        : "–",
    ];
  });
}

/** @param {string} id @param {string} whenEmpty @param {(Node | string)[][]} rows */
function fill(id, whenEmpty, rows) {
  const cells = rows.map((row) => row.map((cell) => element("td", {}, cell)));
  if (!rows.length) cells.push([element("td", { className: "quiet", colSpan: 8 }, whenEmpty)]);
  replace(
    id,
    cells.map((row) => element("tr", {}, ...row)),
  );
}

/** Leaves equal nodes in place, so that focus and selections last. @param {string} id @param {(Node | string)[]} nodes */
function replace(id, nodes) {
  const parent = byId(id);
  const wanted = nodes.map((node) => (typeof node === "string" ? new Text(node) : node));
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (!present.isEqualNode(node)) present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {number} ms */
function time(ms) {
  return new Date(ms).toLocaleTimeString();
}

if (document.body.id === "console") openConsole();
