// What the package must do on any device. Each case gets the open `gpu` and the package.

import { array, check, draw, elements, f32, fails, matrix, product, random, range, same, times } from "./reference.js";

const adapter = () => navigator.gpu.requestAdapter();
const STORAGE = 128;
const COPY_SRC = 4;
const COPY_DST = 8;

/** Runs every kernel that can multiply `a` by `b`, and gives their descriptions. */
export async function everyKernel(gpu, a, b, isWanted = () => true) {
  const byName = new Map(gpu.kernels(a, b, { outType: "f32" }).toReversed().map((it) => [it.name, it]));
  const [kernels, expected] = [[...byName.values()].filter(isWanted), times(a, b)];
  for (const kernel of kernels) {
    const plan = await gpu.plan(a, b, { kernel, outType: "f32" });
    same(plan.kernel, kernel);
    plan.submit();
    check(await plan.out.read(), expected);
    plan.dispose();
  }
  return kernels;
}

export const products = {
  async "typed arrays go in and come out"(gpu) {
    const d = await gpu.matmul(f32([2, 3], 1, 2, 3, 4, 5, 6), f32([3, 2], 1, 4, 2, 5, 3, 6));
    same([d.dtype, d.shape, d.data.constructor.name], ["f32", [2, 2], "Float32Array"]);
    check(d, [14, 32, 32, 77]);
  },

  async "subarrays, strides and offsets"(gpu) {
    const a = new Float32Array([9, 2, 3, 9]).subarray(1, 3);
    check(await gpu.matmul(a, { data: new Float32Array([5, 9, 4]), shape: [2], strides: [-2], offset: 2 }), [23]);
    const bytes = new Int8Array([9, 1, 2, 3, 9]).subarray(1, 4);
    check(await gpu.matmul(bytes, bytes), [14]);
  },

  async "inputs are copied at the call"(gpu) {
    const a = f32([1, 1], 3);
    const square = gpu.matmul(a, a);
    a.data[0] = 5;
    check(await square, [9]);
  },

  async "every precision, with its default output"(gpu) {
    for (const [dtype, output] of Object.entries({ f16: "f16", bf16: "bf16", fp8: "bf16", bf8: "bf16", i8: "i32" })) {
      const [a, b] = [random(dtype, 5, 19), random(dtype, 19, 7)];
      const d = await gpu.matmul(a, b);
      same(d.dtype, output);
      check(d, times(a, b));
    }
  },

  async "f16 is summed in f32, and f32 keeps all its bits"(gpu) {
    const half = (...values) => array("f16", [4], (index) => values[index]);
    check(await gpu.matmul(half(256, 256, 256, 256), half(256, 256, -256, -256)), [0]);
    check(await gpu.matmul(f32([1, 1], 1 + 2 ** -23), f32([1, 1], 1)), [1 + 2 ** -23]);
  },

  async "vectors and batches follow numpy.matmul"(gpu) {
    const [a, b] = [random("f32", 2, 1, 3, 5), random("f32", 4, 5, 2)];
    const d = await gpu.matmul(a, b);
    same(d.shape, [2, 4, 3, 2]);
    check(d, range(8, (index) => times(a, b, [index >> 2, index % 4])).flat());

    const [row, column] = [random("f32", 1, 5), random("f32", 5, 1)];
    const [left, right] = [await gpu.matmul(row.data, b), await gpu.matmul(a, column.data)];
    same([left.shape, right.shape], [[4, 2], [2, 1, 3]]);
    check(left, range(4, (index) => times(row, b, [0, index])).flat());
    check(right, range(2, (index) => times(a, column, [index, 0])).flat());
  },

  async "more workgroups than one dispatch may have"(gpu) {
    const a = array("f32", [65_600, 1, 1], (index) => index);
    check(await gpu.matmul(a, f32([1, 1], 2), { kernel: "vector-f32-fma-1x4x512" }), range(65_600, (index) => 2 * index));
  },

  async "the rules of BLAS"(gpu) {
    same((await gpu.matmul(f32([0, 3]), random("f32", 3, 2))).shape, [0, 2]);
    check(await gpu.matmul(f32([1, 0]), f32([0, 2]), { c: f32([1], 3), beta: 2 }), [6, 6]);
    check(await gpu.matmul(f32([1, 1], 2), f32([1, 1], 3), { c: f32([1], NaN), beta: 0 }), [6]);
  },

  async "epilogues"(gpu) {
    const [a, b, c, bias] = [random("i8", 6, 9), random("i8", 9, 5), random("f32", 6, 5), random("f32", 5)];
    const [scaleA, scaleB, sums] = [random("f32", 6), random("f32", 5), times(a, b)];
    const before = matrix(6, 5, (row, col) => {
      const at = row * 5 + col;
      return 0.5 * scaleA.data[row] * scaleB.data[col] * sums[at] - 2 * c.data[at] + bias.data[col];
    });
    const terms = { alpha: 0.5, beta: -2, c, bias, scaleA, scaleB };
    check(await gpu.matmul(a, b, { ...terms, activation: "relu" }), before.map((it) => Math.max(it, 0)));
    check(await gpu.matmul(a, b, { ...terms, activation: "silu" }), before.map((it) => it / (1 + Math.exp(-it))), 1e-5);
    check(await gpu.matmul(a, b, { ...terms, activation: "tanh" }), before.map(Math.tanh), 1e-5);
    const x = f32([2, 1], 1, -1);
    check(await gpu.matmul(x, f32([1], 1), { activation: "gelu" }), [0.841344746, -0.158655254], 1e-5);
    check(await gpu.matmul(x, f32([1], 1), { activation: "gelu-tanh", bias: f32([2], 0, 2) }), [0.841191991, 0.841191991], 1e-5);
  },

  async "a bias broadcasts as C does, where a vector leaves out an axis"(gpu) {
    const [batch, vector, bias] = [f32([2, 2, 2], 1, 2, 3, 4, 5, 6, 7, 8), f32([2], 1, 0), f32([2, 1], 100, 200)];
    check(await gpu.matmul(batch, vector, { bias }), [101, 103, 205, 207]);
    check(await gpu.matmul(vector, batch, { bias, scaleA: 2 }), [102, 104, 210, 212]);
  },

  async "block scales"(gpu) {
    const [a, b, scaleA, scaleB] = [random("fp8", 3, 200), random("fp8", 200, 130), random("f32", 3, 2), random("f32", 2, 2)];
    const [x, y, ofX, ofY] = [a, b, scaleA, scaleB].map((it) => elements(it));
    const expected = product([3, 130, 200], (i, k) => x(i, k) * ofX(i, k >> 7), (k, j) => y(k, j) * ofY(k >> 7, j >> 7));
    check(await gpu.matmul(a, b, { scaleA, scaleB, blockScaled: true, outType: "f32" }), expected);
  },

  async "groups"(gpu) {
    const [a, b] = [random("f32", 7, 6), random("f32", 3, 6, 4)];
    const [first, last] = [times(a, b, [0, 0]), times(a, b, [0, 2])];
    check(await gpu.matmul(a, b, { groups: new Int32Array([0, 2, 2, 7]) }), [...first.slice(0, 8), ...last.slice(8)]);
  },

  async "weights that are looked up, sorted, or have zeros that are floats"(gpu) {
    const [a, codes, shape] = [random("f32", 2, 64), range(64, () => draw(16)), [64, 1]];
    const nibbles = Uint8Array.from(range(32, (index) => codes[2 * index] | (codes[2 * index + 1] << 4)));
    const holds = async (source, weight) =>
      check(await gpu.matmul(a, await gpu.uploadWeights({ shape, ...source })), product([2, 1, 64], elements(a), weight));
    const e2m1 = (code) => [0, 0.5, 1, 1.5, 2, 3, 4, 6][code % 8] * (code < 8 ? 1 : -1);
    const [two, four] = [Float32Array.of(2, 0.5), Float32Array.of(1, 2, 3, 4)];

    await holds({ codes: nibbles, scales: two, format: "mxfp4" }, (k) => two[k >> 5] * e2m1(codes[k]));
    await holds({ codes: nibbles, scales: four, format: "nvfp4", outerScale: 0.25 }, (k) => (four[k >> 4] * e2m1(codes[k])) / 4);
    await holds({ codes: new Uint8Array(32).fill(0xf0), scales: two, format: "nf4-g32" }, (k) => two[k >> 5] * (k % 2 ? 1 : -1));
    await holds({ codes: new Uint8Array(64).fill(0x3c), scales: Float32Array.of(2), format: "fp8" }, () => 3);
    const format = { bits: 4, group: 32, zeros: true };
    await holds({ codes: nibbles, scales: two, zeros: Float32Array.of(7.5, -1), format }, (k) => two[k >> 5] * (codes[k] - [7.5, -1][k >> 5]));
    const groupIndices = Int32Array.from(range(64, (k) => k % 2));
    await holds({ codes: nibbles, scales: two, zeros: Uint8Array.of(3, 9), format, groupIndices }, (k) => two[k % 2] * (codes[k] - [3, 9][k % 2]));
    await holds({ codes: new Uint8Array(16).fill(0xe4), scales: Float32Array.of(1), format: { bits: 2 } }, (k) => (k % 4) - 2);

    // The first entry of IQ2_XXS's codebook is all eights, and a scale of zero stands for an eighth.
    const blocks = Uint8Array.from(range(66, (index) => (index === 1 ? 0x3c : 0)));
    const weights = await gpu.uploadWeights({ blocks, format: "iq2_xxs", shape: [256, 1] });
    check(await gpu.matmul(new Float32Array(256).fill(1), weights), [256]);
    await fails(() => gpu.uploadWeights({ values: a, format: "nf4" }), "invalid-argument", /imported/);
    const bias = random("f32", 2, 1, 1, 2);
    await fails(() => gpu.matmul(new Float32Array(2), random("f32", 2, 2), { bias }), "shape", /bias/);
  },

  async "weights from codes, from GGUF's blocks and from floats"(gpu) {
    const [a, codes] = [random("f32", 2, 64), range(3 * 64, () => draw(16))];
    const scales = Float32Array.from(range(6, (index) => index + 1));
    const packed = Uint8Array.from(range(3 * 32, (index) => codes[2 * index] + 16 * codes[2 * index + 1]));
    const weights = await gpu.uploadWeights({ codes: packed, scales, format: { bits: 4, group: 32 }, shape: [64, 3] });
    const weight = (k, col) => scales[2 * col + (k >> 5)] * (codes[col * 64 + k] - 8);
    check(await gpu.matmul(a, weights), product([2, 3, 64], elements(a), weight));
    weights.dispose();

    // A block of Q8_0 is a scale, here 0.5 in f16, and 32 signed bytes.
    const values = random("i8", 3, 64);
    const blocks = Uint8Array.from(range(6, (index) => [0, 0x38, ...values.data.slice(32 * index, 32 * index + 32)]).flat());
    const imported = await gpu.uploadWeights({ blocks, format: "q8_0", shape: [64, 3] });
    check(await gpu.matmul(a, imported), product([2, 3, 64], elements(a), (k, col) => values.data[col * 64 + k] / 2));

    // Each weight is within half a step, 3 / 254, and each element of A is at most 3.
    const b = random("f32", 64, 3);
    check(await gpu.matmul(a, await gpu.uploadWeights({ values: b, format: { bits: 8 } })), times(a, b), 0.3);
  },

  async "sparse weights"(gpu) {
    const [a, b] = [random("f16", 3, 32), array("f16", [32, 5], (index) => (Math.floor(index / 5) % 2) * (draw(7) - 3) + 0)];
    check(await gpu.matmul(a, await gpu.uploadWeights({ values: b, format: "sparse" })), times(a, b));
    await fails(() => gpu.uploadWeights({ values: array("f16", [4, 1], () => 1), format: "sparse" }), "invalid-argument", /four|2:4/);
  },

  async "every f32 kernel"(gpu) {
    const kernels = await everyKernel(gpu, random("f32", 67, 36), random("f32", 36, 132));
    same([...new Set(kernels.map((it) => it.schedule))].toSorted(), ["basic", "double-buffer", "prefetch", "vector"]);
  },

  async "a split sum, whose workspace products share"(gpu) {
    const pairs = range(3, () => [random("f32", 2, 20_000), random("f32", 20_000, 3)]);
    const kernel = gpu.kernels(...pairs[0]).find((it) => it.split !== "none");
    const results = await Promise.all(pairs.map(([a, b]) => gpu.matmul(a, b, { kernel })));
    results.forEach((d, index) => check(d, times(...pairs[index])));
  },
};

export const resources = {
  async "tensors stay on the GPU until they are disposed"(gpu) {
    const x = await gpu.upload(f32([2, 3], 1, 2, 3, 4, 5, 6));
    const gram = await gpu.matmul(x, x.transposed());
    check(await (await gpu.matmul(gram, f32([2], 1, -1))).read(), [-18, -45]);
    check(await x.transposed().read(), [1, 4, 2, 5, 3, 6]);
    check(await x.view({ shape: [3], strides: [-2], offset: 5 }).read(), [6, 4, 2]);
    check(await x.view({ shape: [4], offset: 2 }).view({ shape: [2] }).read(), [3, 4]);
    const view = x.transposed();
    await fails(() => view.view({ shape: [6] }), "shape", /needs strides/);
    x.dispose();
    await fails(() => view.read(), "invalid-argument", /disposed/);
    await fails(() => gpu.matmul(x, gram), "invalid-argument", /disposed/);
  },

  async "calls take effect in their order, awaited or not"(gpu) {
    const [x, h, y] = await Promise.all([gpu.upload(f32([1, 1], 2)), gpu.zeros([1, 1]), gpu.zeros([1, 1])]);
    const doubling = await gpu.plan(y, x, { out: h });
    // Only the first must upload and plan.
    await gpu.matmul(h, x, { out: y });
    const products = [gpu.matmul(f32([1, 1], 3), x, { out: h, alpha: 5 }), gpu.matmul(h, x, { out: y })];
    const before = h.read();
    doubling.submit();
    x.dispose();
    check(await h.read(), [120]);
    check(await before, [30]);
    await Promise.all(products);
  },

  async "A, B and a narrow result in one buffer"(gpu) {
    const all = await gpu.upload(array("f16", [9], (index) => index + 1));
    const out = all.view({ shape: [3, 1], offset: 5 });
    await gpu.matmul(all.view({ shape: [3, 1] }), all.view({ shape: [1, 1], offset: 3 }), { out });
    check(await all.read(), [1, 2, 3, 4, 5, 4, 8, 12, 9]);
    check(await out.read(), [4, 8, 12]);
    await fails(() => gpu.matmul(out, all.view({ shape: [1, 1] }), { out }), "invalid-argument", /overlap/);
  },

  async "a plan runs again and again"(gpu) {
    const out = await gpu.zeros([1, 1]);
    const plan = await gpu.plan(f32([1, 1], 2), f32([1, 1], 3), { c: out, out });
    for (let turn = 0; turn < 10; turn++) plan.submit();
    plan.dispose();
    check(await out.read(), [60]);
    await fails(() => plan.submit(), "invalid-argument", /disposed/);
  },

  async "the page's own device, buffers and encoder, with no optional feature"(_, { openGpu }) {
    const device = await (await adapter()).requestDevice();
    const gpu = await openGpu(device);
    same(gpu.features, { f16: false, subgroups: false, subgroupMatrices: false });
    const [input, output] = range(2, () => device.createBuffer({ size: 16, usage: STORAGE | COPY_SRC | COPY_DST }));
    const a = gpu.wrap(input, { dtype: "f32", shape: [1, 2], offset: 1 });
    const out = gpu.wrap(output, { dtype: "f32", shape: [1, 1], offset: 3 });
    const [once, twice] = await Promise.all([1, 2].map((alpha) => gpu.plan(a, a.transposed(), { alpha, c: out, out })));
    device.queue.writeBuffer(input, 0, new Float32Array([9, 3, 4, 9]));
    const encoder = device.createCommandEncoder();
    once.record(encoder);
    const pass = encoder.beginComputePass();
    twice.record(pass);
    pass.end();
    check(await out.read(), [0]);
    device.queue.submit([encoder.finish()]);
    check(await out.read(), [75]);

    const [x, y] = [random("f16", 9, 11), random("f16", 11, 3)];
    check(await gpu.matmul(x, y), times(x, y));
    out.dispose();
    gpu.dispose();
    check(await (await openGpu(device)).wrap(output, { dtype: "f32", shape: [4] }).read(), [0, 0, 0, 75]);
    device.destroy();
  },
};

export const errors = {
  async "bad shapes"(gpu) {
    const a = random("f32", 2, 3);
    await fails(() => gpu.matmul(a, a), "shape", /2×3/);
    await fails(() => gpu.matmul({ ...a, shape: [2, 4] }, a), "shape", /needs 8 elements, but the data has 6/);
    await fails(() => gpu.matmul(random("f32", 2, 1, 1), random("f32", 3, 1, 1)), "shape", /broadcast/);
    for (const shape of [[], [1, 1, 1, 1, 6], [-6], [1.5, 4], [NaN], [2 ** 31], undefined, "6"]) {
      await fails(() => gpu.upload({ ...a, shape }), "shape", /shape/);
    }
    await fails(() => gpu.upload({ ...a, strides: [-3, 1] }), "shape", /./);
    const tensor = await gpu.upload(a);
    await fails(() => tensor.view({ shape: [100] }), "shape", /reaches byte 400/);
    await fails(() => gpu.matmul(a, tensor.transposed(), { out: tensor }), "shape", /out is \[2, 3\]/);
  },

  async "bad arguments"(gpu, { openGpu, wanted }) {
    const a = f32([1, 1], 1);
    await fails(() => gpu.matmul([[1]], a), "invalid-argument", /but got Array/);
    await fails(() => gpu.matmul(a), "invalid-argument", /but got Undefined/);
    await fails(() => gpu.matmul(new Float64Array(1), a), "unsupported", /f64/);
    await fails(() => gpu.matmul(a, a, { outType: "f64" }), "unsupported", /f64/);
    await fails(() => gpu.zeros([1], "f64"), "unsupported", /f64/);
    await fails(() => gpu.matmul(new Uint16Array(1), a), "invalid-argument", /f16 or bf16/);
    await fails(() => gpu.matmul(a, a, { activation: "swish" }), "invalid-argument", /gelu-tanh/);
    await fails(() => gpu.matmul(a, a, { transpose: true }), "invalid-argument", /transpose/);
    await fails(() => gpu.matmul(a, a, { alpha: NaN }), "invalid-argument", /alpha/);
    await fails(() => gpu.matmul(a, a, { beta: 1 }), "invalid-argument", /no C/);
    await fails(() => gpu.matmul(a, a, { bias: [1] }), "invalid-argument", /^bias: /);
    await fails(() => gpu.upload({ ...a, stride: [1, 1] }), "invalid-argument", /not stride/);
    await fails(() => gpu.upload({ ...a, offset: NaN }), "shape", /offset/);
    await fails(() => gpu.uploadWeights(a), "invalid-argument", /need a format/);
    await fails(() => wanted(null), "no-adapter", /no adapter/);
    await fails(() => gpu.matmul(a, a, { kernel: "*/ fast" }), "invalid-argument", /no kernel named/);
    await fails(() => gpu.matmul(a, a, { schedule: "pingpong" }), "unsupported", /no pingpong schedule/);
    await fails(() => gpu.uploadWeights({ values: a, format: "q7_k" }), "invalid-argument", /q4_k/);
    await fails(() => gpu.wrap({}, { dtype: "f32", shape: [1] }), "invalid-argument", /STORAGE/);
    await fails(() => openGpu({}), "invalid-argument", /GPUDevice/);
    const other = await openGpu();
    await fails(async () => gpu.matmul(a, await other.upload(a)), "invalid-argument", /another device/);
    other.dispose();
  },

  async "no memory"(gpu) {
    await fails(() => gpu.zeros([2 ** 19, 2 ** 19]), "out-of-memory", /1099511627776 bytes/);
    const tall = { data: new Float32Array(1), shape: [2 ** 22, 1], strides: [0, 0] };
    await fails(() => gpu.matmul(tall, { ...tall, shape: [1, 2 ** 22] }), "out-of-memory", /bytes/);
    await fails(async () => (await gpu.upload({ ...tall, shape: [2 ** 20, 2 ** 20] })).read(), "out-of-memory", /no room/);
    // A real GPU does more in each dispatch.
    const k = gpu.device.adapterInfo.isFallbackAdapter ? 2 ** 23 : 2 ** 30;
    const [a, b] = [[4096, k], [k, 4096]].map((shape) => ({ ...tall, shape }));
    await fails(() => gpu.plan(a, b), "out-of-memory", /dispatches/);
    await fails(() => gpu.uploadWeights({ values: { ...tall, shape: [2 ** 22, 2 ** 22] }, format: "q4_0" }), "out-of-memory", /./);
    check(await gpu.matmul(f32([1, 1], 2), f32([1, 1], 3)), [6]);
  },

  async "a lost device"(_, { openGpu }) {
    const gpu = await openGpu();
    const a = await gpu.upload(f32([1, 1], 2));
    const plan = await gpu.plan(a, a);
    const reading = a.read();
    const waiting = fails(() => gpu.matmul(a, f32([1, 1], 3), { activation: "silu" }), "device-lost", /lost/);
    plan.submit();
    gpu.device.destroy();
    await fails(() => reading, "device-lost", /lost/);
    await waiting;
    await fails(() => gpu.matmul(a, a), "device-lost", /lost/);
    await fails(() => gpu.finish(), "device-lost", /lost/);
  },

  async "a buffer that is destroyed under a plan"(gpu) {
    const a = await gpu.upload(f32([1, 1], 2));
    const plan = await gpu.plan(a, a);
    a.buffer.destroy();
    plan.submit();
    await fails(() => plan.out.read(), "driver", /destroyed/);
    await gpu.finish();
  },
};

export const browserOnly = {
  async "Float16Array goes in and comes out"(gpu) {
    const d = await gpu.matmul({ data: Float16Array.of(9, 0.5, 1.5).subarray(1), shape: [1, 2] }, Float16Array.of(4, 0.5));
    same([d.dtype, d.data.constructor.name, [...d.data]], ["f16", "Float16Array", [2.75]]);
  },
};
