// A product as the caller writes it.

import type { AnyDType, DType, HostInput, TypeOf, WideIndices } from "./arrays.js";
import { ANY, BOOLEAN, expect, fieldsOf, nullable, NUMBER, type Rule, STRING } from "./fields.js";
import type { Kernel, Schedule } from "./kernel.js";
import { Tensor } from "./tensor.js";
import { Weights } from "./weights.js";

/** An array on the host or on the GPU. */
export type Input = HostInput | Tensor;

/** An array of i32 or i64. */
export type Indices = Input | WideIndices | Tensor<"i64">;

/** The other terms of `activation(alpha · scaleA · scaleB · A·B + beta · C + bias)`, and its kernel. */
export interface Options {
  readonly alpha?: number;
  /** It broadcasts to the result's shape, and may be `out` itself. */
  readonly c?: Input;
  /** It scales `c`. The default is 1. */
  readonly beta?: number;
  /** It broadcasts to the result, and has one value for each column, for each row, or for all. */
  readonly bias?: Input;
  readonly activation?: "relu" | "gelu" | "gelu-tanh" | "silu" | "sigmoid" | "tanh" | "squared-relu";
  /** What A and a dense B may be rounded to, where that is faster. The default is `exact`. */
  readonly compute?: "exact" | "tf32" | "split" | "f16" | "bf16" | "i8" | "fp8";
  /** f32: one value, or one for each row. */
  readonly scaleA?: Input | number;
  /** f32: one value, or one for each column. */
  readonly scaleB?: Input | number;
  /** For fp8 and bf8: `scaleA` is [m, ⌈k/128⌉], and `scaleB` is [⌈k/128⌉, ⌈n/128⌉]. */
  readonly blockScaled?: boolean;
  /** G + 1 offsets of i32. Rows `groups[g]` to `groups[g + 1]` of A are multiplied by matrix g of B. */
  readonly groups?: Input;
  /** UP, which is like B. Each element, after its activation, is multiplied by that of `alpha · scaleA · upScale · A·UP + upBias`. */
  readonly gateBy?: Input | Weights;
  /** What `bias` is to B. */
  readonly upBias?: Input;
  /** What `scaleB` is to B. */
  readonly upScale?: Input | number;
  /** [m, t], naming t of B's matrices for each row. A is [m, k] or [m, t, k], and the result is [m, t, n]. A route that is out of range gives zeros. */
  readonly routes?: Indices;
  /** [m, t]. The result is then the weighted sum of each row's t slots, [m, n]. */
  readonly routeWeights?: Input;
  /** The tensor to write. Otherwise one is made. */
  readonly out?: Tensor;
  /** The default is A's type, but bf16 for 8-bit floats. i8 gives i32, or f32 if it is scaled or meets floats. */
  readonly outType?: DType;
  /** Whether a row of the result must have the same bits whatever the other rows, and however many. */
  readonly invariant?: boolean;
  /** Considers only kernels with this schedule. */
  readonly schedule?: Schedule;
  /** Considers only the kernel of this name, or takes exactly one of those that `kernels` lists. */
  readonly kernel?: string | Kernel;
}

/** The options of `gpu.plan`. */
export interface PlanOptions extends Options {
  /** Launches have at least so many rows, and differ only in those. The plan then compiles less, and serves others perhaps slowly. */
  readonly minRows?: number;
}

/** What may differ from one launch of a plan to the next. Tensors have the types of the plan's, and at most their sizes. */
export interface Args<T extends AnyDType = DType> {
  readonly a?: Tensor;
  readonly b?: Tensor | Weights;
  readonly alpha?: number;
  readonly c?: Tensor;
  readonly beta?: number;
  readonly bias?: Tensor;
  readonly scaleA?: Tensor;
  readonly scaleB?: Tensor;
  readonly groups?: Tensor;
  readonly gateBy?: Tensor | Weights;
  readonly upBias?: Tensor;
  readonly upScale?: Tensor;
  readonly routes?: Tensor<AnyDType>;
  readonly routeWeights?: Tensor;
  readonly out?: Tensor<T>;
}

/** The options of `gpu.lookup`. */
export interface LookupOptions<T extends DType = DType> {
  /** The tensor to write. Otherwise one is made. */
  readonly out?: Tensor<T>;
  /** The default is the table's type, or f32 for weights. */
  readonly outType?: T;
}

/** What may differ from one launch of a lookup to the next. */
export interface LookupArgs<T extends DType = DType> {
  readonly indices?: Tensor<AnyDType>;
  readonly table?: Tensor | Weights;
  readonly out?: Tensor<T>;
}

/** What may differ from one launch of a copy to the next. */
export interface CopyArgs<T extends AnyDType = DType> {
  readonly from?: Tensor<T>;
  readonly out?: Tensor<T>;
}

/**
 * Options of the type `O`. TypeScript lets a literal have unknown fields where it infers the literal's type,
 * so one that has any is held against `All` itself.
 */
export type KnownOptions<O, All = Options> = [keyof O] extends [keyof All] ? O : All;

type DefaultOutput<T> = T extends "fp8" | "bf8" ? "bf16" : T extends "i8" ? "i32" | "f32" : T;

/** The type of the result's elements. */
export type OutputOf<A, O> = O extends { out: Tensor<infer T> }
  ? T
  : O extends { outType: infer T extends DType }
    ? T
    : [keyof O & ("out" | "outType")] extends [never]
      ? DefaultOutput<TypeOf<A>> & DType
      : DType;

const SCALE: Rule = ["a number or an array", (value) => !Number.isNaN(value)];

/** @internal */
export const RULES: Record<keyof Options, Rule> = {
  alpha: NUMBER,
  c: ANY,
  beta: NUMBER,
  bias: ANY,
  activation: nullable(STRING),
  compute: nullable(STRING),
  scaleA: SCALE,
  scaleB: SCALE,
  blockScaled: BOOLEAN,
  groups: ANY,
  gateBy: ANY,
  upBias: ANY,
  upScale: SCALE,
  routes: ANY,
  routeWeights: ANY,
  out: ANY,
  outType: nullable(STRING),
  invariant: BOOLEAN,
  schedule: nullable(STRING),
  kernel: ["a name, or one of those that `kernels` lists", (value) => typeof value === "string" || typeof value === "object"],
};

/** @internal */
export const PLAN_RULES: Record<keyof PlanOptions, Rule> = {
  ...RULES,
  minRows: ["a whole number of rows", (value) => Number.isInteger(value) && (value as number) >= 0 && (value as number) < 2 ** 31],
};

const TENSOR: Rule = ["a tensor", (value) => value instanceof Tensor];
const MATRIX: Rule = ["a tensor or weights", (value) => value instanceof Tensor || value instanceof Weights];

const ARGS_RULES: Record<keyof Args, Rule> = {
  a: TENSOR,
  b: MATRIX,
  alpha: NUMBER,
  c: TENSOR,
  beta: NUMBER,
  bias: TENSOR,
  scaleA: TENSOR,
  scaleB: TENSOR,
  groups: TENSOR,
  gateBy: MATRIX,
  upBias: TENSOR,
  upScale: TENSOR,
  routes: TENSOR,
  routeWeights: TENSOR,
  out: TENSOR,
};

const MOVE_RULES = {
  lookup: { indices: TENSOR, table: MATRIX, out: TENSOR } satisfies Record<keyof LookupArgs, Rule>,
  copy: { from: TENSOR, out: TENSOR } satisfies Record<keyof CopyArgs, Rule>,
};

/** @internal What is planned and launched as a product is, but multiplies nothing. */
export type Move = "lookup" | "copy";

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

/** @internal A plain copy, whose kernel is Rust's `Wanted`. */
export function checkOptions(given: Options | undefined, rules: typeof RULES): Record<string, unknown> {
  if (given === undefined || given === null) return {};
  const options = fieldsOf(given, "the options", rules);
  return { ...options, kernel: wantedKernel(options.kernel) };
}

/** @internal */
export function checkLookupOptions(given: LookupOptions | undefined): LookupOptions {
  return fieldsOf(given ?? {}, "the options", { out: ANY, outType: RULES.outType });
}

/** @internal */
export function checkArgs(given: object, move: Move | undefined): { out?: unknown } {
  return fieldsOf(given, "the arguments of a launch", move ? MOVE_RULES[move] : ARGS_RULES);
}
