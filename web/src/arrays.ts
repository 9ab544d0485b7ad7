/// <reference lib="esnext.float16" preserve="true" />

import { AnygemmError } from "./errors.js";
import { ANY, fieldsOf, kindOf, LABELS } from "./fields.js";

/** The typed array that holds each type. bf16 and the 8-bit floats are held as their bits. */
export interface Arrays {
  f32: Float32Array<ArrayBuffer>;
  /** Where there is no `Float16Array`, as in Node 22, this is a `Uint16Array` of the bits. */
  f16: Float16Array<ArrayBuffer>;
  bf16: Uint16Array<ArrayBuffer>;
  /** OCP E4M3. */
  fp8: Uint8Array<ArrayBuffer>;
  /** OCP E5M2. */
  bf8: Uint8Array<ArrayBuffer>;
  i8: Int8Array<ArrayBuffer>;
  i32: Int32Array<ArrayBuffer>;
  /** Only for routes and indices. */
  i64: BigInt64Array<ArrayBuffer>;
}

/** The type of an array's elements. */
export type DType = Exclude<AnyDType, "i64">;

/** The same, or the type of wide indices. */
export type AnyDType = keyof Arrays;

/** A typed array that names its own type. */
export type Numbers = Float32Array | Float16Array | Int8Array | Int32Array;

/** Where the elements of an array of one to four axes lie. */
export interface Layout {
  readonly shape: readonly number[];
  /** Elements from one index of each axis to the next. The default is row-major, without gaps. */
  readonly strides?: readonly number[];
  /** Elements before the first. */
  readonly offset?: number;
}

/** An array on the host. A bare typed array is a vector. */
export type HostInput =
  | Numbers
  | HostArray
  | (Layout & { readonly data: Numbers; readonly dtype?: DType })
  | (Layout & { readonly data: Uint16Array; readonly dtype: "f16" | "bf16" })
  | (Layout & { readonly data: Uint8Array; readonly dtype: "fp8" | "bf8" });

/** Wide indices on the host. */
export type WideIndices = BigInt64Array | (Layout & { readonly data: BigInt64Array; readonly dtype?: "i64" });

/** A result on the host: row-major, without gaps. */
export interface HostArray<T extends AnyDType = DType> {
  readonly dtype: T;
  readonly shape: readonly number[];
  readonly data: Arrays[T];
}

/** The type of the elements of an input. */
export type TypeOf<I> = I extends { dtype: infer T extends AnyDType }
  ? T
  : I extends { data: infer Data }
    ? TypeOf<Data>
    : { [T in AnyDType]: I extends Pick<Arrays[T], typeof Symbol.toStringTag> ? T : never }[AnyDType];

/** The types that each typed array may hold. The first is implied, unless it holds mere bits. */
const HOLDS: Record<string, readonly AnyDType[] | undefined> = {
  Float32Array: ["f32"],
  Float16Array: ["f16"],
  Int8Array: ["i8"],
  Int32Array: ["i32"],
  BigInt64Array: ["i64"],
  Uint16Array: ["f16", "bf16"],
  Uint8Array: ["fp8", "bf8"],
};

type Elements = Numbers | BigInt64Array | Uint16Array | Uint8Array;

/** An input, taken apart. */
export interface Unpacked {
  readonly data: Elements;
  readonly bytes: Uint8Array;
  readonly layout: Layout & { dtype: AnyDType; length: number };
}

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return byteLength === 0 ? new Uint8Array() : new Uint8Array(buffer, byteOffset, byteLength);
}

/** The layout of an array, which may have other fields too. One in other libraries' words mustn't pass for row-major. */
function layoutOf(array: Layout & { readonly transposed?: unknown }): Layout {
  const isTransposed = array.transposed === true && !array.strides;
  if (isTransposed || Object.hasOwn(array, "stride")) {
    throw new AnygemmError("invalid-argument", `a layout has strides, not ${isTransposed ? "transposed" : "stride"}`);
  }
  const { shape, strides, offset } = array;
  return { shape, strides, offset };
}

/** The layout that is asked of a view or of a wrapped buffer. An array or a tensor may stand for its own. */
export function askedLayout(given: Layout & { readonly dtype?: AnyDType }): Layout & { readonly dtype?: AnyDType } {
  const asked = Object(given) as typeof given;
  const layout = { ...layoutOf(asked), dtype: asked.dtype };
  if (!("data" in asked || "storage" in asked)) fieldsOf(given, "a layout", { shape: ANY, strides: ANY, offset: ANY, dtype: ANY, ...LABELS });
  return layout;
}

export function unpack(input: HostInput | WideIndices, name: string): Unpacked {
  const given: Layout & { data?: Elements; dtype?: AnyDType } =
    ArrayBuffer.isView(input) ? { data: input, shape: [input.length] } : Object(input);
  const { data } = given;
  const kind = kindOf(data ?? input);
  const holds = HOLDS[kind];
  if (kind === "Float64Array") {
    throw new AnygemmError("unsupported", "WebGPU has no f64: convert with Float32Array.from");
  }
  if (!data || !holds) {
    const message = `${name}: expected a typed array, or { data, shape } with one, but got ${kind}`;
    throw new AnygemmError("invalid-argument", `${message}: the arrays are ${Object.keys(HOLDS).join(", ")}`);
  }
  const dtype = given.dtype ?? (holds.length === 1 ? holds[0] : undefined);
  if (!dtype || !holds.includes(dtype)) {
    throw new AnygemmError("invalid-argument", `${name}: a ${kind} needs the dtype ${holds.join(" or ")}`);
  }
  return { data, bytes: bytesOf(data), layout: { dtype, ...layoutOf(given), length: data.length } };
}

export function arrayOf<T extends AnyDType>(dtype: T, buffer: ArrayBuffer): Arrays[T] {
  const f16 = globalThis.Float16Array ?? Uint16Array;
  const [bf16, fp8, bf8] = [Uint16Array, Uint8Array, Uint8Array];
  const classes = { f32: Float32Array, f16, bf16, fp8, bf8, i8: Int8Array, i32: Int32Array, i64: BigInt64Array };
  return new classes[dtype](buffer) as Arrays[T];
}

export function count(shape: readonly number[]): number {
  return shape.reduce((all, size) => all * size, 1);
}

/** Whether it is row-major, without gaps. */
export function isGapless({ shape, strides }: Required<Layout>): boolean {
  return shape.every((size, axis) => size === 1 || strides[axis] === count(shape.slice(axis + 1)));
}

/** The elements of `from` that a layout names, in row-major order. They may share its memory. */
export function gather<A extends Elements>(from: A, layout: Required<Layout>): A {
  const { shape, strides, offset } = layout;
  if (isGapless(layout)) return from.subarray(offset, offset + count(shape)) as A;
  // Not its own constructor, which under Node may be `Buffer`.
  const to = new (globalThis as unknown as Record<string, new (length: number) => A>)[kindOf(from)]!(count(shape));
  let next = 0;
  const copy = (axis: number, first: number): void => {
    const [size, stride, isLast] = [shape[axis]!, strides[axis]!, axis === shape.length - 1];
    for (let index = 0, at = first; index < size; index++, at += stride) {
      if (isLast) to[next++] = from[at]!;
      else copy(axis + 1, at);
    }
  };
  if (to.length > 0) copy(0, offset);
  return to;
}
