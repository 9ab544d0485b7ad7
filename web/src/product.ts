// A product as the caller writes it, and as the planner is asked for it.

import { type DType, type HostInput, type TypeOf, unpack } from "./arrays.js";
import { bufferSize, type Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import type { Region } from "./failures.js";
import { ANY, BOOLEAN, expect, fieldsOf, nullable, NUMBER, type Rule, STRING } from "./fields.js";
import type { Kernel, Schedule } from "./kernel.js";
import { place, print } from "./planner.js";
import { type Storage, Tensor } from "./tensor.js";
import { Weights } from "./weights.js";

/** An array on the host or on the GPU. */
export type Input = HostInput | Tensor;

/** The other terms of `activation(alpha · scaleA · scaleB · A·B + beta · C + bias)`, and its kernel. */
export interface Options {
  readonly alpha?: number;
  /** It broadcasts to the result's shape, and may be `out` itself. */
  readonly c?: Input;
  /** It scales `c`. The default is 1. */
  readonly beta?: number;
  /** It broadcasts to the result, and has one value for each column, for each row, or for all. */
  readonly bias?: Input;
  readonly activation?: "relu" | "gelu" | "gelu-tanh" | "silu";
  /** f32: one value, or one for each row. */
  readonly scaleA?: Input | number;
  /** f32: one value, or one for each column. */
  readonly scaleB?: Input | number;
  /** For fp8 and bf8: `scaleA` is [m, ⌈k/128⌉], and `scaleB` is [⌈k/128⌉, ⌈n/128⌉]. */
  readonly blockScaled?: boolean;
  /** G + 1 offsets of i32. Rows `groups[g]` to `groups[g + 1]` of A are multiplied by matrix g of B. */
  readonly groups?: Input;
  /** The tensor to write. Otherwise one is made. */
  readonly out?: Tensor;
  /** The default is A's type, but bf16 for 8-bit floats. i8 gives i32, or f32 if it is scaled or meets floats. */
  readonly outType?: DType;
  /** Considers only kernels with this schedule. */
  readonly schedule?: Schedule;
  /** Considers only the kernel of this name, or takes exactly one of those that `kernels` lists. */
  readonly kernel?: string | Kernel;
}

/**
 * Options of the type `O`. TypeScript lets a literal have unknown fields where it infers the literal's type,
 * so one that has any is held against `Options` itself.
 */
export type KnownOptions<O> = [keyof O] extends [keyof Options] ? O : Options;

type DefaultOutput<T> = T extends "fp8" | "bf8" ? "bf16" : T extends "i8" ? "i32" | "f32" : T;

/** The type of the result's elements. */
export type OutputOf<A, O> = O extends { out: Tensor<infer T> }
  ? T
  : O extends { outType: infer T extends DType }
    ? T
    : [keyof O & ("out" | "outType")] extends [never]
      ? DefaultOutput<TypeOf<A>> & DType
      : DType;

/** The role of each array in a launch: Rust's `Slot::name`. */
const ROLES = {
  a: "a",
  b: "b",
  c: "c",
  out: "d",
  bias: "bias",
  scaleA: "scale_a",
  scaleB: "scale_b",
  groups: "offsets",
} as const;

/** What a binding holds. */
export type Role = (typeof ROLES)[keyof typeof ROLES] | "workspace" | "spare";

const SCALE: Rule = ["a number or an array", (value) => !Number.isNaN(value)];

const RULES: Record<keyof Options, Rule> = {
  alpha: NUMBER,
  c: ANY,
  beta: NUMBER,
  bias: ANY,
  activation: nullable(STRING),
  scaleA: SCALE,
  scaleB: SCALE,
  blockScaled: BOOLEAN,
  groups: ANY,
  out: ANY,
  outType: nullable(STRING),
  schedule: nullable(STRING),
  kernel: ["a name, or one of those that `kernels` lists", (value) => typeof value === "string" || typeof value === "object"],
};

/** Rust's `Wanted`. The other fields of a whole description only tell what follows from these. */
function wantedKernel(kernel: Options["kernel"]): object | undefined {
  if (typeof kernel === "string") return { name: kernel };
  if (!kernel) return undefined;
  const { name, swapped, split } = kernel;
  const wanted = "tile" in kernel && swapped !== undefined && split !== undefined ? { name, swapped, split } : kernel;
  fieldsOf(wanted, "kernel", { name: STRING, swapped: nullable(BOOLEAN), split: ANY });
  const isSliced = typeof split === "object" && split !== null;
  if (!isSliced) expect("split", split, nullable(['"none" or { slices }', STRING[1]]));
  return { name, swapped, split: isSliced ? fieldsOf(split, "split", { slices: NUMBER }) : split };
}

/** @internal */
export interface Product {
  /** Rust's `Request`. Equal requests have equal plans. */
  readonly request: string;
  readonly operands: ReadonlyMap<Role, Storage | Uint8Array>;
  /** The tensors on which the result depends. */
  readonly reads: readonly Region[];
  readonly out: Tensor | undefined;
}

/** @internal */
export function describeProduct(context: Context, a: Input, b: Input | Weights, given?: Options): Product {
  const options = fieldsOf(given ?? {}, "the options", RULES);
  const request: Record<string, unknown> = { ...options, a, b };
  request.kernel = wantedKernel(options.kernel);
  const operands = new Map<Role, Storage | Uint8Array>();
  const described: object[] = [];
  const reads: Region[] = [];
  const spaces: unknown[] = [];
  const space = (memory: unknown): number => (spaces.includes(memory) ? spaces.indexOf(memory) : spaces.push(memory) - 1);

  for (const [name, role] of Object.entries(ROLES)) {
    const input = request[name] as Input | Weights | number | undefined;
    delete request[name];
    if (input === undefined && name !== "a" && name !== "b") continue;
    if (input instanceof Tensor || input instanceof Weights) {
      const { storage, dtype, shape } = input;
      if (storage.context.device !== context.device) {
        throw new AnygemmError("invalid-argument", `${name} is on another device`);
      }
      const [strides, offset, format] = input instanceof Tensor ? [input.strides, input.offset] : [undefined, 0, input.format];
      described.push({ role, layout: { dtype, shape, strides, offset }, format, space: space(storage.buffer), bytes: storage.buffer.size });
      operands.set(role, storage);
      const isRead = name === "c" ? request.beta !== 0 : name !== "out";
      if (isRead && input instanceof Tensor) reads.push(input.region);
    } else if (name === "out") {
      throw new AnygemmError("invalid-argument", "out must be a tensor");
    } else {
      const { bytes, layout } = unpack(typeof input === "number" && name.startsWith("scale") ? Float32Array.of(input) : (input as HostInput), name);
      described.push({ role, layout: place(layout), space: space(bytes), bytes: bufferSize(bytes.length) });
      operands.set(role, bytes);
    }
  }
  return { request: print({ ...request, operands: described }), operands, reads, out: options.out };
}
