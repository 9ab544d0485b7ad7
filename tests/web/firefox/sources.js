// Has the browser validate the WGSL of far more kernels than there is time to run, also those of other classes of GPU.

import * as planner from "../../../web/dist/planner.js";
import { describeProduct } from "../../../web/dist/product.js";
import { array } from "../project/reference.js";

const DTYPES = ["f32", "f16", "bf16", "fp8", "bf8", "i8"];
const FORMATS = ["q4_0", "q8_0", "q4_k", "q6_k", { bits: 4, group: 32, zeros: true }, { bits: 8, scaleType: "bf16" }];
const GPUS = [{}, { vendor: "nvidia", isFallbackAdapter: false }, { vendor: "arm", isFallbackAdapter: false }];

/** Only its layout matters, so its elements stay zeros. */
function blank(dtype, shape, strides) {
  const { data } = array(dtype, [1], () => 0);
  return { dtype, shape, strides, data: new data.constructor(shape.reduce((all, size) => all * size)) };
}

async function* products(gpu) {
  const [n, scales] = [256, blank("f32", [256])];
  for (const dtype of DTYPES) {
    const [rows, columns, odd] = [blank(dtype, [n, n]), blank(dtype, [n, n], [1, n]), blank(dtype, [n - 1, n - 1])];
    yield [rows, rows];
    yield [columns, columns, { c: rows, bias: blank(dtype, [n]), scaleA: scales, scaleB: scales, activation: "gelu", outType: dtype }];
    yield [odd, odd];
    yield [blank(dtype, [n]), columns];
  }
  const [half, bytes] = [blank("f16", [n, n]), blank("fp8", [n, n])];
  yield [half, blank("f16", [2, n, n]), { groups: new Int32Array(3) }];
  yield [bytes, bytes, { blockScaled: true, scaleA: blank("f32", [n, 2]), scaleB: blank("f32", [2, 2]) }];
  for (const format of FORMATS) {
    const weights = await gpu.uploadWeights({ values: half, format });
    for (const dtype of ["f32", "f16"]) yield [blank(dtype, [n, n]), weights];
    yield [blank("f16", [n]), weights];
  }
  for (const dtype of ["f16", "bf16", "i8"]) {
    const weights = await gpu.uploadWeights({ values: blank(dtype, [n, n]), format: "sparse" });
    for (const shape of [[n, n], [n]]) yield [blank(dtype, shape), weights];
  }
}

/** The WGSL that a product would run on a GPU with these `facts`. */
export function sourcesOf(gpu, a, b, options, facts = gpu.facts) {
  const own = new planner.Planner(facts);
  const { passes } = own.matmul(describeProduct(gpu, a, b, options).request).lowered;
  return [...new Set(passes.map((it) => it.kernel))].map((kernel) => own.shader(kernel).source);
}

/** The number of sources, and what the compiler has against them. Each product takes its best kernel of each schedule. */
export async function validateAll(gpu) {
  const sources = new Set();
  for await (const [a, b, options] of products(gpu)) {
    const { request } = describeProduct(gpu, a, b, options);
    for (const facts of GPUS.map((it) => ({ ...gpu.facts, ...it }))) {
      const best = new Map(planner.kernels(facts, request).toReversed().map((it) => [it.schedule, it]));
      for (const kernel of best.values()) {
        for (const source of sourcesOf(gpu, a, b, { ...options, kernel }, facts)) sources.add(source);
      }
    }
  }
  const refusals = [];
  for (const code of sources) {
    gpu.device.pushErrorScope("validation");
    const module = gpu.device.createShaderModule({ code });
    if (await gpu.device.popErrorScope()) {
      refusals.push([code.split("\n")[0], ...(await module.getCompilationInfo()).messages.map((it) => it.message)].join("\n"));
    }
  }
  return { count: sources.size, refusals };
}
