// examples/wasm, once it is built, in Chromium.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch, removeWebGpu, serve, visit } from "./browser.js";

const url = await serve(join(import.meta.dirname, "../../examples/wasm"));
const browser = await launch();
after(() => browser.close());

// The powers of a triangle of ones hold binomial coefficients.
const choose = (n, k) => (k === 0 ? 1 : (choose(n - 1, k - 1) * n) / k);
const result = `the corners are ${choose(200, 1)} and ${choose(201, 2)}, and the sum is ${choose(203, 4)}.`;

test("the crate multiplies through WebGPU", async (t) => {
  const page = await visit(t, browser, url);
  assert.equal(await page.textContent("output:not(:empty)"), `On wgpu: ${result}`);
});

test("and on the CPU without it", async (t) => {
  const page = await visit(t, browser, url, { before: removeWebGpu });
  assert.equal(await page.textContent("output:not(:empty)"), `On cpu: ${result}`);
});
