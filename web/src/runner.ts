// Takes a `matmul` from its description to the queue.

import { bufferSize, WORD } from "./context.js";
import type { Engine } from "./engine.js";
import { damageIn, firstOf, isShared, noteWrite, type Outcome, report, reportEarlier, type Verdict } from "./failures.js";
import type { Entry } from "./linker.js";
import type { Placed } from "./planner.js";
import { type AnyTensor, buffersOf, isResident, onGpu, type Operand, type Product, readsOf } from "./product.js";
import { bind, type Program, submit } from "./program.js";
import { Storage, Tensor } from "./tensor.js";
import { Workspace } from "./workspace.js";

/** After so many products whose promises don't wait for WebGPU, one does, so that a loop of them lets the page go on. */
const MOST_UNWATCHED = 63;

export class Runner {
  readonly #engine: Engine;
  readonly #workspace: Workspace;
  #unwatched = 0;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#workspace = new Workspace(engine.context);
  }

  /**
   * Submits the product before it returns, which keeps it in order with the page's own use of the queue.
   * The result is the caller's. The promise tells whether WebGPU accepted the product: there is none if it must.
   */
  run(product: Product): [AnyTensor, Promise<void> | undefined] {
    const { context, planner, compiler, linker } = this.#engine;
    const entry = linker.entry(product.request, () => planner.matmul(product.request));
    const reused = product.out ? undefined : this.#reuse(entry);
    const made = reused ? [reused.storage] : [];
    try {
      const workspace = this.#workspace.reserve(entry.lowered.workspaceBytes);
      const program = linker.program(entry, (kernel) => compiler.pipeline(kernel));
      const launch = (): AnyTensor => this.#launch(product, program.value, reused ?? entry.output, workspace?.value, made);
      const doubts = [program, workspace].flatMap((it) => (it?.isValid === false ? it.verdict : []));
      let result: AnyTensor;
      let own: Verdict | undefined;
      if (doubts.length === 0 && hasValidBuffers(product, reused) && this.#unwatched++ < MOST_UNWATCHED) {
        result = launch();
      } else {
        const { value, verdict } = context.watch(launch);
        [result, own] = [value, doubts.length === 0 ? verdict : firstOf([...doubts, verdict])];
        this.#unwatched = 0;
      }
      const outcome = { own, inherited: damageIn(readsOf(product)) };
      noteWrite(result.region, outcome, true);
      if (!product.out) made.splice(made.indexOf(result.storage), 1);
      const accept = (): void => {
        if (!product.out) result.storage.allowReuse();
      };
      if (own || outcome.inherited) return [result, this.#accepted(outcome).then(accept)];
      accept();
      return [result, undefined];
    } finally {
      for (const storage of made) storage.dispose();
    }
  }

  #reuse({ output }: Entry): AnyTensor | undefined {
    const { context } = this.#engine;
    const buffer = context.pool.take(bufferSize(output.span[1]));
    return buffer && new Tensor(new Storage(context, buffer, output.span[1]), output);
  }

  /** Without an `out`, it writes `result`, which is a reused tensor or the layout of a new one. What it allocates is added to `made`. */
  #launch(product: Product, program: Program, result: AnyTensor | Placed, workspace: GPUBuffer | undefined, made: Storage[]): AnyTensor {
    const { context } = this.#engine;
    const operands = onGpu(context, product, result, made);
    const dispatches = bind(context.device, program, buffersOf(operands, workspace));
    submit(context.device, program, dispatches, result instanceof Tensor ? clearUnwritten(context.device, product, result) : undefined);
    return operands.out;
  }

  async #accepted(outcome: Outcome): Promise<void> {
    const [own, inherited] = await Promise.all([outcome.own, outcome.inherited]);
    this.#engine.context.check();
    if (own) report(own);
    if (inherited) reportEarlier(inherited);
  }

  dispose(): void {
    this.#workspace.dispose();
  }
}

/**
 * Whether the product allocates nothing, and the page has had no chance to destroy or map any of its buffers. With a valid
 * program it then needs no error scopes, whose answer takes several times as long as all else: the planner has checked the rest.
 */
function hasValidBuffers(product: Product, reused: AnyTensor | undefined): boolean {
  const isIntact = (it: Operand): boolean => isResident(it) && !isShared(it.storage.buffer);
  return (product.out ?? reused) !== undefined && Object.values(product.operands).every(isIntact);
}

/** Gives a reused buffer the zeros of a new one, where the product writes nothing: in rows of no group, and in its padding. */
function clearUnwritten(device: GPUDevice, product: Product, { region: { buffer, layout } }: AnyTensor): GPUCommandEncoder | undefined {
  const written = product.operands.groups ? 0 : layout.span[1];
  if (written === buffer.size) return undefined;
  const encoder = device.createCommandEncoder({ label: "anygemm" });
  encoder.clearBuffer(buffer, written - (written % WORD));
  return encoder;
}
