// FROZEN: a program written against the npm package of commit ca9532c, version 0.1.0. It uses every export, option,
// method, field and error code of that release's types, and must compile and run with every later version.
// If it fails, the package has broken its users: mend the package, and leave this file as it is.

import { AnygemmError, openGpu, Tensor, wanted } from "anygemm";
import type { Arrays, CodeFormat, DType, ErrorCode, Features, GgufFormat, Gpu, HostArray, HostInput, Input } from "anygemm";
import type { Kernel, Layout, Numbers, Options, OutputOf, Plan, ResultOf, Schedule, TypeOf, Weights, WeightsSource } from "anygemm";

let checks = 0;

function same(found: unknown, expected: unknown): void {
  const [left, right] = [found, expected].map((it) => JSON.stringify(it));
  if (left !== right) throw new Error(`check ${checks}: expected ${right}, but got ${left}`);
  checks++;
}

function holds({ data }: HostArray, expected: readonly number[], tolerance = 0): void {
  same([...data].map((it, index) => (Math.abs(it - expected[index]!) <= tolerance ? expected[index] : it)), expected);
}

async function throws(call: () => unknown, code: ErrorCode): Promise<void> {
  const error: unknown = await (async () => call())().catch((thrown: unknown) => thrown);
  same(error instanceof AnygemmError && error instanceof Error && [error.name, error.code], ["AnygemmError", code]);
}

/** It compiles only if the two types are the same. */
function sameType<X, Y>(proof: [X, Y] extends [Y, X] ? true : never): boolean {
  return proof;
}

const f32 = (shape: number[], ...values: number[]) => ({ shape, data: new Float32Array(values) });
const a = f32([2, 2], 1, 2, 3, 4);
const SQUARE = [7, 10, 15, 22];

async function arrays(gpu: Gpu): Promise<void> {
  const d: HostArray<"f32"> = await gpu.matmul(a, a);
  const data: Float32Array<ArrayBuffer> = d.data;
  same([d.dtype, d.shape, [...data]], ["f32", [2, 2], SQUARE]);
  const vector: Numbers = Float32Array.of(1, 10);
  holds(await gpu.matmul(d, vector), [107, 235]);
  const backwards: Layout = { shape: [2], strides: [-1], offset: 1 };
  const input: HostInput = { ...backwards, data: vector, dtype: "f32" };
  holds(await gpu.matmul(a, input), [12, 34]);
  const labelled = { ...a, name: "w", size: 4 };
  holds(await gpu.matmul(labelled, f32([2, 2, 1], 1, 0, 0, 1)), [1, 3, 2, 4]);

  const spied: Gpu["matmul"] = (x, y, options) => gpu.matmul(x, y, options);
  const planned: Gpu["plan"] = async (x, y, options) => gpu.plan(x, y, options);
  holds(await spied(a, a), SQUARE);
  same((await planned(a, a)).out.shape, [2, 2]);
  const blockBytes: Record<GgufFormat, number> = { q4_0: 18, q8_0: 34, q4_k: 144, q6_k: 210 };
  const record = { name: "blk.0.w", blocks: new Uint8Array(blockBytes.q4_0), format: "q4_0" as const, shape: [32, 1] };
  same((await gpu.uploadWeights(record)).shape, [32, 1]);

  const half: Arrays["f16"] = (await gpu.matmul(Float16Array.of(1.5, 2), Float16Array.of(2, 4))).data;
  const whole = await gpu.matmul(Int8Array.of(100, -100), Int8Array.of(100, 50));
  same([half instanceof Float16Array, [...half], whole.dtype, [...whole.data]], [true, [11], "i32", [5000]]);
  // The bits of 2 in each type, and of 4 in bf16.
  const twos = [
    { dtype: "f16", data: Uint16Array.of(0x4000), shape: [1] },
    { dtype: "bf16", data: Uint16Array.of(0x4000), shape: [1] },
    { dtype: "fp8", data: Uint8Array.of(0x40), shape: [1] },
    { dtype: "bf8", data: Uint8Array.of(0x40), shape: [1] },
  ] as const;
  for (const two of twos) holds(await gpu.matmul(two, two), [two.dtype === "f16" ? 4 : 0x4080]);
  for (const dtype of ["f32", "f16", "bf16", "fp8", "bf8", "i8", "i32"] satisfies DType[]) {
    using zeros = await gpu.zeros([1], dtype);
    const read = await zeros.read();
    same([read.dtype, [...read.data]], [dtype, [0]]);
  }

  sameType<TypeOf<Int32Array>, "i32">(true);
  sameType<TypeOf<Tensor<"bf8">>, "bf8">(true);
  sameType<OutputOf<HostArray<"fp8">, {}>, "bf16">(true);
  sameType<OutputOf<Int8Array, {}>, "i32" | "f32">(true);
  sameType<ResultOf<Float32Array, { outType: "f16" }>, HostArray<"f16">>(true);
  sameType<ResultOf<Float32Array, { out: Tensor<"i8"> }>, Tensor<"i8">>(true);
  sameType<ResultOf<Float32Array, Options>, Tensor | HostArray>(true);
}

/** Programs pass options on, with their types. */
function layer<A extends Input, const O extends Options>(gpu: Gpu, x: A, w: Input | Weights, given?: O): Promise<ResultOf<A, O>> {
  return gpu.matmul(x, w, given);
}

function doubled<O extends Options>(gpu: Gpu, given: O): Promise<Plan> {
  return gpu.plan(a, a, { ...given, alpha: 2 });
}

async function options(gpu: Gpu): Promise<void> {
  holds(await gpu.matmul(a, a, { alpha: 2, c: a, beta: -10, bias: Float32Array.of(0, -2), activation: "relu" }), [4, 0, 0, 2]);
  for (const [activation, value] of [["gelu", 0.84134], ["gelu-tanh", 0.84119], ["silu", 0.73106]] as const) {
    holds(await gpu.matmul(f32([1], 1), f32([1], 1), { activation }), [value], 2e-5);
  }
  holds(await gpu.matmul(a, a, { scaleA: Float32Array.of(1, 2), scaleB: 10 }), [70, 100, 300, 440]);
  holds(await gpu.matmul(a, a, { scaleA: 10, scaleB: Float32Array.of(1, 2) }), [70, 200, 150, 440]);
  const two = { dtype: "fp8", data: Uint8Array.of(0x40), shape: [1, 1] } as const;
  holds(await gpu.matmul(two, two, { blockScaled: true, scaleA: f32([1, 1], 3), scaleB: f32([1, 1], 5), outType: "f32" }), [60]);
  holds(await gpu.matmul(a, f32([2, 2, 1], 1, 0, 0, 1), { groups: Int32Array.of(0, 1, 2) }), [1, 4]);

  const narrow: HostArray<"f16"> = await layer(gpu, a, a, { outType: "f16" });
  holds(narrow, SQUARE);
  holds(await gpu.matmul<typeof a, { alpha: number }>(a, a, { alpha: 1 }), SQUARE);
  const nothing: Parameters<Gpu["matmul"]>[2] = { alpha: undefined, out: undefined };
  const unknown: Tensor | HostArray = await gpu.matmul(a, a, nothing);
  holds(unknown instanceof Tensor ? await unknown.read() : unknown, SQUARE);
  for (const either of [{ alpha: 1 }, { activation: "relu" }, undefined] as ({ alpha: 1 } | { activation: "relu" } | undefined)[]) {
    holds(await gpu.matmul(a, a, either), SQUARE);
  }
  const wrapper: Pick<Gpu, "matmul"> = { matmul: gpu.matmul.bind(gpu) };
  holds(await wrapper.matmul(a, a, {}), SQUARE);
  using plan = await doubled(gpu, { bias: f32([1], 1) });
  plan.submit();
  holds(await plan.out.read(), [15, 21, 31, 45]);
}

async function kernels(gpu: Gpu): Promise<void> {
  for (const schedule of ["basic", "prefetch", "double-buffer", "vector"] satisfies Schedule[]) {
    const all: Kernel[] = gpu.kernels(a, a, { schedule });
    same([...new Set(all.map((it) => it.schedule))], [schedule]);
  }
  holds(await gpu.matmul(a, a, { schedule: "basic" }), SQUARE);
  holds(await gpu.matmul(a, a, { kernel: "vector-f32-fma-1x4x512" }), SQUARE);

  const kernel = gpu.kernels(a, a, { kernel: "basic-f32-fma-64x32x16" })[0]!;
  const { name, target, precision, instruction, tile, stages, sparse, smem, threads, swapped, split } = kernel;
  const [m, n, k]: readonly [number, number, number] = tile;
  same([name, target, precision, instruction, [m, n, k], stages, sparse], ["basic-f32-fma-64x32x16", "wgsl", "f32", "fma", [64, 32, 16], 1, false]);
  const sizes: number[] = [smem.size_a, smem.size_b, smem.size, smem.pack_a, smem.pack_b, threads];
  same([sizes.every((it) => it > 0), ["plain", "padded"].includes(smem.layout), typeof swapped], [true, true, "boolean"]);
  same(split === "none" || split.slices > 1, true);
  // One that a program has timed and saved.
  const saved: Kernel = JSON.parse(JSON.stringify({ ...kernel, milliseconds: 1 }));
  using plan = await gpu.plan(a, a, { kernel: saved });
  same(plan.kernel, kernel);

  const long = new Float32Array(20_000).fill(1);
  const sliced = gpu.kernels(long, long).find((it) => it.split !== "none" && it.split.slices > 1)!;
  holds(await gpu.matmul(long, long, { kernel: { ...sliced } }), [20_000]);
}

async function tensors(gpu: Gpu): Promise<void> {
  const x: Tensor<"f32"> = await gpu.upload(a);
  same([x instanceof Tensor, x.dtype, x.shape, x.strides, x.offset, x.buffer instanceof GPUBuffer], [true, "f32", [2, 2], [2, 1], 0, true]);
  using gram: Tensor<"f32"> = await gpu.matmul(x, x.transposed());
  holds(await gram.read(), [5, 11, 11, 25]);
  holds(await x.view({ shape: [2], strides: [2], offset: 1 }).read(), [2, 4]);
  using out: Tensor<"f32"> = await gpu.zeros([2, 2]);
  same((await gpu.matmul(a, x, { out })) === out, true);

  // Calls take effect in their order, awaited or not.
  const [pending, sum] = [gpu.matmul(x, x, { c: out, out }), out.read()];
  x.dispose();
  holds(await sum, [14, 20, 30, 44]);
  await Promise.all([pending, gpu.finish()]);
  await throws(() => x.read(), "invalid-argument");
}

async function weights(gpu: Gpu): Promise<void> {
  const sumOf = async (source: WeightsSource, expected: number, tolerance = 0, x: Input = new Float32Array(256).fill(1)) => {
    using packed: Weights = await gpu.uploadWeights(source);
    same(packed.shape, [256, 1]);
    holds((await gpu.matmul(x, packed, { outType: "f32" })) as HostArray, [expected], tolerance);
  };
  const [shape, values] = [[256, 1], { data: new Float32Array(256).fill(0.5), shape: [256, 1] }];
  const formats: (CodeFormat | GgufFormat)[] = ["q4_0", "q8_0", "q4_k", "q6_k", { bits: 8 }, { bits: 4, group: 32, zeros: true }];
  for (const format of formats) await sumOf({ values, format }, 128, 0.5);
  for (const scaleType of ["f16", "bf16", "f32"] as const) {
    const format: CodeFormat = { bits: 8, group: 128, zeros: true, scaleType };
    await sumOf({ codes: new Uint8Array(256).fill(5), scales: Float32Array.of(1, 10), zeros: Uint8Array.of(4, 3), format, shape }, 2688);
  }
  await sumOf({ codes: new Uint8Array(128).fill(0x9a), scales: Float32Array.of(2), format: { bits: 4 }, shape }, 768);
  // A block of Q8_0 is a scale, here 0.5 in f16, and 32 signed bytes.
  await sumOf({ blocks: Uint8Array.from({ length: 8 * 34 }, (_, at) => [0, 0x38][at % 34] ?? 3), format: "q8_0", shape }, 384);

  const repeated = (...four: number[]) => ({ data: Float16Array.from({ length: 256 }, (_, at) => four[at % 4]!), shape });
  const ones = new Float16Array(256).fill(1);
  await sumOf({ values: repeated(1, 0, 0, 2), format: "sparse" }, 192, 0, ones);
  await sumOf({ values: repeated(1, 2, 3, 4), format: "pruned" }, 448, 0, ones);

  const freed = await gpu.uploadWeights({ values, format: "q4_0" });
  freed.dispose();
  await throws(() => gpu.matmul(ones, freed), "invalid-argument");
}

async function ownDevice(): Promise<void> {
  const adapter = await navigator.gpu.requestAdapter();
  const { requiredFeatures, requiredLimits }: { requiredFeatures: GPUFeatureName[]; requiredLimits: Record<string, number> } = wanted(adapter);
  const device = await adapter!.requestDevice({ requiredFeatures, requiredLimits });
  same(device.limits.maxBufferSize, adapter!.limits.maxBufferSize);
  using gpu = await openGpu(device);
  const { f16, subgroups, subgroupMatrices }: Features = gpu.features;
  same([gpu.device === device, f16, typeof subgroups, typeof subgroupMatrices], [true, device.features.has("shader-f16"), "boolean", "boolean"]);

  // STORAGE and COPY_DST.
  const buffer = device.createBuffer({ size: 16, usage: 128 | 8 });
  const row: Tensor<"f32"> = gpu.wrap(buffer, { dtype: "f32", shape: [1, 2], strides: [4, 2], offset: 1 });
  const out = await gpu.zeros([1, 1], "f32");
  const plan: Plan<"f32"> = await gpu.plan(row, row.transposed(), { c: out, out });
  device.queue.writeBuffer(row.buffer, 0, Float32Array.of(9, 3, 9, 4));
  const encoder = device.createCommandEncoder();
  plan.record(encoder);
  const pass = encoder.beginComputePass();
  plan.record(pass);
  pass.end();
  device.queue.submit([encoder.finish()]);
  plan.submit();
  holds(await plan.out.read(), [75]);

  // The error of a submitted plan comes from the next read, or from `finish`. The tensor can then be written again.
  buffer.destroy();
  plan.submit();
  await throws(() => out.read(), "driver");
  plan.submit();
  await throws(() => gpu.finish(), "driver");
  device.queue.writeBuffer(out.buffer, 0, Float32Array.of(1));
  holds(await out.read(), [1]);
  plan.dispose();
  await throws(() => plan.submit(), "invalid-argument");
}

async function errors(gpu: Gpu): Promise<void> {
  await throws(() => gpu.matmul(a, f32([3], 1, 2, 3)), "shape");
  await throws(() => gpu.matmul(a, a, { beta: 2 }), "invalid-argument");
  await throws(() => gpu.upload(new Float64Array(1) as never), "unsupported");
  await throws(() => gpu.zeros([2 ** 19, 2 ** 19]), "out-of-memory");
  await throws(() => wanted(null), "no-adapter");
  Object.defineProperty(navigator, "gpu", { value: undefined, configurable: true });
  await throws(openGpu, "no-webgpu").finally(() => Reflect.deleteProperty(navigator, "gpu"));
  const made = new AnygemmError("driver", "mine", { cause: 1 });
  const name: "AnygemmError" = made.name;
  same([name, made.code, made.message, made.cause], ["AnygemmError", "driver", "mine", 1]);
  gpu.dispose();
  await throws(() => gpu.matmul(a, a), "device-lost");
}

/** Gives the number of checks that passed, or throws at the first that fails. */
export async function run(): Promise<number> {
  const gpu: Gpu = await openGpu();
  for (const part of [arrays, options, kernels, tensors, weights, ownDevice, errors]) await part(gpu);
  return checks;
}
