// Gates and routes, of which a feed-forward layer is made.

import { array, check, elements, f32, fails, matrix, numbers, random, range, same, times } from "./reference.js";

const uploads = (gpu, ...arrays) => Promise.all(arrays.map((it) => gpu.upload(it)));

/** The source of weights that have exactly the values of a [k, n] array, or of a batch of such. */
export function exactWeights(dense) {
  const [[k, n], values] = [dense.shape.slice(-2), numbers(dense)];
  const codes = Uint8Array.from(values, (_, at) => 128 + values[at - (at % (k * n)) + (at % k) * n + (Math.floor(at / k) % n)]);
  return { codes, scales: new Float32Array(values.length / k).fill(1), format: { bits: 8 }, shape: dense.shape };
}

/** For each slot, the product of its row of A with its expert, or zeros. */
function slots(a, experts, routes) {
  const [[count, k, n], ofA] = [experts.shape, numbers(a)];
  const matrices = range(count, (expert) => elements(experts, expert));
  return matrix(routes.length, n, (slot, col) => {
    const [row, expert] = [Math.floor((slot * ofA.length) / k / routes.length), matrices[routes[slot]]];
    return expert ? range(k, (at) => ofA[row * k + at] * expert(at, col)).reduce((x, y) => x + y) : 0;
  });
}

export const layers = {
  async "a gate takes the halves or the alternate columns of a tensor, or of weights"(gpu) {
    const [m, n, k] = [5, 12, 40];
    const [a, both, bias, upBias] = [random("f32", m, k), random("f32", k, 2 * n), random("f32", n), random("f32", n)];
    const [sums, whole] = [times(a, both), await gpu.upload(both)];
    for (const [split, step, second] of [["halves", 1, n], ["alternate-columns", 2, 1]]) {
      const sum = (row, col, first) => 2 * sums[row * 2 * n + first + col * step];
      const expected = matrix(m, n, (i, j) => Math.max(sum(i, j, 0) + bias.data[j], 0) * (sum(i, j, second) + upBias.data[j]));
      const views = [0, second].map((offset) => whole.view({ shape: [k, n], strides: [2 * n, step], offset }));
      for (const [b, gateBy] of [views, await gpu.uploadWeights({ ...exactWeights(both), split })]) {
        same(gateBy.shape, [k, n]);
        check(await gpu.matmul(a, b, { gateBy, bias, upBias, alpha: 2, activation: "relu" }), expected);
      }
    }
    const one = f32([1, 1], 3);
    check(await gpu.matmul(one, one, { gateBy: one, scaleB: 2, upScale: -1 }), [-162]);
  },

  async "routes of either width name each row's experts, and weights sum the slots"(gpu) {
    const [m, t, n, k] = [7, 3, 9, 32];
    const [experts, c, routes] = [random("f32", 4, k, n), random("f32", m, n), range(m * t, (at) => [0, 3, -1, 1, 1, 4, 3, 0][at % 8])];
    const routeWeights = array("f32", [m, t], (at) => (routes[at] in [0, 1, 2, 3] ? at % 5 : NaN));
    const [narrow, wide] = [Int32Array.from(routes), BigInt64Array.from(routes, (it) => (it === 4 ? 2n ** 32n : BigInt(it)))];
    for (const [a, b, data] of [[random("f32", m, k), experts, wide], [random("f32", m, t, k), await gpu.uploadWeights(exactWeights(experts)), narrow]]) {
      const [each, options] = [slots(a, experts, routes), { routes: { data, shape: [m, t] } }];
      const d = await gpu.matmul(a, b, options);
      same(d.shape, [m, t, n]);
      check(d, each);
      const weighted = (slot, col) => (routeWeights.data[slot] || 0) * each[slot * n + col];
      const summed = matrix(m, n, (i, j) => range(t, (slot) => weighted(i * t + slot, j)).reduce((x, y) => x + y, c.data[i * n + j]));
      check(await gpu.matmul(a, b, { ...options, routeWeights, c }), summed);
    }
  },

  async "two plans are a whole layer of experts, for fewer rows and other routes too"(gpu) {
    const [most, t, k, n] = [40, 2, 16, 8];
    const [tokens, gate, up, down] = [random("f32", most, k), random("f32", 3, k, n), random("f32", 3, k, n), random("f32", 3, n, k)];
    const [x, gateBy, shares] = await uploads(gpu, tokens, up, array("f32", [most, t], () => 2));
    const chosen = await gpu.zeros([most, t], "i64");
    const first = await gpu.plan(x, gate, { gateBy, routes: chosen, activation: "relu" });
    const second = await gpu.plan(first.out, down, { routes: chosen, routeWeights: shares });
    for (const m of [most, 1, 13]) {
      const [a, routes, routeWeights] = [x, chosen, shares].map((it) => it.view({ shape: [m, it.shape[1]] }));
      const named = range(m * t, (at) => (at + m) % 3);
      await routes.write(BigInt64Array.from(named, BigInt));
      const hidden = first.with({ a, routes });
      const sum = second.with({ a: hidden.out, routes, routeWeights });
      const encoder = gpu.device.createCommandEncoder();
      for (const launch of [hidden, sum]) launch.record(encoder);
      gpu.device.queue.submit([encoder.finish()]);

      const rows = array("f32", [m, k], (at) => tokens.data[at]);
      const [gates, ups] = [gate, up].map((it) => slots(rows, it, named));
      const each = slots(array("f32", [m, t, n], (at) => Math.max(gates[at], 0) * ups[at]), down, named);
      check(await sum.out.read(), matrix(m, k, (i, j) => 2 * (each[i * t * k + j] + each[(i * t + 1) * k + j])));
    }
    for (const plan of [first, second]) plan.dispose();
  },

  async "routed products of other lengths share a plan"(gpu) {
    const experts = await gpu.upload(random("f32", 3, 8, 8));
    let made;
    for (const m of [5, 2, 77]) {
      const routes = array("i32", [m, 2], (at) => at % 3);
      await gpu.matmul(random("f32", m, 2, 8), experts, { gateBy: experts, routes, routeWeights: random("f32", m, 2) });
      same(gpu.engine.planner.plansMade, (made ??= gpu.engine.planner.plansMade));
    }
  },

  async "gates and routes that are refused"(gpu) {
    const [a, experts] = [random("f32", 2, 2), random("f32", 3, 2, 2)];
    await fails(() => gpu.matmul(a, a, { gateBy: random("f32", 2, 3) }), "shape", /UP is \[2, 3\]/);
    await fails(() => gpu.matmul(a, a, { upBias: Float32Array.of(1) }), "invalid-argument", /no UP/);
    await fails(() => gpu.matmul(a, experts, { routes: a }), "unsupported", /i32 or i64/);
    await fails(() => gpu.matmul(a, a, { routeWeights: a }), "invalid-argument", /no routes/);
    await fails(() => gpu.matmul({ data: new BigInt64Array(4), shape: [2, 2] }, a), "unsupported", /i64/);
    await fails(() => gpu.uploadWeights({ ...exactWeights(random("f32", 16, 3)), split: "halves" }), "shape", /3 columns/);
    await fails(() => gpu.uploadWeights({ ...exactWeights(a), split: true }), "invalid-argument", /"halves" or/);
  },
};
