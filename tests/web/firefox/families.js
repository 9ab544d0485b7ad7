// Products that take each family of WGSL through the compiler and the device. `shows` is what their sources must hold.

import { array, check, draw, numbers, random, times } from "../project/reference.js";
import { sourcesOf } from "./sources.js";

const TILED = { schedule: "prefetch" };
const VECTOR = { schedule: "vector" };
const REPACK = /^\/\/ Copies an m×n matrix of 2-byte elements/;
const kernelsOf = (precision) => [new RegExp(`^// prefetch-${precision}-`), new RegExp(`^// vector-${precision}-`)];

/** The results of a tiled kernel and of a vector kernel. */
const bothWays = (gpu, a, b) => Promise.all([TILED, VECTOR].map((options) => gpu.matmul(a, b, options)));

/** Its sums are so small that bf16 holds them. Rows of 64 move as vectors, and rows of 63 by elements. */
function plain(dtype, ...more) {
  const small = (...shape) => array(dtype, shape, () => draw(3) - 1);
  return {
    shows: [...kernelsOf(dtype), ...more],
    async run(gpu) {
      for (const n of dtype === "f16" ? [64, 63] : [64]) {
        const [a, b] = [small(64, 64), small(64, n)];
        for (const d of await bothWays(gpu, a, b)) check(d, times(a, b));
      }
    },
  };
}

/** Weights of −1 and 0, which every format holds to within the rounding of its scales. So sums are nearly whole. */
function quantised(format, bits) {
  return {
    shows: [...kernelsOf("f16"), new RegExp(`// B is decoded from ${bits}-bit codes`)],
    async run(gpu) {
      const [a, values] = [random("f16", 4, 256), array("f32", [256, 8], () => 0 - draw(2))];
      const results = await bothWays(gpu, a, await gpu.uploadWeights({ values, format }));
      for (const d of results) check({ data: numbers(d).map(Math.round) }, times(a, values));
    },
  };
}

export const families = {
  f16: plain("f16"),
  bf16: plain("bf16"),
  fp8: plain("fp8"),
  bf8: plain("bf8"),
  i8: plain("i8", /dot4I8Packed/),

  "every type of result": {
    shows: ["f16", "bf16", "fp8", "bf8", "i8", "i32"].map((dtype) => new RegExp(`// Rounds to ${dtype}:`)),
    async run(gpu) {
      const [a, b] = [[16, 4], [4, 16]].map((shape) => array("f32", shape, () => draw(3) - 1));
      const results = await Promise.all(["f16", "bf16", "fp8", "bf8", "i8", "i32"].map((outType) => gpu.matmul(a, b, { outType })));
      for (const d of results) check(d, times(a, b));
    },
  },

  "4-bit codes with zeros": quantised({ bits: 4, group: 32, zeros: true }, 4),
  q4_0: quantised("q4_0", 4),
  q8_0: quantised("q8_0", 8),
  q4_k: quantised("q4_k", 4),
  q5_0: quantised("q5_0", 5),
  q6_k: quantised("q6_k", 6),

  "a table of values": {
    shows: [...kernelsOf("f16"), /var<workgroup> values/],
    async run(gpu) {
      const [a, values] = [random("f16", 4, 64), array("f32", [64, 8], (index) => ((index >> 3) % 2 ? 1 : -1))];
      const source = { codes: new Uint8Array(256).fill(0xf0), scales: new Float32Array(8).fill(1), format: "nf4", shape: [64, 8] };
      for (const d of await bothWays(gpu, a, await gpu.uploadWeights(source))) check(d, times(a, values));
    },
  },

  "sparse weights": {
    shows: [/2:4 sparse/],
    async run(gpu) {
      for (const dtype of ["f16", "i8"]) {
        const values = array(dtype, [64, 8], (index) => ((index >> 3) % 2 ? draw(7) - 3 : 0));
        const [a, weights] = [random(dtype, 4, 64), await gpu.uploadWeights({ values, format: "sparse" })];
        for (const d of await bothWays(gpu, a, weights)) check(d, times(a, values));
      }
    },
  },

  "split k": {
    shows: [/^\/\/ Adds up .* into f16/],
    async run(gpu) {
      const [a, b] = [random("f16", 2, 8192), random("f16", 8192, 4)];
      const kernel = gpu.kernels(a, b).find((it) => it.split !== "none");
      check(await gpu.matmul(a, b, { kernel }), times(a, b), 2 ** -11);
    },
  },

  repack: {
    shows: [REPACK],
    async run(gpu) {
      const [a, b] = [random("f16", 255, 255), random("f16", 255, 255)];
      const options = gpu.kernels(a, b, { outType: "f32" }).map((kernel) => ({ kernel, outType: "f32" }));
      const repacking = options.find((it) => sourcesOf(gpu, a, b, it).some((source) => REPACK.test(source)));
      check(await gpu.matmul(a, b, repacking), times(a, b));
    },
  },
};
