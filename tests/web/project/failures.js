// A failure of WebGPU reaches the call that caused it and those that need its result, and no other.

import { array, check, f32, fails, random, times } from "./reference.js";

const [two, three] = [f32([1, 1], 2), f32([1, 1], 3)];
const refused = (call) => fails(call, "driver", /destroyed/);
const inherits = (call) => fails(call, "driver", /^the product that was to write this tensor failed: .*destroyed/s);

/** A tensor that WebGPU refuses to use. */
async function destroyed(gpu) {
  const x = await gpu.upload(two);
  x.buffer.destroy();
  return x;
}

/** A plan that WebGPU refuses to run. */
async function doomed(gpu, options) {
  const x = await gpu.upload(two);
  const plan = await gpu.plan(x, x, options);
  x.buffer.destroy();
  return plan;
}

/** Makes the next buffer for which `isDoomed` holds invalid, as one without memory is. */
function spoilBuffer(device, isDoomed) {
  const create = device.createBuffer.bind(device);
  device.createBuffer = (descriptor) => {
    if (!isDoomed(descriptor)) return create(descriptor);
    device.createBuffer = create;
    return create({ ...descriptor, usage: descriptor.usage | 1 });
  };
}

export const failures = {
  async "of products that run together, only the one that failed rejects"(gpu) {
    const [x, resident, out] = [await destroyed(gpu), await gpu.upload(two), await gpu.upload(three)];
    const [before, , , , after, tensor, read] = await Promise.all([
      gpu.matmul(two, three),
      refused(() => gpu.matmul(two, x)),
      refused(() => gpu.matmul(resident, x)),
      refused(() => gpu.matmul(two, x, { out })),
      gpu.matmul(three, three),
      gpu.matmul(resident, three),
      resident.read(),
      refused(() => x.read()),
      gpu.finish(),
    ]);
    [before, after, await tensor.read(), read].forEach((result, index) => check(result, [[6, 9, 6, 2][index]]));
    // Its promise has told of the failure, and it wrote nothing.
    check(await out.read(), [3]);
    await gpu.finish();
  },

  async "calls that need the result of a failed product reject too"(gpu) {
    const [x, h, y] = [await destroyed(gpu), await gpu.zeros([1, 1]), await gpu.zeros([1, 1])];
    const [, , , , , unread] = await Promise.all([
      refused(() => gpu.matmul(two, x, { out: h })),
      inherits(() => h.transposed().read()),
      inherits(() => gpu.matmul(two, three, { c: h })),
      inherits(() => gpu.matmul(h, three, { out: y })),
      inherits(() => y.read()),
      gpu.matmul(two, three, { c: h, beta: 0 }),
    ]);
    check(unread, [6]);
    await inherits(() => y.read());
    await gpu.matmul(two, three, { out: y });
    check(await y.read(), [6]);
  },

  async "a failed plan concerns its result, until that is written again"(gpu) {
    const [plan, other] = [await doomed(gpu), await gpu.upload(three)];
    const next = await gpu.plan(plan.out, three);
    plan.submit();
    plan.submit();
    next.submit();
    check(await other.read(), [3]);
    check(await gpu.matmul(two, three), [6]);
    for (const tensor of [next.out, plan.out, plan.out]) await inherits(() => tensor.read());
    await inherits(() => gpu.matmul(two, plan.out));
    await gpu.finish();

    await gpu.matmul(two, two, { out: plan.out });
    next.submit();
    check(await next.out.read(), [12]);
  },

  async "finish throws the error of a plan whose result nobody read, once"(gpu) {
    const plan = await doomed(gpu);
    plan.submit();
    check(await gpu.matmul(two, three), [6]);
    await refused(() => gpu.finish());
    await gpu.finish();
    await inherits(() => plan.out.read());
  },

  async "a failed plan spares the rest of its buffer, and the page can repair its part"(gpu) {
    const all = await gpu.upload(f32([3], 7, 8, 9));
    const plan = await doomed(gpu, { out: all.view({ shape: [1, 1], offset: 1 }) });
    plan.submit();
    for (const offset of [0, 2]) check(await all.view({ shape: [1], offset }).read(), [7 + offset]);
    await inherits(() => gpu.wrap(all.buffer, { dtype: "f32", shape: [3] }).read());
    gpu.device.queue.writeBuffer(all.buffer, 4, Float32Array.of(5));
    check(await all.read(), [7, 5, 9]);
  },

  async "memory that fails concerns only the call that asked for it"(_, { openGpu }) {
    const gpu = await openGpu();
    const values = array("f32", [32, 1], () => 1);
    const calls = [
      () => gpu.upload(two),
      () => gpu.zeros([1]),
      () => gpu.uploadWeights({ values, format: "q8_0" }),
      () => gpu.plan(two, three),
      () => gpu.matmul(two, three),
    ];
    for (const call of calls) {
      const before = gpu.matmul(two, three);
      spoilBuffer(gpu.device, () => true);
      const [, first, second] = await Promise.all([fails(call, "driver", /usage/i), before, gpu.matmul(two, three)]);
      for (const result of [first, second]) check(result, [6]);
    }

    // The workspace of the first fails, and the second needs a smaller one.
    const [large, small] = [40, 3].map((n) => [random("f32", 2, 20_000), random("f32", 20_000, n)]);
    const split = (pair) => ({ kernel: gpu.kernels(...pair).find((it) => it.split !== "none") });
    spoilBuffer(gpu.device, ({ usage }) => usage === (128 | 4 | 8));
    const [, d] = await Promise.all([fails(() => gpu.matmul(...large, split(large)), "driver", /usage/i), gpu.matmul(...small, split(small))]);
    check(d, times(...small));
    check(await gpu.matmul(...large, split(large)), times(...large));
    gpu.dispose();
  },

  async "memory for parameters that fails concerns one product, however well its kernel is known"(_, { openGpu }) {
    const gpu = await openGpu();
    const [x, out] = [await gpu.upload(two), await gpu.zeros([1, 1])];
    await gpu.matmul(x, x, { out });
    spoilBuffer(gpu.device, ({ usage }) => usage === (64 | 8));
    let alpha = 1;
    const untilFull = async () => {
      while (alpha < 1000) await gpu.matmul(x, x, { out, alpha: ++alpha });
    };
    await fails(untilFull, "driver", /usage/i);
    check(await out.read(), [4 * (alpha - 1)]);
    await gpu.matmul(x, x, { out, alpha });
    check(await out.read(), [4 * alpha]);
    gpu.dispose();
  },

  async "a kernel that doesn't compile gives the compiler's message, and its line"(_, { openGpu }) {
    const gpu = await openGpu();
    const compile = gpu.device.createShaderModule.bind(gpu.device);
    gpu.device.createShaderModule = ({ code }) => compile({ code: code.replace("params.alpha", "no_such_name") });
    const message = /^a kernel didn't compile: .*no_such_name.*\nin line \d+: .*params\.alpha/s;
    await fails(() => gpu.plan(two, three), "driver", message);
    await Promise.all([two, three].map((b) => fails(() => gpu.matmul(two, b), "driver", message)));
    gpu.device.createShaderModule = compile;
    check(await gpu.matmul(two, three), [6]);
    gpu.dispose();
  },
};
