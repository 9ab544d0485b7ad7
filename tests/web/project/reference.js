// Arrays of small integers, and products by their definition. Nothing here comes from the package.

/** The bits of the exponent and of the mantissa. */
const FLOATS = { f16: [5, 10], bf16: [8, 7], fp8: [4, 3], bf8: [5, 2] };
const CLASSES = { f32: Float32Array, f16: Uint16Array, bf16: Uint16Array, fp8: Uint8Array, bf8: Uint8Array, i8: Int8Array, i32: Int32Array };

function decode(dtype, code) {
  const [exponentBits, mantissaBits] = FLOATS[dtype];
  const exponent = (code >> mantissaBits) % 2 ** exponentBits;
  const mantissa = (code % 2 ** mantissaBits) / 2 ** mantissaBits + (exponent > 0 ? 1 : 0);
  const sign = code >> (exponentBits + mantissaBits) ? -1 : 1;
  return sign * mantissa * 2 ** (Math.max(exponent, 1) - 2 ** (exponentBits - 1) + 1);
}

const codes = {};

function encode(dtype, value) {
  const count = 2 ** (8 * CLASSES[dtype].BYTES_PER_ELEMENT);
  codes[dtype] ??= new Map(Array.from({ length: count }, (_, code) => [decode(dtype, code), code]));
  if (!codes[dtype].has(value)) throw new Error(`${dtype} doesn't hold ${value}`);
  return codes[dtype].get(value);
}

/** The numbers of a host array. */
export function numbers({ dtype, data }) {
  const holdsBits = data instanceof Uint16Array || data instanceof Uint8Array;
  return Array.from(data, (it) => (holdsBits ? decode(dtype, it) : it));
}

const count = (shape) => shape.reduce((all, size) => all * size, 1);

export function array(dtype, shape, value) {
  const element = (_, index) => (FLOATS[dtype] ? encode(dtype, value(index)) : value(index));
  return { dtype, shape, data: CLASSES[dtype].from({ length: count(shape) }, element) };
}

export const f32 = (shape, ...values) => ({ shape, data: new Float32Array(values) });

let seed = 1;

/** A whole number below `end`. */
export function draw(end) {
  seed = (seed * 48271) % 2147483647;
  return seed % end;
}

export function random(dtype, ...shape) {
  return array(dtype, shape, () => draw(7) - 3);
}

export function range(length, value) {
  return Array.from({ length }, (_, index) => value(index));
}

/** The elements of an m×n matrix, row by row. */
export function matrix(m, n, value) {
  return range(m * n, (index) => value(Math.floor(index / n), index % n));
}

/** The product of two matrices, which are given as functions of a row and a column. */
export function product([m, n, k], a, b) {
  return matrix(m, n, (row, col) => {
    let sum = 0;
    for (let at = 0; at < k; at++) sum += a(row, at) * b(at, col);
    return sum;
  });
}

/** Matrix `index` of a row-major batch, as a function. */
export function elements(input, index = 0) {
  const [values, [rows, cols]] = [numbers(input), input.shape.slice(-2)];
  return (row, col) => values[(index * rows + row) * cols + col];
}

export function times(a, b, [ofA, ofB] = [0, 0]) {
  return product([a.shape.at(-2), b.shape.at(-1), a.shape.at(-1)], elements(a, ofA), elements(b, ofB));
}

export function same(found, expected) {
  const [left, right] = [found, expected].map((it) => JSON.stringify(it));
  if (left !== right) throw new Error(`expected ${right}, but got ${left}`);
}

/** Each element of `result` is within `tolerance` of its size, plus one. */
export function check(result, expected, tolerance = 0) {
  const found = numbers(result);
  same(found.length, expected.length);
  const wrong = expected.findIndex((it, index) => !(Math.abs(found[index] - it) <= tolerance * (1 + Math.abs(it))));
  if (wrong >= 0) throw new Error(`element ${wrong} is ${found[wrong]}, not ${expected[wrong]}`);
}

export async function fails(call, code, pattern) {
  const error = await (async () => call())().then(
    () => new Error("no error"),
    (thrown) => thrown,
  );
  if (error.name !== "AnygemmError" || error.code !== code || !pattern.test(error.message)) {
    throw new Error(`expected ${code} with ${pattern} from ${call}, but got ${error.code}: ${error.stack}`);
  }
}
