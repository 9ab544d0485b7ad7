// examples/wasm, once it is built, in Chromium.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch, removeWebGpu, serve, visit } from "./browser.js";
import { sentences } from "./triangle.js";

const url = await serve(join(import.meta.dirname, "../../examples/wasm"));
const browser = await launch();
after(() => browser.close());

async function said(t, options) {
  const page = await visit(t, browser, url, options);
  await page.waitForSelector("#f16:not(:empty)");
  return page.locator("output").allTextContents();
}

test("the crate multiplies through WebGPU", async (t) => {
  assert.deepEqual(await said(t), sentences("wgpu"));
});

test("and on the CPU without it", async (t) => {
  assert.deepEqual(await said(t, { before: removeWebGpu }), sentences("cpu"));
});
