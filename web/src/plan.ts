import type { AnyDType, DType } from "./arrays.js";
import type { Pipeline } from "./compiler.js";
import type { Pending } from "./context.js";
import type { Engine } from "./engine.js";
import { AnygemmError } from "./errors.js";
import { firstOf } from "./failures.js";
import { type Bound, Launch } from "./launch.js";
import type { Entry } from "./linker.js";
import type { Args } from "./options.js";
import type { HeldPlan } from "./planner.js";
import { buffersOf, onGpu, type Product, readsOf, type Resident, type Terms, withArgs } from "./product.js";
import { bind } from "./program.js";
import { DISPOSE, type Storage } from "./tensor.js";
import { PlanWorkspace } from "./workspace.js";

/** Tells the launches of one plan from those of another. */
let plansHeld = 0;

/** @internal What the launches of a plan share. */
export class Compiled {
  /** Its copies of host arrays, and `out` unless that was given. */
  readonly owns: Storage[] = [];
  readonly #engine: Engine;
  readonly #number = plansHeld++;
  readonly #workspace: PlanWorkspace;
  readonly #pipelines = new Map<number, Pending<Pipeline>>();
  #held: HeldPlan | undefined;

  constructor(engine: Engine, request: string) {
    engine.context.check();
    this.#engine = engine;
    this.#workspace = new PlanWorkspace(engine.context);
    this.#held = engine.planner.plan(request);
  }

  #live(): HeldPlan {
    if (!this.#held) throw new AnygemmError("invalid-argument", "the plan has been disposed");
    return this.#held;
  }

  readonly check = (): void => void this.#live();

  /** Compiles all its kernels side by side, in the background. A `matmul` of the product then needn't wait for its own either. */
  async prepare({ request }: Product): Promise<void> {
    const { planner, compiler } = this.#engine;
    const kernels = new Set([...planner.kernelsOf(this.#live()), ...planner.matmul(request).lowered.passes.map((it) => it.kernel)]);
    await Promise.all([...kernels].map(async (kernel) => this.#pipelines.set(kernel, await compiler.prepare(kernel))));
  }

  entry({ request }: Product): Entry {
    const { planner, linker } = this.#engine;
    return linker.entry(this.#number + request, () => planner.launch(this.#live(), request));
  }

  /** Takes the buffers of `operands` now, and gives what binds them once the plan is prepared. */
  binder(entry: Entry, operands: Resident, settings: Terms["settings"]): () => Bound {
    const { context, linker } = this.#engine;
    const workspace = this.#workspace.reserve(entry.lowered.workspaceBytes);
    const [buffers, reads] = [buffersOf(operands, workspace?.value), readsOf({ operands, settings })];
    const uses = Object.values(operands).map((it) => it.storage);
    return () => {
      const { value: [program, dispatches], verdict: own } = context.watch(() => {
        const linked = linker.program(entry, (kernel) => this.#pipelines.get(kernel)!);
        return [linked, bind(context.device, linked.value, buffers)] as const;
      });
      const verdict = firstOf([program.verdict, workspace?.verdict, own]);
      return { context, kernel: entry.kernel!, out: operands.out, program: program.value, dispatches, verdict, reads, uses, checkPlan: this.check };
    };
  }

  bind(planned: Terms, args: object): Bound {
    this.check();
    const { context } = this.#engine;
    const product = withArgs(context, planned, args);
    const entry = this.entry(product);
    const operands = product.operands as Resident;
    const out = product.settings.withinOut ? operands.out.placed(entry.output) : operands.out;
    return this.binder(entry, { ...operands, out }, product.settings)();
  }

  dispose(): void {
    for (const storage of this.owns) storage.dispose();
    this.#workspace.dispose();
    this.#held?.free();
    this.#held = undefined;
  }
}

/** @internal Host arrays are copied before it first waits. */
export async function makePlan<T extends AnyDType, A extends object>(engine: Engine, product: Product): Promise<Plan<T, A>> {
  const [{ context }, { settings }] = [engine, product];
  const compiled = new Compiled(engine, product.request);
  try {
    const entry = compiled.entry(product);
    const { value: operands, verdict } = context.watch(() => onGpu(context, product, entry.output, compiled.owns));
    const bindFirst = compiled.binder(entry, operands, settings);
    await compiled.prepare(product);
    const bound = bindFirst();
    return new Plan(await context.settle({ value: bound, verdict: firstOf([verdict, bound.verdict]) }), compiled, { operands, settings });
  } catch (error) {
    compiled.dispose();
    throw error;
  }
}

/** The compiled kernels for a product and for any smaller one of its types. It is itself the launch on the arrays that it was made from. */
export class Plan<T extends AnyDType = DType, A extends object = Args<T>> extends Launch<T> {
  readonly #compiled: Compiled;
  readonly #planned: Terms;

  /** @internal */
  constructor(bound: Bound, compiled: Compiled, planned: Terms) {
    super(bound);
    this.#compiled = compiled;
    this.#planned = planned;
  }

  /**
   * The launch with these arguments in the place of the plan's. It neither plans nor compiles, and needs no disposing.
   * Without an `out`, it writes the first rows, columns and matrices of the plan's.
   */
  with(args: A): Launch<T> {
    return new Launch(this.#compiled.bind(this.#planned, args));
  }

  /** Ends all its launches, and frees what the plan made: its workspace, its copies of host arrays, and `out` unless you gave it. */
  dispose(): void {
    this.#compiled.dispose();
  }

  [DISPOSE](): void {
    this.dispose();
  }
}
