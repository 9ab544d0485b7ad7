import type { DType } from "./arrays.js";
import type { Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import { damageIn, firstOf, noteWrite, type Region, share } from "./failures.js";
import type { Kernel } from "./kernel.js";
import type { Launch } from "./planner.js";
import { type Dispatch, record, submit } from "./program.js";
import { DISPOSE, type Storage, type Tensor } from "./tensor.js";

/** @internal */
export interface Bound {
  readonly context: Context;
  readonly launch: Launch;
  readonly dispatches: readonly Dispatch[];
  readonly reads: readonly Region[];
  readonly writes: Region;
  /** All that it reads and writes, and those among them that it made. */
  readonly uses: readonly Storage[];
  readonly owns: readonly Storage[];
}

/** A product that is compiled and bound to its tensors. It can run again and again, and then allocates nothing. */
export class Plan<T extends DType = DType> {
  /** The kernel that was chosen. */
  readonly kernel: Kernel;
  /** Where the result goes. */
  readonly out: Tensor<T>;
  #bound: Bound | undefined;
  #lastError: AnygemmError | undefined;

  /** @internal */
  constructor(kernel: Kernel, out: Tensor<T>, bound: Bound) {
    this.kernel = kernel;
    this.out = out;
    this.#bound = bound;
  }

  /** Queues the product, without waiting for it. If it fails, so do the calls that read `out`, or else `finish`. */
  submit(): void {
    const { context, launch, dispatches, reads, writes } = this.#live();
    const { verdict } = context.watch(() => submit(context.device, launch, dispatches));
    const outcome = { own: verdict.then((error) => error && this.#once(error)), inherited: firstOf(reads.map(damageIn)) };
    noteWrite(writes, outcome, false);
    context.unreported.add(firstOf([outcome.own, outcome.inherited]));
  }

  /** Submissions that fail alike have one error, so that it is reported once. */
  #once(error: AnygemmError): AnygemmError {
    if (this.#lastError?.message !== error.message) this.#lastError = error;
    return this.#lastError;
  }

  /** Adds the product to your encoder or pass, and submits nothing. It replaces a pass's pipeline and group 0. */
  record(target: GPUCommandEncoder | GPUComputePassEncoder): void {
    const { dispatches, writes } = this.#live();
    record(target, dispatches);
    share(writes.buffer);
  }

  #live(): Bound {
    if (!this.#bound) throw new AnygemmError("invalid-argument", "the plan has been disposed");
    this.#bound.context.check();
    for (const storage of this.#bound.uses) storage.check();
    return this.#bound;
  }

  /** Frees what the plan made: its workspace, its copies of host arrays, and `out` unless you gave it. */
  dispose(): void {
    for (const storage of this.#bound?.owns ?? []) storage.dispose();
    this.#bound = undefined;
  }

  [DISPOSE](): void {
    this.dispose();
  }
}
