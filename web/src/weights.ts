// Quantised and sparse weights. Only these pass through the wasm's memory, to be packed.

import { type DType, type HostInput, unpack } from "./arrays.js";
import type { Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import { ANY, BOOLEAN, fieldsOf, kindOf, nullable, NUMBER, type Rule, STRING } from "./fields.js";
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

/** One of GGUF's block formats. */
export type GgufFormat = "q4_0" | "q5_0" | "q8_0" | "q4_k" | "q6_k";

/** What weights are made from. Their shape is [k, n], or that of a batch of such. */
export type WeightsSource =
  | {
      /** Rounded to the nearest weights of `format`. */
      readonly values: HostInput;
      readonly format: CodeFormat | GgufFormat;
    }
  | {
      /** f16, bf16 or i8. Of each four along k, `sparse` demands two zeros, and `pruned` keeps the two largest. */
      readonly values: HostInput;
      readonly format: "sparse" | "pruned";
    }
  | {
      /** The bytes of a GGUF tensor. */
      readonly blocks: Uint8Array;
      readonly format: GgufFormat;
      readonly shape: readonly number[];
    }
  | {
      /** Unsigned, one column of k after another. Two of 4 bits share a byte, with the even k in the low nibble. */
      readonly codes: Uint8Array;
      /** One for each group, column after column. */
      readonly scales: Float32Array;
      /** The same, if the format has zeros. */
      readonly zeros?: Uint8Array;
      readonly format: CodeFormat;
      readonly shape: readonly number[];
    };

/** Packed weights on the GPU, to be the B of products. */
export class Weights {
  readonly shape: readonly number[];
  /** @internal */
  readonly storage: Storage;
  /** @internal The type of the values that they were made from. */
  readonly dtype: DType;
  /** @internal Rust's `Format`. */
  readonly format: object;

  /** @internal */
  constructor(storage: Storage, dtype: DType, shape: readonly number[], format: object) {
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
  readonly format?: CodeFormat | string;
  readonly values?: HostInput;
  readonly blocks?: Uint8Array;
  readonly codes?: Uint8Array;
  readonly scales?: Float32Array;
  readonly zeros?: Uint8Array;
  readonly shape?: readonly number[];
}

const BYTES: Rule = ["a Uint8Array", (value) => kindOf(value) === "Uint8Array"];
const FLOATS: Rule = ["a Float32Array", (value) => kindOf(value) === "Float32Array"];
const SOURCE_RULES = { format: ANY, values: ANY, blocks: BYTES, codes: BYTES, scales: FLOATS, zeros: nullable(BYTES), shape: ANY };
const FORMAT_RULES = { bits: NUMBER, group: nullable(NUMBER), zeros: BOOLEAN, scaleType: nullable(STRING) };

function refuse(message: string): never {
  throw new AnygemmError("invalid-argument", message);
}

/** @internal */
export async function uploadWeights(context: Context, source: WeightsSource): Promise<Weights> {
  const given = Object(source) as Given;
  const [kind, other] = (["values", "blocks", "codes"] as const).filter((key) => given[key] !== undefined);
  if (!given.format || !kind) refuse("weights need a format, and values, blocks or codes");
  if (other) refuse(`weights come from ${kind} or from ${other}, not from both`);
  const { blocks, codes, scales, zeros, shape } = fieldsOf(given, "the source of weights", SOURCE_RULES);
  if (codes && !scales) refuse("scales must be a Float32Array beside codes");
  if (!codes && (scales || zeros)) refuse(`scales and zeros belong to codes, not to ${kind}`);

  const named = typeof given.format === "string" ? { name: given.format } : fieldsOf(given.format, "format", FORMAT_RULES);
  const format = JSON.parse(print(named));
  const values = kind === "values" ? unpack(given.values!, "values") : undefined;
  const layout = place(values?.layout ?? { dtype: "f32", shape: shape ?? [] });
  if (values && shape !== undefined && print(shape) !== print(layout.shape)) {
    throw new AnygemmError("shape", `the shape of weights is that of their values, ${print(layout.shape)}`);
  }
  const packed = pack({ kind, layout, format }, values?.bytes ?? blocks ?? codes!, scales, zeros);
  return new Weights(new Storage(context, await context.allocate(packed), true), layout.dtype, layout.shape, format);
}
