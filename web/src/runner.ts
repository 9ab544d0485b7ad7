// Takes a product from its description to the queue.

import type { DeviceFacts } from "./adapter.js";
import { Cache } from "./cache.js";
import type { Context } from "./context.js";
import { Plan } from "./plan.js";
import { plan, type Planned, type Role } from "./planner.js";
import type { Product } from "./product.js";
import { bind, type Compiler, type Dispatch, type Program, submit } from "./program.js";
import { Storage, Tensor } from "./tensor.js";

const MOST_PROGRAMS = 256;

/** A product with all of its memory but the workspace. */
interface Staged extends Planned {
  readonly program: Program;
  readonly storages: Map<Role, Storage>;
  /** Those of the storages, which may be disposed while the product waits. */
  readonly buffers: Partial<Record<Role, GPUBuffer>>;
}

export class Runner {
  readonly #context: Context;
  readonly #compiler: Compiler;
  readonly #facts: DeviceFacts;
  readonly #programs = new Cache<Planned & { program: Program }>(MOST_PROGRAMS);
  /** The queue runs products one after another, so those of `run` share a workspace. */
  #workspace: GPUBuffer | undefined;

  constructor(context: Context, compiler: Compiler, facts: DeviceFacts) {
    this.#context = context;
    this.#compiler = compiler;
    this.#facts = facts;
  }

  /** Submits the product once. The result is the caller's. */
  async run(product: Product, out: Tensor | undefined): Promise<Tensor> {
    const made: Storage[] = [];
    try {
      // Products compile side by side. A failure is thrown when its turn comes.
      const staging = this.#stage(product, made);
      staging.catch(() => undefined);
      return await this.#context.line.join(async () => {
        const staged = await staging;
        await this.#reserve(staged.launch.workspace_bytes);
        this.#context.deferred(() => submit(this.#context.device, staged.launch, this.#bind(staged, this.#workspace)));
        return out ?? new Tensor(made.pop()!, staged.output);
      });
    } finally {
      for (const storage of made) storage.dispose();
    }
  }

  async plan(product: Product, out: Tensor | undefined): Promise<Plan> {
    const owns: Storage[] = [];
    try {
      const staged = await this.#stage(product, owns);
      const { kernel, launch, output, storages } = staged;
      const workspace = await this.#allocate(launch.workspace_bytes, owns);
      const dispatches = await this.#context.checked(() => this.#bind(staged, workspace.buffer));
      const bound = { context: this.#context, launch, dispatches, uses: [...storages.values()], owns };
      return new Plan(kernel, out ?? new Tensor(storages.get("d")!, output), bound);
    } catch (error) {
      for (const storage of owns) storage.dispose();
      throw error;
    }
  }

  /** What it allocates is added to `made`, the output last. Host arrays are copied before it first waits. */
  async #stage({ request, operands }: Product, made: Storage[]): Promise<Staged> {
    this.#context.check();
    const compiling = this.#programs.get(request, () => {
      const planned = plan(this.#facts, request);
      return this.#compiler.compile(planned.launch).then((program) => ({ ...planned, program }));
    });
    const storages = new Map<Role, Storage>();
    const buffers: Staged["buffers"] = {};
    const keep = (role: Role, storage: Storage): void => {
      storages.set(role, storage);
      buffers[role] = storage.buffer;
    };
    const uploads = [...operands].map(async ([role, it]) => keep(role, it instanceof Storage ? it : await this.#allocate(it, made)));
    // Even if one fails, the others must have arrived in `made`.
    await Promise.allSettled(uploads);
    const [compiled] = await Promise.all([compiling, ...uploads]);
    if (!storages.has("d")) keep("d", await this.#allocate(compiled.output.span[1], made));
    return { ...compiled, storages, buffers };
  }

  async #allocate(contents: number | Uint8Array, made: Storage[]): Promise<Storage> {
    const storage = new Storage(this.#context, await this.#context.allocate(contents), true);
    made.push(storage);
    return storage;
  }

  async #reserve(bytes: number): Promise<void> {
    const hasRoom = (): boolean => bytes <= (this.#workspace?.size ?? 0);
    if (hasRoom()) return;
    let spare: GPUBuffer | undefined = await this.#context.allocate(bytes);
    // Another product may have made more room meanwhile.
    if (!hasRoom()) [this.#workspace, spare] = [spare, this.#workspace];
    spare?.destroy();
  }

  #bind({ program, buffers }: Staged, workspace: GPUBuffer | undefined): Dispatch[] {
    return bind(this.#context.device, program, { ...buffers, workspace });
  }

  dispose(): void {
    this.#workspace?.destroy();
  }
}
