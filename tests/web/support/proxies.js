// Real proxies, run on the files of docs/examples.

import { chmodSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { example, launch, onPath, temporaryFolder } from "./system.js";

const NGINX_MAIN = `daemon off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off;
  ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${use};`).join(" ")}
  include nginx.conf;
}`;

/** @type {Record<string, { file: string, args: (folder: string, port: string | number) => string[] }>} */
const PROXIES = {
  nginx: { file: "nginx.conf", args: (folder) => ["-p", folder, "-c", join(folder, "main.conf")] },
  envoy: {
    file: "envoy.yaml",
    args: () => ["-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart"],
  },
  traefik: {
    file: "traefik.yml",
    args: (_, port) => [
      `--entrypoints.web.address=127.0.0.1:${port}`,
      "--providers.file.filename=routes.yml",
      "--global.checknewversion=false",
    ],
  },
};

/**
 * @param {string} name
 * @param {Record<string, string | number>} words The ports and keys to put into the example.
 * @param {(config: string) => string} [edit]
 */
export async function startProxy(name, words, edit = (config) => config) {
  const { file, args } = PROXIES[name];
  const folder = temporaryFolder();
  // Started by root, nginx's workers are another user.
  chmodSync(folder, 0o755);
  writeFileSync(join(folder, name === "traefik" ? "routes.yml" : file), edit(example(file, words)));
  if (name === "nginx") writeFileSync(join(folder, "main.conf"), NGINX_MAIN);
  const proxy = launch(onPath(name), args(folder, words[8080]), folder);
  const url = `http://127.0.0.1:${words[8080]}`;
  await proxy.ready(() =>
    fetch(`${url}/static/ready`).then(
      ({ ok }) => ok,
      () => false,
    ),
  );
  return url;
}
