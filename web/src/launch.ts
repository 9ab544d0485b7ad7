import type { AnyDType, DType } from "./arrays.js";
import type { Context } from "./context.js";
import type { AnygemmError } from "./errors.js";
import { damageIn, firstOf, noteWrite, type Region, share, type Verdict } from "./failures.js";
import type { Kernel } from "./kernel.js";
import { type Dispatch, type Program, record, submit } from "./program.js";
import type { Storage, Tensor } from "./tensor.js";

/** @internal */
export interface Bound {
  readonly context: Context;
  readonly kernel: Kernel;
  readonly out: Tensor<AnyDType>;
  readonly program: Program;
  readonly dispatches: readonly Dispatch[];
  /** On all that was made for it. */
  readonly verdict: Verdict;
  readonly reads: readonly Region[];
  /** All that it reads and writes. */
  readonly uses: readonly Storage[];
  /** Throws once its plan has been disposed. */
  readonly checkPlan: () => void;
}

/** A product, a lookup or a copy that is compiled and bound to its tensors. It can run again and again, and then allocates nothing. */
export class Launch<T extends AnyDType = DType> {
  /** The kernel that it takes. */
  readonly kernel: Kernel;
  /** Where the result goes. */
  readonly out: Tensor<T>;
  readonly #bound: Bound;
  #lastError: AnygemmError | undefined;

  /** @internal */
  constructor(bound: Bound) {
    this.kernel = bound.kernel;
    this.out = bound.out as Tensor<T>;
    this.#bound = bound;
  }

  /** Queues the product, without waiting for it. If it fails, so do the calls that read `out`, or else `finish`. */
  submit(): void {
    const { context, program, dispatches, reads, out, verdict } = this.#live();
    const submitted = context.watch(() => submit(context.device, program, dispatches));
    const own = firstOf([verdict, submitted.verdict]).then((error) => error && this.#once(error));
    const inherited = damageIn(reads);
    noteWrite(out.region, { own, inherited }, false);
    context.unreported.add(firstOf([own, inherited]));
  }

  /** Submissions that fail alike have one error, so that it is reported once. */
  #once(error: AnygemmError): AnygemmError {
    if (this.#lastError?.message !== error.message) this.#lastError = error;
    return this.#lastError;
  }

  /** Adds the product to your encoder or pass, and submits nothing. It replaces a pass's pipeline and group 0. */
  record(target: GPUCommandEncoder | GPUComputePassEncoder): void {
    const { dispatches, uses, out } = this.#live();
    record(target, dispatches);
    share(out.storage.buffer);
    // The page submits when it likes, and must then get an error for a disposed input, not another result's values.
    for (const storage of uses) storage.forbidReuse();
  }

  #live(): Bound {
    const bound = this.#bound;
    bound.checkPlan();
    bound.context.check();
    for (const storage of bound.uses) storage.check();
    return bound;
  }
}
