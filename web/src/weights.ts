// Quantised and sparse weights. Only these pass through the wasm's memory, to be packed.

import { type DType, type HostInput, kindOf, unpack } from "./arrays.js";
import type { Context } from "./context.js";
import { AnygemmError } from "./errors.js";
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
export type GgufFormat = "q4_0" | "q8_0" | "q4_k" | "q6_k";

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

function expect<T>(name: string, array: T, kind: string): T {
  if (kindOf(array) === kind) return array;
  throw new AnygemmError("invalid-argument", `${name} must be a ${kind}, not ${kindOf(array)}`);
}

/** @internal */
export async function uploadWeights(context: Context, source: WeightsSource): Promise<Weights> {
  const given = { ...source };
  if (!given.format || !["values", "blocks", "codes"].some((key) => key in given)) {
    throw new AnygemmError("invalid-argument", "weights need a format, and values, blocks or codes");
  }
  const format = JSON.parse(print(typeof given.format === "string" ? { name: given.format } : { ...given.format }));
  const values = "values" in given ? unpack(given.values, "values") : undefined;
  const layout = place(values?.layout ?? { dtype: "f32", shape: "shape" in given ? given.shape : [] });
  let packed: Uint8Array;
  if ("codes" in given) {
    const [codes, scales] = [expect("codes", given.codes, "Uint8Array"), expect("scales", given.scales, "Float32Array")];
    const zeros = given.zeros && expect("zeros", given.zeros, "Uint8Array");
    packed = pack({ kind: "codes", layout, format }, codes, scales, zeros);
  } else if (values) {
    packed = pack({ kind: "values", layout, format }, values.bytes);
  } else {
    const blocks = expect("blocks", (given as { blocks: Uint8Array }).blocks, "Uint8Array");
    packed = pack({ kind: "blocks", layout, format }, blocks);
  }
  return new Weights(new Storage(context, await context.allocate(packed), true), layout.dtype, layout.shape, format);
}
