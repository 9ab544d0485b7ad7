// The demo, once it is built, in Chromium.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch, removeWebGpu, serve, visit } from "./browser.js";

const url = `${await serve(join(import.meta.dirname, "../../web/demo"))}dist/`;
const browser = await launch();
after(() => browser.close());

const says = (page, section, text) => page.locator(`${section} [role=status]`, { hasText: text }).waitFor();

/** The root of the mean square of the difference between the two canvases. */
function difference() {
  const [x, y] = [...document.querySelectorAll("canvas")].map((it) => it.getContext("2d").getImageData(0, 0, it.width, it.height).data);
  return Math.sqrt(x.reduce((sum, value, index) => sum + (value - y[index]) ** 2, 0) / x.length);
}

/** A PNG of a chequerboard, which has the rank 2. */
function chequerboard() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 60, height: 40 });
  const pen = canvas.getContext("2d");
  for (let at = 0; at < 24; at++) {
    pen.fillStyle = (at + Math.floor(at / 6)) % 2 ? "#f80" : "#04c";
    pen.fillRect(10 * (at % 6), 10 * Math.floor(at / 6), 10, 10);
  }
  return canvas.toDataURL().split(",")[1];
}

function breakKernels() {
  const compile = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function ({ code }) {
    return compile.call(this, { code: code.replaceAll("params.alpha", "(2 * params.alpha)") });
  };
}

test("on a phone, by keyboard: it measures, draws and stops", async (t) => {
  const page = await visit(t, browser, url, { viewport: { width: 360, height: 740 } });
  await says(page, "#picture", "Rank 12");
  for (let stop = 0; stop < 4; stop++) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await says(page, "#speed", "at 256");
  await page.keyboard.press("Enter");
  await says(page, "#speed", "Stopped.");
  const firstColumn = await page.locator("#speed td:nth-child(2)").allTextContents();
  assert.equal(firstColumn.filter((it) => Number(it) > 0).length, 5);
  assert.ok((await page.locator("#speed circle").count()) >= 5);
  assert.ok((await page.locator("progress").evaluate((it) => it.value)) >= 5);
  assert.equal(await page.textContent("#speed button"), "Measure");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});

test("a wrong product isn't timed", async (t) => {
  const page = await visit(t, browser, url, { before: breakKernels });
  await page.click("#speed button");
  await says(page, "#speed", "f32 at 128 came out wrong");
  assert.ok(await page.isHidden("#speed figure"));
});

test("pictures are compressed", async (t) => {
  const page = await visit(t, browser, url);
  const at = async (rank) => {
    await page.getByLabel("Rank").fill(String(rank));
    await says(page, "#picture", `Rank ${rank} `);
    return page.evaluate(difference);
  };
  const [coarse, fine] = [await at(2), await at(100)];
  assert.ok(coarse > 10 && fine < 2, `${coarse}, ${fine}`);

  const choose = (buffer) => page.getByLabel("Your picture").setInputFiles({ name: "a.png", mimeType: "image/png", buffer });
  await choose(Buffer.from("not a picture"));
  await says(page, "#picture", "can't be used");
  await choose(Buffer.from(await page.evaluate(chequerboard), "base64"));
  await says(page, "#picture", "Rank 40 ");
  assert.equal(await page.evaluate(difference), 0);
  assert.ok((await at(1)) > 10);
  assert.equal(await at(2), 0);
});

test("without WebGPU it says what to do, and the explorer works", async (t) => {
  const page = await visit(t, browser, url, { before: removeWebGpu });
  assert.match(await page.textContent("#advice:visible"), /no WebGPU.*Use Chrome/s);
  assert.ok(await page.isDisabled("#speed button"));

  await page.getByLabel("Schedule").selectOption("prefetch");
  assert.match(await page.textContent("#kernel dl"), /prefetch-f32-fma/);
  assert.match(await page.textContent("#kernel pre"), /@compute/);
  assert.equal(await page.locator("#tiles svg").count(), 2);
  assert.deepEqual((await page.locator("#tiles text").allTextContents()).slice(0, 3), ["0", "1", "2"]);

  await page.getByLabel("Schedule").selectOption("");
  await page.getByRole("combobox", { name: "Precision" }).selectOption("f16");
  await page.getByLabel("Device").selectOption("one with subgroup matrices");
  assert.match(await page.textContent("#kernel pre"), /subgroupMatrixMultiplyAccumulate/);

  await page.fill("[name=m]", "0");
  await says(page, "#explorer", "whole number");
  assert.ok(await page.isHidden("#kernel"));
});
