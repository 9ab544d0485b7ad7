// Headless Firefox on a page that takes orders. Playwright drives only its own build of Firefox.

import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import sirv from "sirv";

const HOST = "127.0.0.1";
const PATIENCE_MS = 180_000;
const REPOSITORY = join(import.meta.dirname, "../../..");
const FOLDERS = ["/web/dist/", "/web/wasm/", "/tests/web/firefox/", "/tests/web/project/", "/examples/wasm/"];

/** WebGPU on any adapter, and every request through the proxy at `port`, with no way round it. */
function preferences(port) {
  return {
    "dom.webgpu.enabled": true,
    "dom.webgpu.allow-in-parent": true,
    "gfx.webgpu.ignore-blocklist": true,
    "dom.max_script_run_time": 0,
    "network.proxy.type": 1,
    "network.proxy.http": HOST,
    "network.proxy.http_port": port,
    "network.proxy.ssl": HOST,
    "network.proxy.ssl_port": port,
    "network.proxy.allow_hijacking_localhost": true,
    "network.proxy.testing_localhost_is_secure_when_hijacked": true,
    "network.proxy.allow_bypass": false,
    "network.proxy.failover_direct": false,
    // These look names up without asking the proxy.
    "network.trr.mode": 5,
    "network.dns.disablePrefetch": true,
    "network.dns.native_https_query": false,
    "network.connectivity-service.enabled": false,
    "network.captive-portal-service.enabled": false,
  };
}

/** Serves only what is asked of it as a proxy, and for its own address. So no page loads unless the proxy is in force. */
async function serve(events) {
  const files = sirv(REPOSITORY, { dev: true });
  const server = createServer(async (request, response) => {
    const path = request.url.startsWith(`${origin}/`) ? new URL(request.url).pathname : "";
    if (path === "/answer") events.emit("answer", await json(request), response);
    else if (FOLDERS.some((folder) => path.startsWith(folder))) files(Object.assign(request, { url: path }), response);
    else response.writeHead(403).end();
  });
  await once(server.listen(0, HOST), "listening");
  const origin = `http://${HOST}:${server.address().port}`;
  return [server, origin];
}

/** Gives `call`, which runs one of the tasks of page.js, and `close`. */
export async function launch() {
  const events = new EventEmitter();
  const [server, origin] = await serve(events);
  const profile = mkdtempSync(join(tmpdir(), "anygemm-firefox-"));
  const lines = Object.entries(preferences(server.address().port)).map((it) => `user_pref(${JSON.stringify(it).slice(1, -1)});\n`);
  writeFileSync(join(profile, "user.js"), lines.join(""));

  const { FIREFOX = "firefox", FIREFOX_LIBRARIES, LD_LIBRARY_PATH } = process.env;
  const env = { ...process.env, HOME: profile, LD_LIBRARY_PATH: FIREFOX_LIBRARIES ?? LD_LIBRARY_PATH, MOZ_CRASHREPORTER_DISABLE: "1" };
  const args = ["--headless", "--no-remote", "--profile", profile, `${origin}/tests/web/firefox/page.html`];
  const firefox = spawn(FIREFOX, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  firefox.stderr.on("data", (text) => (log = (log + text).slice(-4000)));
  const exit = once(firefox, "exit").catch((error) => [error.message]);
  const death = exit.then(([code, signal]) => Promise.reject(new Error(`Firefox ended with ${code ?? signal}:\n${log}`)));
  death.catch(() => undefined);

  // The page posts each answer, and the response to that post is its next order.
  const answer = () => Promise.race([once(events, "answer", { signal: AbortSignal.timeout(PATIENCE_MS) }), death]);
  let last = answer();
  return {
    async call(task, ...parameters) {
      const [, response] = await last;
      last = answer();
      response.end(JSON.stringify([task, parameters]));
      const [{ value, error }] = await last;
      if (error) throw new Error(error);
      return value;
    },
    async close() {
      firefox.kill();
      await exit;
      firefox.stderr.destroy();
      server.close().closeAllConnections();
      rmSync(profile, { recursive: true, maxRetries: 10 });
    },
  };
}
