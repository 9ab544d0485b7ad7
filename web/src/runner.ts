// Takes a product from its description to the queue.

import type { DeviceFacts } from "./adapter.js";
import { Cache } from "./cache.js";
import type { Compiler } from "./compiler.js";
import type { Context, Pending } from "./context.js";
import { damageIn, firstOf, noteWrite, type Outcome, report, reportEarlier } from "./failures.js";
import { Plan } from "./plan.js";
import { plan, type Planned } from "./planner.js";
import type { Product, Role } from "./product.js";
import { bind, link, prepare, type Program, submit } from "./program.js";
import { Storage, Tensor } from "./tensor.js";
import { Workspace } from "./workspace.js";

const MOST_PROGRAMS = 256;

interface Entry extends Planned {
  program?: Pending<Program> | undefined;
}

/** The memory of a product, but for its workspace. */
interface Staged {
  readonly result: Tensor;
  readonly storages: readonly Storage[];
  readonly buffers: Partial<Record<Role, GPUBuffer>>;
}

export class Runner {
  readonly #context: Context;
  readonly #compiler: Compiler;
  readonly #facts: DeviceFacts;
  readonly #entries = new Cache<Entry>(MOST_PROGRAMS);
  readonly #workspace: Workspace;

  constructor(context: Context, compiler: Compiler, facts: DeviceFacts) {
    this.#context = context;
    this.#compiler = compiler;
    this.#facts = facts;
    this.#workspace = new Workspace(context);
  }

  /**
   * Submits the product before it returns, which keeps it in order with the page's own use of the queue.
   * The result is the caller's. The promise tells whether WebGPU accepted the product.
   */
  run(product: Product): [Tensor, Promise<void>] {
    const [context, entry] = [this.#context, this.#entry(product)];
    const made: Storage[] = [];
    try {
      const program = this.#program(entry);
      const workspace = this.#workspace.reserve(entry.launch.workspace_bytes);
      const { value: result, verdict } = context.watch(() => {
        const staged = this.#stage(product, entry, made);
        submit(context.device, entry.launch, bind(context.device, program.value, { ...staged.buffers, workspace: workspace?.value }));
        return staged.result;
      });
      const outcome = { own: firstOf([program.verdict, workspace?.verdict, verdict]), inherited: firstOf(product.reads.map(damageIn)) };
      noteWrite(result.region, outcome, true);
      if (!product.out) made.pop();
      return [result, this.#accepted(outcome)];
    } finally {
      for (const storage of made) storage.dispose();
    }
  }

  async #accepted(outcome: Outcome): Promise<void> {
    const [own, inherited] = await Promise.all([outcome.own, outcome.inherited]);
    this.#context.check();
    if (own) report(own);
    if (inherited) reportEarlier(inherited);
  }

  /** Host arrays are copied before it first waits. */
  async plan(product: Product): Promise<Plan> {
    const [context, entry] = [this.#context, this.#entry(product)];
    const { kernel, launch } = entry;
    const owns: Storage[] = [];
    try {
      const memory = context.watch(() => ({ ...this.#stage(product, entry, owns), workspace: this.#allocate(launch.workspace_bytes, owns).buffer }));
      const { result, storages, buffers, workspace } = memory.value;
      const writes = result.region;
      if (!entry.program) await prepare(this.#compiler, launch);
      const program = this.#program(entry);
      const binding = context.watch(() => bind(context.device, program.value, { ...buffers, workspace }));
      const dispatches = await context.settle({ ...binding, verdict: firstOf([program.verdict, memory.verdict, binding.verdict]) });
      return new Plan(kernel, result, { context, launch, dispatches, reads: product.reads, writes, uses: storages, owns });
    } catch (error) {
      for (const storage of owns) storage.dispose();
      throw error;
    }
  }

  #entry({ request }: Product): Entry {
    this.#context.check();
    return this.#entries.get(request, () => plan(this.#facts, request));
  }

  /** One that fails is forgotten. */
  #program(entry: Entry): Pending<Program> {
    if (entry.program) return entry.program;
    const program = (entry.program = link(this.#context, this.#compiler, entry.launch));
    void program.verdict.then((error) => error && (entry.program = undefined));
    return program;
  }

  /** What it allocates is added to `made`, the output last. */
  #stage({ operands, out }: Product, { output }: Planned, made: Storage[]): Staged {
    const storages = new Map([...operands].map(([role, it]) => [role, it instanceof Storage ? it : this.#allocate(it, made)]));
    const result = out ?? new Tensor(this.#allocate(output.span[1], made), output);
    storages.set("d", result.storage);
    const buffers = Object.fromEntries([...storages].map(([role, storage]) => [role, storage.buffer]));
    return { result, storages: [...storages.values()], buffers };
  }

  #allocate(contents: number | Uint8Array, made: Storage[]): Storage {
    const storage = new Storage(this.#context, this.#context.createBuffer(contents), true);
    made.push(storage);
    return storage;
  }

  dispose(): void {
    this.#workspace.dispose();
  }
}
