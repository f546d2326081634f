// The real server, run as its operator would.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { ENVIRONMENT, launch, requiredPath, temporaryFolder } from "./system.js";

/** @import { SessionDetail } from "../../../server/service/assets/api.js" */

/** @typedef {Awaited<ReturnType<typeof startStillme>>} Stillme */

/** @param {string} config @param {Record<string, string>} [files] Put beside the config. */
export async function startStillme(config, files = {}) {
  const binary = requiredPath("STILLME_BIN");
  const folder = temporaryFolder();
  for (const [name, text] of Object.entries({ ...files, "stillme.toml": config })) {
    writeFileSync(join(folder, name), text, { mode: 0o600 });
  }
  const run = async () => {
    const child = launch(
      binary,
      ["serve", "--config", "stillme.toml", "--data-dir", "data"],
      folder,
    );
    const [, grpc, url] = await child.ready(() =>
      /listening on (\S+)\nhttp on (\S+)\n/.exec(child.stdout),
    );
    return { child, grpc, url };
  };
  const first = await run();
  const { grpc, url } = first;
  let { child } = first;
  const keyFile = join(folder, "data/admin.key");
  const adminKey = readFileSync(keyFile, "utf8").trim();

  /** @param {string[]} args */
  async function command(...args) {
    const where = ["--server", grpc, "--api-key-file", keyFile];
    return (await promisify(execFile)(binary, [...args, ...where], { env: ENVIRONMENT })).stdout;
  }

  /** Gets JSON as an admin, or posts it. @param {string} path @param {object} [body] */
  async function call(path, body) {
    const reply = await fetch(url + path, {
      headers: { "X-Stillme-Key": adminKey, "Content-Type": "application/json" },
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
    const text = await reply.text();
    assert.equal(reply.status, 200, `${path}: ${text}`);
    return JSON.parse(text);
  }

  /** @param {string} id @returns {Promise<SessionDetail>} */
  const session = (id) => call(`/v1/console/session?id=${encodeURIComponent(id)}`);

  return {
    url,
    adminKey,
    command,
    call,
    session,
    log: () => child.stderr,
    kill: () => child.stop("SIGKILL"),
    async restart() {
      ({ child } = await run());
    },
    /** @param {string} scope @returns {Promise<string>} */
    async createKey(scope) {
      return JSON.parse(
        await command("keys", "create", "--name", scope, "--scope", scope, "--json"),
      ).key;
    },
    /** Reports how a session's open challenge ended. @param {string} id @param {string} outcome */
    async report(id, outcome) {
      const { challenge_id } = await session(id);
      return call("/v1/challenge", { session_id: id, challenge_id, outcome, strong: true });
    },
    /** The lines of each file that `danger_record_events` wrote. */
    recordings() {
      const root = join(folder, "data/recordings");
      const names = existsSync(root)
        ? readdirSync(root, { recursive: true, encoding: "utf8" })
        : [];
      return names
        .filter((name) => name.endsWith(".jsonl"))
        .map((name) => readFileSync(join(root, name), "utf8").split("\n").slice(0, -1))
        .map((lines) => lines.map((line) => JSON.parse(line)));
    },
  };
}
