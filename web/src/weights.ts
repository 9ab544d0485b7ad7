// Quantised and sparse weights. Only these pass through the wasm's memory, to be packed.

import { type AnyDType, type HostInput, unpack } from "./arrays.js";
import type { Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import { ANY, BOOLEAN, either, fieldsOf, kindOf, LABELS, nullable, NUMBER, type Rule, STRING } from "./fields.js";
import { pack, place, print } from "./planner.js";
import { DISPOSE, Storage } from "./tensor.js";

/** A weight is `scale · (code − zero)`, with a scale for each group of neighbours along k. */
export interface CodeFormat {
  readonly bits: 4 | 8;
  /** A multiple of 16, up to 256. The default is all of k. */
  readonly group?: number;
  /** Whether each group has its own zero. Otherwise that is the middle code, 8 or 128. */
  readonly zeros?: boolean;
  /** The default is f16. */
  readonly scaleType?: "f16" | "bf16" | "f32";
}

/** The same, with codes of 2 bits too. */
export type AnyCodeFormat = Omit<CodeFormat, "bits"> & { readonly bits: 2 | 4 | 8 };

/** Codes that stand for floats, in groups of 64, 128, 32 and 16. The first two take another group as in `nf4-g32` or `fp8-column`. */
export type FloatFormat = `${"nf4" | "fp8"}${"" | "-column" | `-g${number}`}` | "mxfp4" | "nvfp4";

/** The commonest of GGUF's block formats, to which floats can be rounded. */
export type GgufFormat = "q4_0" | "q8_0" | "q4_k" | "q6_k";

/** Any of GGUF's block formats. Later releases may add to them. */
export type GgufType =
  | GgufFormat
  | `q${"4_1" | "5_0" | "5_1" | "2_k" | "3_k" | "5_k"}`
  | `iq${"1_s" | "1_m" | "2_xxs" | "2_xs" | "2_s" | "3_xxs" | "3_s" | "4_nl" | "4_xs"}`
  | "tq1_0"
  | "tq2_0"
  | "mxfp4"
  | "nvfp4";

/** What weights are made from. Their shape is [k, n], or that of a batch of such. */
export type WeightsSource =
  | {
      /** Rounded to the nearest weights of `format`. */
      readonly values: HostInput;
      readonly format: AnyCodeFormat | GgufFormat | "q5_0";
    }
  | {
      /** f16, bf16 or i8. Of each four along k, `sparse` demands two zeros, and `pruned` keeps the two largest. */
      readonly values: HostInput;
      readonly format: "sparse" | "pruned";
    }
  | {
      /** The bytes of a GGUF tensor. */
      readonly blocks: Uint8Array;
      readonly format: GgufType;
      readonly shape: readonly number[];
      /** Of `nvfp4`: what multiplies all the weights, or those of each matrix. */
      readonly outerScale?: number | Float32Array;
    }
  | {
      /** Unsigned, one column of k after another. Those of 2 or 4 bits share a byte, with the first k lowest. */
      readonly codes: Uint8Array;
      /** One for each group, column after column. */
      readonly scales: Float32Array;
      /** The same, if the format has zeros. They are codes, or floats that the type of the scales holds. */
      readonly zeros?: Uint8Array | Float32Array;
      readonly format: AnyCodeFormat | FloatFormat;
      readonly shape: readonly number[];
      /** For one matrix whose groups aren't neighbours, as under GPTQ's act-order: the group of each k. */
      readonly groupIndices?: Int32Array;
      /** As for blocks. */
      readonly outerScale?: number | Float32Array;
    };

/** Which columns of each matrix become the first of two weights, and which the second. */
export type Split = "halves" | "alternate-columns";

/** Packed weights on the GPU, to be the B or the UP of products, or the table of a lookup. */
export class Weights {
  readonly shape: readonly number[];
  /** @internal */
  readonly storage: Storage;
  /** @internal The type of the values that they were made from. */
  readonly dtype: AnyDType;
  /** @internal Rust's `Format`. */
  readonly format: object;

  /** @internal */
  constructor(storage: Storage, dtype: AnyDType, shape: readonly number[], format: object) {
    this.shape = Object.freeze(shape);
    this.storage = storage;
    this.dtype = dtype;
    this.format = format;
  }

  /** Frees their memory. */
  dispose(): void {
    this.storage.dispose();
  }

  [DISPOSE](): void {
    this.dispose();
  }
}

/** The fields of every kind of source. */
interface Given {
  readonly format?: AnyCodeFormat | string;
  readonly values?: HostInput;
  readonly blocks?: Uint8Array;
  readonly codes?: Uint8Array;
  readonly scales?: Float32Array;
  readonly zeros?: Uint8Array | Float32Array;
  readonly shape?: readonly number[];
  readonly groupIndices?: Int32Array;
  readonly outerScale?: number | Float32Array;
  readonly split?: Split;
}

const SPLIT: Rule = ['"halves" or "alternate-columns"', (value) => value === "halves" || value === "alternate-columns"];
const BYTES: Rule = ["a Uint8Array", (value) => kindOf(value) === "Uint8Array"];
const FLOATS: Rule = ["a Float32Array", (value) => kindOf(value) === "Float32Array"];
const INDICES: Rule = ["an Int32Array", (value) => kindOf(value) === "Int32Array"];
const SOURCE_RULES = {
  format: ANY,
  values: ANY,
  blocks: BYTES,
  codes: BYTES,
  scales: FLOATS,
  zeros: nullable(either(BYTES, FLOATS)),
  shape: ANY,
  groupIndices: INDICES,
  outerScale: either(NUMBER, FLOATS),
  split: SPLIT,
  ...LABELS,
};
const FORMAT_RULES = { bits: NUMBER, group: nullable(NUMBER), zeros: BOOLEAN, scaleType: nullable(STRING) };

function refuse(message: string): never {
  throw new AnygemmError("invalid-argument", message);
}

/** @internal */
export async function uploadWeights(context: Context, source: WeightsSource): Promise<Weights | Weights[]> {
  const given = Object(source) as Given;
  const [kind, other] = (["values", "blocks", "codes"] as const).filter((key) => given[key] !== undefined);
  if (!given.format || !kind) refuse("weights need a format, and values, blocks or codes");
  if (other) refuse(`weights come from ${kind} or from ${other}, not from both`);
  const { blocks, codes, scales, zeros, shape, groupIndices, outerScale, split } = fieldsOf(given, "the source of weights", SOURCE_RULES);
  if (codes && !scales) refuse("scales must be a Float32Array beside codes");
  if (!codes && (scales || zeros || groupIndices)) refuse(`scales, zeros and groupIndices belong to codes, not to ${kind}`);
  if (kind === "values" && outerScale !== undefined) refuse("outerScale belongs to codes or blocks, not to values");

  const named = typeof given.format === "string" ? { name: given.format } : fieldsOf(given.format, "format", FORMAT_RULES);
  const format = JSON.parse(print(named));
  const values = kind === "values" ? unpack(given.values!, "values") : undefined;
  const layout = place(values?.layout ?? { dtype: "f32", shape: shape ?? [] });
  if (values && shape !== undefined && print(shape) !== print(layout.shape)) {
    throw new AnygemmError("shape", `the shape of weights is that of their values, ${print(layout.shape)}`);
  }
  const [name, ...parts] = pack({ kind, layout, format, split }, values?.bytes ?? blocks ?? codes!, {
    scales,
    ...(kindOf(zeros) === "Float32Array" ? { floatZeros: zeros as Float32Array } : { zeros: zeros as Uint8Array }),
    groupIndices,
    outerScales: outerScale === undefined || typeof outerScale === "object" ? outerScale : Float32Array.of(Number(outerScale)),
  });
  const ofPart = layout.shape.with(-1, layout.shape.at(-1)! / parts.length);
  const upload = (packed: Uint8Array): Weights => new Weights(new Storage(context, context.createBuffer(packed), packed.length), layout.dtype, ofPart, { name });
  const made = await context.settle(context.watch(() => parts.map(upload)));
  return split ? made : made[0]!;
}
