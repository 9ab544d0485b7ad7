// Calls reach the queue in the order of the program, among the page's own writes and submissions.

import { check, f32 } from "./reference.js";

let alpha = 1000;

/** A product that has never been planned, and that nobody has waited for yet. */
const unawaited = (gpu, options) => gpu.matmul(f32([1, 1], 1), f32([1, 1], 1), { alpha: ++alpha, ...options });
const write = (gpu, tensor, value) => gpu.device.queue.writeBuffer(tensor.buffer, 0, Float32Array.of(value));
const scalars = (gpu, ...values) => Promise.all(values.map((value) => gpu.upload(f32([1, 1], value))));

export const order = {
  async "a plan is submitted at the call, while a product is pending"(gpu) {
    const [x, one, sum] = await scalars(gpu, 0, 1, 0);
    const plan = await gpu.plan(x, one, { c: sum, out: sum });
    const pending = unawaited(gpu);
    for (const value of [1, 10, 100]) {
      write(gpu, x, value);
      plan.submit();
    }
    check(await sum.read(), [111]);
    check(await pending, [alpha]);
  },

  async "a tensor is read at the call, even if a pending product writes it"(gpu) {
    const [x, out] = await scalars(gpu, 1, 0);
    const pending = unawaited(gpu, { out });
    const reads = [x.read(), out.read()];
    for (const tensor of [x, out]) write(gpu, tensor, 7);
    check(await reads[0], [1]);
    check(await reads[1], [alpha]);
    await pending;
    check(await out.read(), [7]);
  },

  async "a product is submitted at the call, even if its kernel is new"(_, { openGpu }) {
    const gpu = await openGpu();
    const [x, sum, copy] = await scalars(gpu, 0, 0, 0);
    const products = [1, 10, 100].map((value) => {
      write(gpu, x, value);
      return [gpu.matmul(x, f32([1, 1], 1), { c: sum, out: sum }), gpu.matmul(f32([1, 1], 2), x)];
    });
    const encoder = gpu.device.createCommandEncoder();
    encoder.copyBufferToBuffer(sum.buffer, 0, copy.buffer, 0, 4);
    gpu.device.queue.submit([encoder.finish()]);
    check(await copy.read(), [111]);
    for (const [index, doubled] of [2, 20, 200].entries()) check((await Promise.all(products[index]))[1], [doubled]);
    gpu.dispose();
  },

  async "a buffer may be destroyed as soon as the calls that use it have been made"(gpu) {
    const [x] = await scalars(gpu, 3);
    const [pending, doubled, read] = [unawaited(gpu), gpu.matmul(f32([1, 1], 2), x), x.read()];
    x.buffer.destroy();
    check(await doubled, [6]);
    check(await read, [3]);
    await pending;
  },

  async "a plan compiles in the background, and products then use its kernel"(_, { openGpu }) {
    const gpu = await openGpu();
    gpu.device.createComputePipeline = () => {
      throw new Error("this would hold up the queue");
    };
    const a = f32([1, 1], 3);
    await gpu.plan(a, a);
    check(await gpu.matmul(a, a, { alpha: 2 }), [18]);
    // The plan that `matmul` shares with larger products has other kernels for this one.
    const ones = { data: new Float32Array(64).fill(1), shape: [8, 8] };
    await gpu.plan(ones, ones, { minRows: 8 });
    check(await gpu.matmul(ones, ones), Array(64).fill(8));
    gpu.dispose();
  },
};
