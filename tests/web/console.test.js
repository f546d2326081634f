// The console in Chromium. With SCREENSHOT set to a file, it also takes the picture for the docs.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { accounts, enrol, recording } from "./support/balabit.js";
import { openWatched, startBrowser, unlockConsole } from "./support/browser.js";
import { pointerColumns, postEvents } from "./support/events.js";
import { startSite } from "./support/site.js";
import { cleanUp, requiredPath } from "./support/system.js";

/** @type {import("./support/site.js").Site} */
let site;
/** @type {import("playwright-core").Browser} */
let browser;
before(async () => {
  site = await startSite();
  await enrol(site.stillme, accounts(7, 12, 15, 20));
  browser = await startBrowser();
});
after(cleanUp);

test("shows nothing without an admin key, and keeps the key out of lasting storage", async () => {
  const { page } = await openWatched(browser, `${site.stillme.url}/console`);
  for (const key of ["wrong", await site.stillme.createKey("decide")]) {
    const refused = page.waitForResponse((reply) => reply.url().endsWith("/overview"));
    await unlockConsole(page, key);
    assert.ok([401, 403].includes((await refused).status()));
    await page.getByRole("alert").waitFor();
    await page.getByLabel("Admin key").waitFor();
    assert.equal(await page.isVisible("#board"), false);
  }
  await unlockConsole(page, site.stillme.adminKey);
  await page.getByText("No session is open.").waitFor();
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  await page.getByRole("button", { name: "Forget the key" }).click();
  await page.getByLabel("Admin key").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("shows sessions, a takeover's scores, challenges and profiles, and says when the server is gone", async () => {
  for (const [sub, sid, person, count] of /** @type {const} */ ([
    ["user7", "taken-over", "user7", 2000],
    ["user7", "taken-over", "user21", 1000],
    ["user20", "at-work", "user20", 2400],
    ["user23", "first-day", "user23", 900],
  ])) {
    const pointer = pointerColumns(recording(person).slice(0, count));
    assert.equal((await postEvents(site, { sub, sid }, { pointer })).status, 200);
  }
  const { page, faults } = await openWatched(browser, `${site.stillme.url}/console`);
  await unlockConsole(page, site.stillme.adminKey);
  await page.locator("#sessions").getByRole("button", { name: "taken-over" }).click();
  await page.locator("#chart svg").waitFor();
  if (process.env.SCREENSHOT)
    await page.screenshot({ path: requiredPath("SCREENSHOT"), fullPage: true });

  const { history, challenge_id } = await site.stillme.session("taken-over");
  assert.ok(history.length >= 10);
  assert.equal(await page.locator("#chart circle").count(), history.length);
  assert.match(await page.innerText("#history"), /pointer_mismatch/);
  assert.equal(await page.innerText("#session-count"), "3");
  assert.match(await page.innerText("#rate"), /^\d+\.\d\d$/);
  assert.match(await page.innerText("#sessions tr:first-child"), /taken-over\s+user7\s+challenge/);
  assert.match(await page.innerText("#sessions"), /first-day\s+user23\s+allow\s+enrolling/);
  assert.match(await page.innerText("#challenges"), new RegExp(`user7\\s+${challenge_id}`));
  assert.match(await page.innerText("#profiles"), /user12.*pointer.*ready/s);

  await page.getByLabel("User", { exact: true }).fill("user15");
  await page.keyboard.press("Enter");
  await page.locator("#profiles").getByText("user12").waitFor({ state: "detached" });
  assert.match(await page.innerText("#profiles"), /^user15/);
  await site.stillme.report("taken-over", "passed");
  await page.getByText("No challenge is open.").waitFor();

  await site.stillme.kill();
  await page.getByText("The server does not answer").waitFor();
  assert.deepEqual(faults, []);
});
