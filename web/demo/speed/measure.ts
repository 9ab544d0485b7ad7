// Checks one square product, and times it.

import type { Gpu, HostInput } from "../../src/index.js";

export const PRECISIONS = ["f32", "f16", "bf16", "fp8", "i8"] as const;
export const SIZES = [128, 256, 512, 1024, 2048, 4096] as const;
export type Precision = (typeof PRECISIONS)[number];

export interface Timing {
  readonly precision: Precision;
  readonly size: number;
  readonly seconds: number;
}

/** Every precision holds these, and their sums are exact. */
const VALUES = [1, 2, -1, -2];
const ENCODED = {
  f32: Float32Array.from(VALUES),
  f16: Uint16Array.of(0x3c00, 0x4000, 0xbc00, 0xc000),
  bf16: Uint16Array.of(0x3f80, 0x4000, 0xbf80, 0xc000),
  fp8: Uint8Array.of(0x38, 0x40, 0xb8, 0xc0),
  i8: Int8Array.from(VALUES),
};
const ROUNDS = 5;
/** Long enough that the wait at a round's end hardly counts. */
const ROUND_SECONDS = 0.1;
/** A coarse clock may give zero. */
const LEAST_SECONDS = 1e-5;

const draw = (end: number): number => Math.floor(Math.random() * end);

export function perSecond({ size, seconds }: Timing): number {
  return (2 * size ** 3) / seconds;
}

/** A random matrix, and its values. */
function random(dtype: Precision, size: number): [HostInput, Int8Array] {
  const [encoded, values] = [ENCODED[dtype], new Int8Array(size * size)];
  const data = new (encoded.constructor as Uint8ArrayConstructor)(values.length);
  for (let index = 0; index < values.length; index++) {
    const pick = draw(VALUES.length);
    data[index] = encoded[pick]!;
    values[index] = VALUES[pick]!;
  }
  return [{ dtype, data, shape: [size, size] } as HostInput, values];
}

function times(matrix: ArrayLike<number>, vector: Float64Array): Float64Array {
  return vector.map((_, row) => {
    let sum = 0;
    for (let col = 0; col < vector.length; col++) sum += matrix[row * vector.length + col]! * vector[col]!;
    return sum;
  });
}

/** Freivalds' check, which covers every element in O(n²): D·x must equal A·(B·x). */
function isProduct(d: ArrayLike<number>, a: Int8Array, b: Int8Array, size: number): boolean {
  const x = new Float64Array(size).map(() => 1 + draw(1000));
  const expected = times(a, times(b, x));
  return times(d, x).every((value, row) => value === expected[row]);
}

export async function measure(gpu: Gpu, precision: Precision, size: number, signal: AbortSignal): Promise<Timing> {
  const [[a, ofA], [b, ofB]] = [random(precision, size), random(precision, size)];
  const plan = await gpu.plan(a, b, { outType: precision === "i8" ? "i32" : "f32", minRows: size });
  const time = async (launches: number): Promise<number> => {
    signal.throwIfAborted();
    const start = performance.now();
    const encoder = gpu.device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (let launch = 0; launch < launches; launch++) plan.record(pass);
    pass.end();
    gpu.device.queue.submit([encoder.finish()]);
    await gpu.finish();
    return (performance.now() - start) / 1000 / launches;
  };
  try {
    plan.submit();
    if (!isProduct((await plan.out.read()).data, ofA, ofB, size)) {
      throw new Error(`${precision} at ${size} came out wrong, with the kernel ${plan.kernel.name}`);
    }
    // A pause of the page makes a round seem slow, so each is sized by the best so far, and the best counts.
    let seconds = await time(1);
    for (let round = 1; round < ROUNDS && round * seconds < 1; round++) {
      seconds = Math.min(seconds, await time(Math.ceil(ROUND_SECONDS / Math.max(seconds, LEAST_SECONDS))));
    }
    return { precision, size, seconds };
  } finally {
    plan.dispose();
  }
}
