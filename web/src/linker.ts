// Keeps the launches that were used last, so that one that comes again costs a look-up and a bind group.

import { Cache } from "./cache.js";
import type { Pipeline } from "./compiler.js";
import { type Context, madeOf, type Pending, Usage } from "./context.js";
import { Parameters } from "./parameters.js";
import type { Lowered, Planned } from "./planner.js";
import type { Program } from "./program.js";

/** Each takes about 2 KB. */
const MOST_LAUNCHES = 1024;

export interface Entry extends Planned {
  program?: Pending<Program> | undefined;
}

/** The pipeline for a kernel's number. */
export type Pipelines = (kernel: number) => Pending<Pipeline>;

export class Linker {
  readonly #context: Context;
  readonly #parameters: Parameters;
  readonly #entries = new Cache<string, Entry>(MOST_LAUNCHES);
  #spare: Pending<GPUBuffer> | undefined;

  constructor(context: Context) {
    this.#context = context;
    this.#parameters = new Parameters(context);
  }

  entry(key: string, lower: () => Planned): Entry {
    this.#context.check();
    return this.#entries.get(key, lower);
  }

  /** A program that can be used at once. One that fails is forgotten. */
  program(entry: Pick<Entry, "lowered" | "program">, pipelines: Pipelines): Pending<Program> {
    if (entry.program) return entry.program;
    const program = (entry.program = this.#link(entry.lowered, pipelines));
    if (!program.isValid) void program.verdict.then((error) => error && (entry.program = undefined));
    return program;
  }

  #link({ passes, spareBytes, workPerSubmission }: Lowered, pipelines: Pipelines): Pending<Program> {
    const compiled = passes.map((pass) => pipelines(pass.kernel));
    const [parameters, spare] = [this.#parameters.write(passes), this.#spareOf(spareBytes)];
    const steps = passes.map((pass, index) => ({ compiled: compiled[index]!.value, pass, parameters: parameters.value[index]! }));
    return madeOf({ steps, spare: spare.value, workPerSubmission }, [...compiled, parameters, spare]);
  }

  /** The buffer that fills unused bindings. */
  #spareOf(size: number): Pending<GPUBuffer> {
    if (this.#spare) return this.#spare;
    const { device } = this.#context;
    const spare = (this.#spare = this.#context.watch(() => device.createBuffer({ label: "anygemm", size, usage: Usage.STORAGE })));
    void spare.verdict.then((error) => error && (this.#spare = undefined));
    return spare;
  }
}
