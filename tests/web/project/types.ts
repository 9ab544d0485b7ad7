// Only the compiler reads this: the package's types, as a strict project sees them.

import { AnygemmError, type Args, type ErrorCode, type Launch, openGpu, Tensor, wanted } from "anygemm";

const adapter = await navigator.gpu.requestAdapter();
const gpu = await openGpu(await adapter!.requestDevice(wanted(adapter)));
const a = { data: new Float32Array(4), shape: [2, 2] };

export const single: Float32Array = (await gpu.matmul(a, a)).data;
export const half: Float16Array = (await gpu.matmul(a, a, { outType: "f16" })).data;
export const resident: Tensor<"f32"> = await gpu.matmul(await gpu.upload(a), a);
export const buffer: GPUBuffer = resident.buffer;
export const again = async (it: unknown) => it instanceof Tensor && gpu.upload(await it.read());
export const code = (error: unknown): ErrorCode | undefined => (error instanceof AnygemmError ? error.code : undefined);

const plan = await gpu.plan(resident, resident, { minRows: 2, invariant: true });
export const launch: Launch<"f32"> = plan.with({ a: resident, alpha: 2 } satisfies Args);
export const launches: Launch[] = [plan, launch];
export const written: Promise<void> = resident.write(single);

const [b, gateBy] = await gpu.uploadWeights({ values: a, format: "q8_0", split: "halves" });
const routes: Tensor<"i64"> = await gpu.upload({ data: new BigInt64Array(2), shape: [2, 1] });
export const wide: BigInt64Array = (await routes.read()).data;
export const layer: Launch<"f32"> = (await gpu.plan(resident, b, { gateBy, routes, routeWeights: a })).with({ routes });
export const rows: Tensor<"f16"> = await gpu.lookup(BigInt64Array.of(1n), b, { outType: "f16" });
const [lookup, copy] = [await gpu.planLookup(routes, b, { out: rows }), await gpu.planCopy(rows, rows)];
export const moves: Launch<"f16">[] = [lookup, lookup.with({ indices: routes }), copy.with({ from: rows })];

// @ts-expect-error A lookup has arguments of its own.
lookup.with({ a: resident });
// @ts-expect-error Only indices are i64.
await gpu.matmul(routes, a);
// @ts-expect-error A launch takes only what is on the GPU.
plan.with({ a });
// @ts-expect-error Only a plan has a range of rows.
await gpu.matmul(a, a, { alpha: 1, minRows: 2 });
// @ts-expect-error The activation is the plan's.
plan.with({ activation: "relu" });
// @ts-expect-error So is the result's type.
plan.with({ out: await gpu.zeros([2, 2], "f16") });
// @ts-expect-error WebGPU has no f64.
await gpu.matmul(new Float64Array(1), a);
// @ts-expect-error There is no such activation.
await gpu.matmul(a, a, { activation: "swish" });
// @ts-expect-error There is no such option, even beside one that exists.
await gpu.matmul(a, a, { alpha: 1, transB: true });
// @ts-expect-error Nor for a plan, whatever it holds.
await gpu.plan(a, a, { outType: "f16", transB: undefined });
// @ts-expect-error Nor for a list of kernels.
gpu.kernels(a, a, { alpha: 1, transB: true });
// @ts-expect-error A format has no such field.
await gpu.uploadWeights({ values: a, format: { bits: 4, groupSize: 32 } });
// @ts-expect-error Bits need a dtype.
await gpu.upload({ data: new Uint16Array(1), shape: [1] });
// @ts-expect-error A tensor's elements are on the GPU.
export const missing = resident.data;
