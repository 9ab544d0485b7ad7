// No option is dropped: it takes effect, or the call says what is wrong with it.

import { array, check, f32, fails, same } from "./reference.js";

const a = f32([1, 1], 3);
const values = array("f32", [32, 1], () => 1);
/** What JSON leaves out, or turns into `null`. */
const LOST = [() => 2, Symbol("two"), NaN];
const invalid = (call, pattern) => fails(call, "invalid-argument", pattern);

export const options = {
  async "an option that is a function, a symbol or NaN"(gpu) {
    const names = "alpha c beta bias activation scaleA scaleB blockScaled groups out outType invariant schedule kernel".split(" ");
    for (const method of ["matmul", "plan", "kernels"]) {
      for (const value of LOST) {
        for (const name of names) await invalid(() => gpu[method](a, a, { c: a, [name]: value }), new RegExp(`^${name}\\b`));
      }
    }
    const [kernel] = gpu.kernels(a, a);
    for (const value of LOST) {
      for (const name of ["name", "swapped", "split"]) {
        await invalid(() => gpu.matmul(a, a, { kernel: { ...kernel, [name]: value } }), new RegExp(`^${name} must be`));
      }
      await invalid(() => gpu.matmul(a, a, { kernel: { ...kernel, split: { slices: value } } }), /^slices must be/);
    }
  },

  async "an option that doesn't exist, whatever it holds"(gpu) {
    for (const value of [...LOST, undefined, null, true]) {
      for (const name of ["transB", "a", "b", "toJSON", "constructor"]) {
        await invalid(() => gpu.matmul(a, a, { alpha: 1, [name]: value }), new RegExp(`unknown field ${name} in the options: .*alpha`));
      }
    }
    await invalid(() => gpu.matmul(a, a, Object.create({ transB: true })), /transB/);
    await invalid(() => gpu.matmul(a, a, { [Symbol("alpha")]: 2 }), /Symbol\(alpha\)/);
    await invalid(() => gpu.matmul(a, a, { kernel: { name: gpu.kernels(a, a)[0].name, splits: 2 } }), /splits in kernel/);
  },

  async "options that are no object"(gpu) {
    for (const given of [...LOST, 2, true, "", [], new Map([["alpha", 2]]), Promise.resolve({ alpha: 2 })]) {
      await invalid(() => gpu.matmul(a, a, given), /^the options must be an object/);
    }
  },

  async "inherited options and layouts count, and those that are undefined don't"(gpu) {
    const out = await gpu.zeros([1, 1]);
    await gpu.matmul(a, a, Object.create({ alpha: 2, out }));
    check(await out.read(), [18]);
    class Reversed {
      data = Float32Array.of(1, 2);
      shape = [2];
      get strides() {
        return [-1];
      }
      get offset() {
        return 1;
      }
    }
    check(await (await gpu.upload(new Reversed())).read(), [2, 1]);
    check(await gpu.matmul(a, a, { alpha: undefined, out: undefined, activation: null, kernel: null }), [9]);
  },

  async "the fields of weights and of their format"(gpu) {
    const upload = (source) => () => gpu.uploadWeights({ values, format: { bits: 4 }, ...source });
    for (const value of [...LOST, Infinity]) {
      for (const name of ["bits", "group", "zeros", "scaleType"]) {
        await invalid(upload({ format: { bits: 4, [name]: value } }), new RegExp(`^${name} must be`));
      }
    }
    await invalid(upload({ format: { bits: 4, groupSize: undefined } }), /groupSize in format/);
    await invalid(upload({ format: { bits: 8, name: "q4_0" } }), /name in format/);
    await invalid(upload({ group: 32 }), /group in the source/);
    await invalid(upload({ scales: Float32Array.of(1) }), /belong to codes/);
    await invalid(upload({ blocks: new Uint8Array(18) }), /not from both/);
    await invalid(upload({ values: undefined, codes: new Uint8Array(16), scales: Float32Array.of(1), zeros: NaN, shape: [32, 1] }), /^zeros must be/);
    await fails(upload({ shape: [1, 32] }), "shape", /that of their values/);
    same((await upload({ shape: [32, 1] })()).shape, [32, 1]);
  },

  async "the fields of a layout"(gpu) {
    const x = await gpu.upload(f32([2], 1, 2));
    const calls = [
      (layout) => x.view({ shape: [1], ...layout }),
      (layout) => gpu.wrap(x.buffer, { dtype: "f32", shape: [1], ...layout }),
      (layout) => gpu.upload({ ...a, ...layout }),
    ];
    for (const call of calls) {
      for (const value of LOST) {
        await fails(() => call({ offset: value }), "shape", /offset/);
        await fails(() => call({ strides: value }), "shape", /strides/);
        await invalid(() => call({ dtype: value }), /dtype/);
      }
      await invalid(() => call({ transposed: true }), /not transposed/);
    }
    for (const call of calls.slice(0, 2)) await invalid(() => call({ byteOffset: 4 }), /byteOffset in a layout/);
    await invalid(() => x.view({ shape: [1], dtype: "i32" }), /its tensor's dtype/);
    check(await x.view(x).read(), [1, 2]);
  },
};
