// The buffers of disposed results serve later ones, and nothing of their past shows.

import { array, check, f32, fails, range, same } from "./reference.js";
import { counting, watchBuffers } from "./spies.js";

const filled = (gpu, value, shape, dtype = "f32") => gpu.upload(array(dtype, shape, () => value));
/** Unlike `tensor.buffer`, this doesn't keep the buffer from being reused. */
const bufferOf = (tensor) => tensor.storage.buffer;

/** Disposes a result of so many words, all of them 7, and gives its buffer. */
async function leaveSevens(gpu, words) {
  const result = await gpu.matmul(await filled(gpu, 7, [words, 1]), f32([1, 1], 1));
  const buffer = bufferOf(result);
  result.dispose();
  return buffer;
}

export const reuse = {
  async "a loop of products on tensors allocates nothing, and seldom waits for WebGPU"(_, { openGpu }) {
    const gpu = await openGpu();
    const [swap, start] = [await gpu.upload(f32([2, 2], 0, 1, 1, 0)), await gpu.upload(f32([1, 2], 1, 2))];
    let x = start;
    const steps = async (count) => {
      for (let step = 0; step < count; step++) {
        const next = await gpu.matmul(x, swap);
        x.dispose();
        x = next;
      }
    };
    await steps(3);
    const counts = counting(gpu.device, "createBuffer", "popErrorScope");
    await steps(200);
    // It must wait now and then, or the page would never get a turn.
    same([counts.createBuffer, counts.popErrorScope > 0, counts.popErrorScope < 20], [0, true, true]);
    check(await x.read(), [2, 1]);
    gpu.dispose();
  },

  async "a new length, offset or alpha doesn't wait for WebGPU either"(_, { openGpu }) {
    const gpu = await openGpu();
    const [ramp, ones] = [await gpu.upload(array("f32", [1024], (index) => index)), await filled(gpu, 1, [128])];
    const sum = (turn) => {
      const [k, offset] = [4 + 4 * (turn % 32), 4 * turn];
      const product = gpu.matmul(ramp.view({ shape: [1, k], offset }), ones.view({ shape: [k, 1] }), { alpha: turn + 1 });
      return [product, (turn + 1) * k * (offset + (k - 1) / 2)];
    };
    // These compile every kernel.
    for (let turn = 0; turn < 32; turn++) (await sum(turn)[0]).dispose();
    const counts = counting(gpu.device, "popErrorScope");
    for (let turn = 32; turn < 160; turn++) (await sum(turn)[0]).dispose();
    same(counts.popErrorScope < 20, true);
    const [last, expected] = sum(160);
    check(await (await last).read(), [expected]);
    gpu.dispose();
  },

  async "rows of no group, an empty sum and a buffer's padding are zeros"(gpu) {
    const [a, b, half] = [await filled(gpu, 1, [8, 1]), await filled(gpu, 2, [1, 1, 1]), await filled(gpu, 1, [3, 1], "f16")];
    const [groups, one] = [await gpu.upload(Int32Array.of(2, 5)), half.view({ shape: [1, 1] })];
    const products = [
      [8, () => gpu.matmul(a, b, { groups }), [0, 0, 2, 2, 2, 0, 0, 0]],
      [8, () => gpu.matmul(a.view({ shape: [8, 0] }), b.view({ shape: [0, 1] })), range(8, () => 0)],
      [8, () => gpu.matmul(a.view({ shape: [5, 1] }), b), [2, 2, 2, 2, 2, 0, 0, 0]],
      [4, () => gpu.matmul(half, one), [1, 1, 1, 0, 0, 0, 0, 0]],
      [4, () => gpu.matmul(a.view({ shape: [0, 1] }), b), [0, 0, 0, 0]],
    ];
    // The second time, WebGPU has accepted each before.
    for (const [words, multiply, expected] of [...products, ...products]) {
      const buffer = await leaveSevens(gpu, words);
      const result = await multiply();
      same(bufferOf(result) === buffer, true);
      check(await result.view({ shape: [expected.length] }).read(), expected);
    }
    await leaveSevens(gpu, 8);
    check(await (await gpu.zeros([8])).read(), range(8, () => 0));
    await leaveSevens(gpu, 8);
    check(await (await gpu.plan(a, b)).out.read(), range(8, () => 0));
  },

  async "calls on a disposed result still get its values, and its views are gone"(gpu) {
    const [two, three] = [await filled(gpu, 2, [1, 1]), await filled(gpu, 3, [1, 1])];
    const first = await gpu.matmul(two, two);
    const [buffer, view, reading, doubled] = [bufferOf(first), first.transposed(), first.read(), gpu.matmul(first, two)];
    first.dispose();
    first.dispose();
    const [second, third] = await Promise.all([gpu.matmul(three, three), gpu.matmul(three, two)]);
    same([bufferOf(second) === buffer, bufferOf(third) === buffer], [true, false]);
    check(await reading, [4]);
    for (const [result, value] of [[await doubled, 8], [second, 9], [third, 6]]) check(await result.read(), [value]);
    await fails(() => view.read(), "invalid-argument", /disposed/);
  },

  async "a buffer that the page has, or has recorded, isn't reused"(gpu) {
    const two = await filled(gpu, 2, [1, 1]);
    const [exposed, recorded] = [await gpu.matmul(two, two), await gpu.matmul(two, two)];
    const buffers = [exposed.buffer, bufferOf(recorded)];
    (await gpu.plan(recorded, two)).record(gpu.device.createCommandEncoder());
    exposed.dispose();
    recorded.dispose();
    same(buffers.includes(bufferOf(await gpu.matmul(two, two))), false);
  },

  async "a product that has run before still fails with its buffer, and spoils no later one"(gpu) {
    const [x, y] = [await filled(gpu, 2, [1, 1]), await filled(gpu, 3, [1, 1])];
    for (let turn = 0; turn < 3; turn++) (await gpu.matmul(x, y)).dispose();
    const [damaged, doomed] = [await gpu.matmul(x, y), await filled(gpu, 2, [1, 1])];
    const plan = await gpu.plan(doomed, y, { out: damaged });
    doomed.buffer.destroy();
    await leaveSevens(gpu, 4);
    await fails(() => gpu.matmul(doomed, y), "driver", /destroyed/);
    plan.submit();
    await leaveSevens(gpu, 4);
    await fails(() => gpu.matmul(damaged, y), "driver", /was to write/);

    const buffer = bufferOf(damaged);
    damaged.dispose();
    const result = await gpu.matmul(x, y);
    same(bufferOf(result) === buffer, true);
    check(await result.view({ shape: [4] }).read(), [6, 0, 0, 0]);
    await gpu.finish();
  },

  async "the buffers that are kept are bounded, and go with the gpu"(_, { openGpu }) {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const gpu = await openGpu(device);
    const one = await filled(gpu, 1, [1, 1]);
    // Only their memory matters.
    device.queue.submit = () => {};
    const alive = watchBuffers(device);
    const result = (rows, cols) => gpu.matmul(...[[rows, 1], [1, cols]].map((shape) => one.view({ shape, strides: [0, 0] })));
    const disposeAll = async (results) => (await Promise.all(results)).forEach((it) => it.dispose());
    await disposeAll(range(300, () => result(1, 1)));
    same(alive.size, 256);
    await disposeAll([...range(5, () => result(2048, 2048)), result(4097, 4096)]);
    same([...alive].map((it) => it.size), range(4, () => 16 << 20));
    const late = await result(1, 1);
    gpu.dispose();
    late.dispose();
    same(alive.size, 0);
    device.destroy();
  },
};
