// The package under Node, on Dawn. Mesa 26 gives it f16 and subgroup matrices, which Chromium's SwiftShader lacks.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { create } from "webgpu";
import * as anygemm from "../../web/dist/index.js";
import { everywhere } from "./project/all.js";
import { everyKernel } from "./project/cases.js";
import { array, check, draw, elements, fails, product, random, range, times } from "./project/reference.js";
import { inBlocks } from "./shapes.js";

await test("no WebGPU", () => fails(anygemm.openGpu, "no-webgpu", /no WebGPU/));

const webgpu = create(["enable-dawn-features=allow_unsafe_apis"]);
Object.defineProperty(globalThis, "navigator", { value: { gpu: webgpu }, configurable: true });
const gpu = await anygemm.openGpu();
const usesMatrices = (kernel) => kernel.name.includes("-coop-");

// Dawn keeps the process alive for as long as it can be reached.
after(() => {
  gpu.dispose();
  delete globalThis.navigator;
});

test("the device has every feature", (t) => {
  t.diagnostic(gpu.device.adapterInfo.description);
  assert.deepEqual(gpu.features, { f16: true, subgroups: true, subgroupMatrices: true });
});

for (const [name, run] of Object.entries(everywhere)) test(name, () => run(gpu, anygemm));

test("every f16 kernel", async () => {
  const kernels = await everyKernel(gpu, random("f16", 67, 72), random("f16", 72, 136));
  assert.ok(kernels.some(usesMatrices) && !kernels.every(usesMatrices));
  assert.equal(kernels.find(usesMatrices).instruction, "subgroupMatrixMultiplyAccumulate");
});

test("subgroup matrices on transposed and odd operands, with an epilogue", async () => {
  const [a, b, bias] = [random("f16", 37, 45), random("f16", 51, 37), random("f32", 51)];
  const [x, y] = [(await gpu.upload(a)).transposed(), (await gpu.upload(b)).transposed()];
  const [ofA, ofB] = [elements(a), elements(b)];
  const sums = product([45, 51, 37], (i, k) => ofA(k, i), (k, j) => ofB(j, k));
  const kernel = gpu.kernels(x, y).find(usesMatrices).name;
  const d = await gpu.matmul(x, y, { kernel, bias, activation: "relu" });
  check(await d.read(), sums.map((sum, index) => Math.max(sum + bias.data[index % 51], 0)));
});

test("f32 reaches subgroup matrices by permission, even past the range of f16", async () => {
  const [a, b] = [random("f32", 20, 48), random("f32", 48, 24)];
  a.data.forEach((value, index) => (a.data[index] = index < 48 ? value * 2 ** 20 : value));
  assert.ok(!gpu.kernels(a, b).some(usesMatrices));
  const kernel = gpu.kernels(a, b, { compute: "f16" }).find(usesMatrices);
  check(await gpu.matmul(a, b, { compute: "f16", kernel }), times(a, b));
  await assert.rejects(gpu.matmul(a, b, { compute: "f8" }), /exact, tf32, split/);
});

test("subgroup matrices on 8-bit floats and quantised weights", async () => {
  const [a, b] = [random("fp8", 20, 48), random("fp8", 48, 24)];
  check(await gpu.matmul(a, b, { kernel: gpu.kernels(a, b).find(usesMatrices), outType: "f32" }), times(a, b));

  const [x, codes] = [random("f16", 20, 64), Uint8Array.from(range(64 * 24, () => 124 + draw(8)))];
  const weights = await gpu.uploadWeights({ codes, scales: new Float32Array(24).fill(0.5), format: { bits: 8 }, shape: [64, 24] });
  const dense = array("f32", [64, 24], (index) => (codes[(index % 24) * 64 + Math.floor(index / 24)] - 128) / 2);
  check(await gpu.matmul(x, weights, { kernel: gpu.kernels(x, weights).find(usesMatrices) }), times(x, dense));
});

/** A device that claims more of itself than its adapter does, and edits each kernel. */
async function posing(claims, edit = (code) => code) {
  const adapter = await webgpu.requestAdapter();
  const device = await adapter.requestDevice(anygemm.wanted(adapter));
  const { subgroupMinSize, subgroupMaxSize, subgroupMatrixConfigs } = adapter.info;
  Object.defineProperty(device, "adapterInfo", { value: { subgroupMinSize, subgroupMaxSize, subgroupMatrixConfigs, ...claims } });
  const compile = device.createShaderModule.bind(device);
  device.createShaderModule = ({ code }) => compile({ code: edit(code, compile) });
  return device;
}

// Intel's two shapes, and Mesa's own. That is planned for waves of 4, so each of Mesa's takes two parts.
for (const [M, N, K, subgroupMinSize] of [[8, 8, 16, 8], [8, 16, 16, 8], [8, 8, 8, 4]]) {
  test(`subgroup matrices of ${M}×${N}×${K}, for waves of ${subgroupMinSize}`, async () => {
    const subgroupMatrixConfigs = [{ componentType: "f16", resultComponentType: "f32", M, N, K }];
    const asWritten = [];
    const device = await posing({ subgroupMinSize, subgroupMatrixConfigs }, (code, compile) => {
      asWritten.push(compile({ code }).getCompilationInfo());
      return inBlocks(code);
    });
    const odd = await anygemm.openGpu(device);
    assert.ok(odd.features.subgroupMatrices);
    // Opening has checked a kernel whose waves sum four matrices each. Mesa takes minutes to compile larger ones.
    const isWanted = (it) => usesMatrices(it) && it.tile[0] === M && it.tile[1] === 4 * N;
    assert.equal((await everyKernel(odd, random("f16", 67, 72), random("f16", 72, 136), isWanted)).length, 1);
    assert.deepEqual((await Promise.all(asWritten)).flatMap((it) => it.messages.map(({ message }) => message)), []);
    device.destroy();
  });
}

test("subgroup matrices are chosen only where the vendor has hardware for them", async () => {
  const a = random("f16", 512, 512);
  for (const [architecture, expected] of [["rdna-2", false], ["rdna-3", true]]) {
    const device = await posing({ vendor: "amd", architecture });
    assert.equal(usesMatrices((await anygemm.openGpu(device)).kernels(a, a)[0]), expected, architecture);
    device.destroy();
  }
});

test("subgroup matrices that give a wrong result aren't used", async (t) => {
  const device = await posing({}, (code) => code.replaceAll("Store<row_major>", "Store<col_major>"));
  const warn = t.mock.method(console, "warn", () => {});
  const wary = await anygemm.openGpu(device);
  assert.equal(wary.features.subgroupMatrices, false);
  assert.match(warn.mock.calls[0].arguments[0], /came out wrong/);
  const a = random("f16", 64, 64);
  assert.ok(!wary.kernels(a, a).some(usesMatrices));
  device.destroy();
});
