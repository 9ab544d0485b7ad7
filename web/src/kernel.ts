import type { DType } from "./arrays.js";

/** How a kernel's mainloop overlaps its loads with its products. */
export type Schedule = "basic" | "prefetch" | "double-buffer" | "vector";

/** What a kernel is. */
export interface Kernel {
  /** The name to ask for it by. It is the same for every layout and output type. */
  readonly name: string;
  readonly target: "wgsl";
  /** The precision of its inputs. */
  readonly precision: Exclude<DType, "i32">;
  readonly schedule: Schedule;
  /** The WGSL function that multiplies. */
  readonly instruction: string;
  /** The m, n and k of a workgroup's tile. */
  readonly tile: readonly [number, number, number];
  /** Tiles of A and B that shared memory holds at once. */
  readonly stages: number;
  /** Whether it multiplies 2:4 sparse weights. */
  readonly sparse: boolean;
  /** Its use of shared memory: sizes are in bytes, and packs in elements that move together. */
  readonly smem: {
    readonly layout: "plain" | "padded";
    readonly size_a: number;
    readonly size_b: number;
    readonly size: number;
    readonly pack_a: number;
    readonly pack_b: number;
  };
  /** Threads in a workgroup. */
  readonly threads: number;
  /** Whether it computes the transposed product, Dᵀ = BᵀAᵀ. */
  readonly swapped: boolean;
  /** Into how many slices it cuts the sum over k. */
  readonly split: "none" | { readonly slices: number };
}
