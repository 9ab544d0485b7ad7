export { wanted } from "./adapter.js";
export type { Arrays, DType, HostArray, HostInput, Layout, Numbers, TypeOf } from "./arrays.js";
export { AnygemmError, type ErrorCode } from "./errors.js";
export { type Features, type Gpu, openGpu, type ResultOf } from "./gpu.js";
export type { Kernel, Schedule } from "./kernel.js";
export type { Plan } from "./plan.js";
export type { Input, Options, OutputOf } from "./product.js";
export { Tensor } from "./tensor.js";
export type { AnyCodeFormat, CodeFormat, FloatFormat, GgufFormat, GgufType, Weights, WeightsSource } from "./weights.js";
