// Lookups and copies.

import { exactWeights } from "./layers.js";
import { array, check, elements, f32, fails, matrix, random, same } from "./reference.js";

export const moves = {
  async "a lookup reads columns of a tensor or of weights, and zeros for an index out of range"(gpu) {
    const [k, n, ids] = [150, 20, [19, -1, 0, 20, 7]];
    const table = random("f16", k, n);
    const [at, weights] = [elements(table), await gpu.uploadWeights(exactWeights(table))];
    const expected = matrix(ids.length, k, (row, col) => (ids[row] >= 0 && ids[row] < n ? at(col, ids[row]) : 0));
    for (const [indices, from, options, dtype] of [
      [Int32Array.from(ids), table, undefined, "f16"],
      [await gpu.upload(BigInt64Array.from(ids, BigInt)), weights, undefined, "f32"],
      [Int32Array.from(ids), weights, { outType: "bf16" }, "bf16"],
      [Int32Array.from(ids), await gpu.upload(table), { out: await gpu.zeros([ids.length, k]) }, "f32"],
    ]) {
      const rows = await gpu.lookup(indices, from, options);
      same([rows.dtype, rows.shape], [dtype, [ids.length, k]]);
      check(await rows.read(), expected);
    }
  },

  async "a copy moves any block, within a buffer too"(gpu) {
    const cache = await gpu.zeros([3, 3], "i8");
    const block = (shape, offset) => cache.view({ shape, strides: [3, 1], offset });
    await gpu.copy(array("i8", [3, 1], (at) => at + 1), block([3, 1], 1));
    await gpu.copy(block([2, 1], 4), block([2, 1], 2));
    check(await cache.read(), [0, 1, 2, 0, 2, 3, 0, 3, 0]);

    const wide = await gpu.zeros([2], "i64");
    await gpu.copy(BigInt64Array.of(-1n, 2n ** 60n + 1n), wide.view({ shape: [2], strides: [-1], offset: 1 }));
    same([...(await wide.read()).data].join(), `${2n ** 60n + 1n},-1`);
  },

  async "planned lookups and copies fill a growing cache from the page's own pass"(gpu) {
    const [ids, cache] = [await gpu.upload(Int32Array.of(2, 0, 1)), await gpu.zeros([2, 4])];
    const lookup = await gpu.planLookup(ids, f32([2, 3], 1, 2, 3, 4, 5, 6));
    const columns = (count, offset) => cache.view({ shape: [count, 2], strides: [1, 4], offset });
    const copy = await gpu.planCopy(lookup.out, columns(3, 0));
    const last = lookup.with({ indices: ids.view({ shape: [1], offset: 1 }) });

    const encoder = gpu.device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const launch of [lookup, copy, last, copy.with({ from: last.out, out: columns(1, 3) })]) launch.record(pass);
    pass.end();
    gpu.device.queue.submit([encoder.finish()]);
    check(await cache.read(), [3, 1, 2, 1, 6, 4, 5, 4]);
    await fails(() => lookup.with({ a: ids }), "invalid-argument", /indices, table, out/);
    await fails(() => copy.with({ from: cache, out: cache }), "shape", /at most/);
    for (const plan of [lookup, copy]) plan.dispose();
  },

  async "lookups and copies that are refused"(gpu) {
    const [x, ids] = [await gpu.zeros([2, 2]), Int32Array.of(0)];
    await fails(() => gpu.lookup(array("i32", [1, 1], () => 0), x), "shape", /indices of \[m\]/);
    await fails(() => gpu.lookup(Float32Array.of(0), x), "unsupported", /i32 or i64/);
    await fails(() => gpu.lookup(ids, x, { alpha: 2 }), "invalid-argument", /unknown field alpha/);
    await fails(() => gpu.lookup(ids), "invalid-argument", /table: expected/);
    await fails(() => gpu.copy(x, x), "invalid-argument", /overlaps/);
    await fails(() => gpu.copy(new Float32Array(4), x), "shape", /out is \[2, 2\]/);
    await fails(() => gpu.copy(random("f16", 2, 2), x), "unsupported", /one type/);
    await fails(() => gpu.copy(x), "invalid-argument", /out must be a tensor/);
  },
};
