// One plan serves many launches: those of `matmul`, and those of `plan.with`.

import { array, check, draw, elements, f32, fails, product, random, range, same, times } from "./reference.js";
import { counting, emptyKernels } from "./spies.js";

const plansMade = (gpu) => gpu.engine.planner.plansMade;
const uploads = (gpu, ...arrays) => Promise.all(arrays.map((it) => gpu.upload(it)));
const firstRows = (x, rows) => x.view({ shape: [rows, x.shape[1]] });

/** Values whose sums depend on their order. */
const inexact = (...shape) => array("f32", shape, () => 1 / (1 + draw(99)));

/** The products of one of MiniLM's layers, for a text of `length` tokens. Its activations are views of `x`. */
function miniLmLayer(x, { square, up, down, bias }, length) {
  const view = (...shape) => x.view({ shape });
  const heads = x.view({ shape: [12, length, 32], strides: [32, 384, 1] });
  const [narrow, wide] = [384, 1536].map((width) => bias.view({ shape: [width] }));
  return [
    [view(length, 384), square],
    [view(length, 384), square, { bias: narrow }],
    [heads, heads.transposed(), { alpha: 32 ** -0.5 }],
    [view(12, length, length), heads],
    [view(length, 384), square, { bias: narrow, c: view(length, 384) }],
    [view(length, 384), up, { bias: wide, activation: "gelu" }],
    [view(length, 1536), down, { bias: narrow, c: view(length, 384) }],
  ];
}

export const plans = {
  async "MiniLM's layers make at most 20 plans, for lengths 3 to 128 in any order"(_, { openGpu }) {
    const rising = range(126, (index) => index + 3);
    const orders = [["f32", rising], ["f32", rising.toReversed()], ["f16", rising.map((_, index) => 3 + ((index * 55) % 126))]];
    for (const [dtype, lengths] of orders) {
      const gpu = await openGpu();
      emptyKernels(gpu.device);
      const shapes = [[12 * 128 * 128], [384, 384], [1536, 384], [384, 1536], [1536]];
      const [x, square, up, down, bias] = await Promise.all(shapes.map((shape) => gpu.zeros(shape, dtype)));
      const weights = { square: square.transposed(), up: up.transposed(), down: down.transposed(), bias };
      for (const length of lengths) {
        for (const result of await Promise.all(miniLmLayer(x, weights, length).map((it) => gpu.matmul(...it)))) result.dispose();
      }
      if (plansMade(gpu) > 20) throw new Error(`${dtype} made ${plansMade(gpu)} plans`);
      gpu.dispose();
    }
  },

  async "a new length, offset, alpha or beta makes no plan"(gpu) {
    const [a, b, c] = [random("f32", 140, 24), random("f32", 24, 8), random("f32", 140, 8)];
    const [x, w, y, out] = await uploads(gpu, a, b, c, c);
    const [ofA, ofB, ofC] = [a, b, c].map((it) => elements(it));
    let made;
    for (const [m, skipped, row, alpha, beta] of [[5, 0, 0, 1, 1], [128, 24, 3, 2, 0], [1, 7, 9, -1, 3], [77, 1, 1, 0.5, -2]]) {
      const rows = (it) => it.view({ shape: [m, 8], offset: 8 * row });
      const d = await gpu.matmul(x.view({ shape: [m, 24], offset: skipped }), w, { alpha, beta, c: rows(y), out: rows(out) });
      const sums = product([m, 8, 24], (i, k) => ofA(i, k + skipped), ofB);
      check(await d.read(), sums.map((sum, at) => alpha * sum + beta * ofC(row, at)));
      same(plansMade(gpu), (made ??= plansMade(gpu)));
    }
  },

  async "products that share plans are right in every layout"(gpu) {
    const stored = random("f32", 8000);
    const all = await gpu.upload(stored);
    /** A batch of two with gaps, and its elements. */
    const somewhere = (rows, cols) => {
      const [gap, offset] = [draw(2) * draw(5), draw(2) * draw(9)];
      const [down, across] = [[cols + gap, 1], [1, rows + gap], [0, 1], [2 * cols, 2]][draw(5) % 4];
      const step = draw(3) * 1000;
      const tensor = all.view({ shape: [2, rows, cols], strides: [step, down, across], offset });
      return [tensor, (index) => (row, col) => stored.data[offset + index * step + row * down + col * across]];
    };
    for (let turn = 0; turn < 12; turn++) {
      const [m, n, k] = range(3, () => [1, 3, 8, 20, 131][draw(turn % 2 ? 5 : 4)]).map((size, axis) => (axis === turn % 3 ? size : size % 100));
      const [[a, ofA], [b, ofB]] = [somewhere(m, k), somewhere(k, n)];
      check(await (await gpu.matmul(a, b)).read(), range(2, (index) => product([m, n, k], ofA(index), ofB(index))).flat());
    }
  },

  async "a product has the same bits whatever came before it"(gpu, { openGpu }) {
    const [a, b] = [inexact(3, 700), inexact(700, 5)];
    const fresh = await openGpu();
    await fresh.matmul(random("f32", 200, 900), random("f32", 900, 9));
    same([...(await fresh.matmul(a, b)).data], [...(await gpu.matmul(a, b)).data]);
    fresh.dispose();
  },

  async "matmul compiles only the kernels that it launches"(_, { openGpu }) {
    const gpu = await openGpu();
    const counts = counting(gpu.device, "createComputePipeline", "createComputePipelineAsync");
    await gpu.matmul(random("f32", 8, 8), random("f32", 8, 8));
    same(Object.values(counts), [1, 0]);
    gpu.dispose();
  },

  async "a plan takes other sizes, tensors and factors, and compiles nothing for them"(_, { openGpu }) {
    const gpu = await openGpu();
    const [a, b, other, c] = [random("f32", 40, 16), random("f32", 16, 12), random("f32", 16, 12), random("f32", 40, 12)];
    const [x, w, y] = await uploads(gpu, a, other, c);
    const plan = await gpu.plan(x, b, { c: y, beta: 0, alpha: 2 });
    const [made, counts] = [plansMade(gpu), counting(gpu.device, "createShaderModule")];
    const gives = async (args, shape, expected) => {
      const launch = plan.with(args);
      launch.submit();
      same(launch.out.shape, shape);
      check(await launch.out.read(), expected);
    };
    const [ofA, ofOther] = [elements(a), elements(other)];
    await gives({}, [40, 12], times(a, b).map((it) => 2 * it));
    same(plan.with({}).kernel, plan.kernel);
    await gives({ b: w, alpha: 1, beta: -1 }, [40, 12], times(a, other).map((it, at) => it - c.data[at]));
    for (const m of [1, 7, 0]) await gives({ a: firstRows(x, m), c: firstRows(y, m), alpha: 1 }, [m, 12], times(a, b).slice(0, 12 * m));
    const part = (it, shape, offset) => it.view({ shape, strides: it.strides, offset });
    const smaller = { a: part(x, [5, 9], 3), b: part(w, [9, 7], 1), c: part(y, [5, 7], 0), alpha: 1 };
    const expected = product([5, 7, 9], (i, k) => ofA(i, k + 3), (k, j) => ofOther(k, j + 1));
    await gives(smaller, [5, 7], expected);
    same(plan.with(smaller).out.strides, [12, 1]);
    await gives({ ...smaller, out: await gpu.zeros([5, 7]) }, [5, 7], expected);
    await gives({ ...smaller, out: x.view({ shape: [5, 7], offset: 200 }) }, [5, 7], expected);
    same([plansMade(gpu), counts.createShaderModule], [made, 0]);
    gpu.dispose();
  },

  async "a launch says which kernel it takes, and minRows leaves some out"(_, { openGpu }) {
    const compiled = async (options) => {
      const gpu = await openGpu();
      emptyKernels(gpu.device);
      const counts = counting(gpu.device, "createComputePipelineAsync");
      const x = await gpu.zeros([1024, 1024]);
      const plan = await gpu.plan(x, x.transposed(), options);
      const kernels = [1, 1024].map((m) => plan.with({ a: firstRows(x, m) }).kernel);
      same(kernels[1], plan.kernel);
      await fails(() => gpu.plan(x, x, { minRows: 1025 }), "invalid-argument", /at least 1025 rows/);
      for (const minRows of [-1, 1.5, NaN, "1", 2 ** 40]) await fails(() => gpu.plan(x, x, { minRows }), "invalid-argument", /^minRows must be/);
      await fails(() => gpu.matmul(x, x, { minRows: 1 }), "invalid-argument", /unknown field minRows/);
      gpu.dispose();
      return [counts.createComputePipelineAsync, kernels.map((it) => it.schedule === "vector")];
    };
    const [[all, isVector], [narrowed]] = [await compiled(), await compiled({ minRows: 1024 })];
    same([isVector, narrowed < all], [[true, false], true]);
  },

  async "under invariant, a row has the same bits at any m, in a batch and from a plan"(gpu) {
    const values = inexact(1024, 24);
    const [x, dense] = await uploads(gpu, inexact(150, 1024), values);
    for (const w of [dense, await gpu.uploadWeights({ values, format: "q8_0" })]) {
      const lastRow = async (result) => Array.from((await result.read()).data.subarray(-24));
      const lastRows = (...shape) => x.view({ shape: [...shape, 1024], offset: (150 - shape.reduce((all, it) => all * it)) * 1024 });
      const plan = await gpu.plan(x, w, { invariant: true });
      plan.submit();
      const expected = await lastRow(plan.out);
      for (const shape of [[1], [5], [40], [150], [3, 2]]) {
        same(await lastRow(await gpu.matmul(lastRows(...shape), w, { invariant: true })), expected);
        if (shape.length > 1) continue;
        const launch = plan.with({ a: lastRows(...shape) });
        launch.submit();
        same(await lastRow(launch.out), expected);
      }
      // Without it, one row is summed in another order.
      same(String(await lastRow(await gpu.matmul(lastRows(1), w))) === String(expected), false);
      plan.dispose();
    }
  },

  async "each launch in an encoder keeps its own arguments, however many follow"(gpu) {
    const [one, all] = [await gpu.upload(f32([1, 1], 1)), await gpu.zeros([100])];
    const plan = await gpu.plan(one, one);
    const encoder = gpu.device.createCommandEncoder();
    for (let offset = 0; offset < 100; offset++) plan.with({ alpha: offset, out: all.view({ shape: [1, 1], offset }) }).record(encoder);
    for (let alpha = 0; alpha < 100; alpha++) plan.with({ alpha: -alpha }).submit();
    gpu.device.queue.submit([encoder.finish()]);
    check(await all.read(), range(100, (index) => index));
    check(await plan.out.read(), [-99]);
    plan.dispose();
  },

  async "one plan serves the weights of many layers"(gpu) {
    const layer = (code) => gpu.uploadWeights({ codes: new Uint8Array(64).fill(128 + code), scales: Float32Array.of(1, 2), format: { bits: 8 }, shape: [32, 2] });
    const [first, second] = await Promise.all([1, 3].map(layer));
    const plan = await gpu.plan(new Float32Array(32).fill(1), first);
    first.dispose();
    plan.with({ b: second }).submit();
    check(await plan.out.read(), [96, 192]);
    await fails(() => plan.submit(), "invalid-argument", /disposed/);
    plan.dispose();
  },

  async "arguments that a plan can't take"(gpu) {
    const [x, tall, half] = await Promise.all([gpu.zeros([2, 2]), gpu.zeros([3, 2]), gpu.zeros([2, 2], "f16")]);
    const plan = await gpu.plan(x, x);
    await fails(() => plan.with({ a: tall }), "shape", /out is \[2, 2\], but the result is \[3, 2\]/);
    await fails(async () => plan.with({ a: tall, out: await gpu.zeros([3, 2]) }), "shape", /serves at most 2×2×2/);
    const refusals = [
      [{ a: half }, /made for f32/],
      [{ c: x }, /made without C/],
      [{ out: x }, /overlaps/],
      [{ a: f32([2, 2], 1, 2, 3, 4) }, /^a must be a tensor/],
      [{ alpha: NaN }, /^alpha must be/],
      [{ activation: "relu" }, /unknown field activation/],
      [undefined, /must be an object/],
    ];
    for (const [args, pattern] of refusals) await fails(() => plan.with(args), "invalid-argument", pattern);
    const launch = plan.with({ out: tall.view({ shape: [2, 2] }) });
    plan.dispose();
    plan.dispose();
    for (const call of [() => launch.submit(), () => plan.with({})]) await fails(call, "invalid-argument", /plan has been disposed/);
  },

  async "a launch that fails concerns its own result"(gpu) {
    const [x, doomed, out] = await uploads(gpu, ...[2, 3, 4].map((it) => f32([1, 1], it)));
    const plan = await gpu.plan(x, x);
    doomed.buffer.destroy();
    plan.with({ a: doomed, out }).submit();
    plan.submit();
    await fails(() => out.read(), "driver", /destroyed/);
    check(await plan.out.read(), [4]);
    await gpu.finish();
  },
};
