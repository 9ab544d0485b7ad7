// Turns WGSL into pipelines, at once or in the background.

import { Cache } from "./cache.js";
import { COMPILER_SCOPES, type Context, type Pending, pending } from "./context.js";
import { AnygemmError } from "./errors.js";
import type { Planner, Shader } from "./planner.js";

/** `GPUShaderStage.COMPUTE`. */
const COMPUTE = 4;
const MOST_PIPELINES = 256;

export interface Pipeline {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

interface Described {
  readonly descriptor: GPUComputePipelineDescriptor;
  readonly layout: GPUBindGroupLayout;
}

export class Compiler {
  readonly #context: Context;
  readonly #planner: Planner;
  /** Both are by the numbers of kernels. */
  readonly #pipelines = new Cache<number, Pending<Pipeline>>(MOST_PIPELINES);
  readonly #inBackground = new Map<number, Promise<Pending<Pipeline>>>();

  constructor(context: Context, planner: Planner) {
    this.#context = context;
    this.#planner = planner;
  }

  /** A pipeline that can be used at once. If it is new, the device's queue waits while it compiles. */
  pipeline(kernel: number): Pending<Pipeline> {
    return this.#pipelines.get(kernel, () => {
      const shader = this.#planner.shader(kernel);
      const { value: { descriptor, ...value }, verdict } = this.#context.watch(() => {
        const described = this.#describe(shader);
        return { ...described, pipeline: this.#context.device.createComputePipeline(described.descriptor) };
      }, COMPILER_SCOPES);
      const explained = verdict.then((error) => {
        if (error) this.#pipelines.delete(kernel);
        return error && explain(shader.source, descriptor, error);
      });
      return pending(value, explained);
    });
  }

  /** A valid pipeline, compiled without holding up the queue. `pipeline` then finds it too. */
  async prepare(kernel: number): Promise<Pending<Pipeline>> {
    if (this.#pipelines.has(kernel)) {
      const known = this.pipeline(kernel);
      await this.#context.settle(known);
      return known;
    }
    if (!this.#inBackground.has(kernel)) {
      this.#inBackground.set(kernel, this.#compile(kernel).finally(() => this.#inBackground.delete(kernel)));
    }
    return this.#inBackground.get(kernel)!;
  }

  async #compile(kernel: number): Promise<Pending<Pipeline>> {
    const shader = this.#planner.shader(kernel);
    const { value: { descriptor, layout }, verdict } = this.#context.watch(() => this.#describe(shader), COMPILER_SCOPES);
    const pipeline = await this.#context.device.createComputePipelineAsync(descriptor).catch(async (cause: Error) => {
      const error = await explain(shader.source, descriptor, (await verdict) ?? cause);
      this.#context.check();
      throw error;
    });
    const compiled = pending({ pipeline, layout }, verdict);
    this.#pipelines.get(kernel, () => compiled);
    return compiled;
  }

  #describe({ source: code, bindings }: Shader): Described {
    const { device } = this.#context;
    const entries: GPUBindGroupLayoutEntry[] = bindings.map(([binding, isReadOnly]) => ({
      binding,
      visibility: COMPUTE,
      buffer: { type: isReadOnly ? "read-only-storage" : "storage" },
    }));
    entries.push({ binding: 0, visibility: COMPUTE, buffer: { type: "uniform" } });
    const layout = device.createBindGroupLayout({ entries });
    const compute = { module: device.createShaderModule({ label: "anygemm", code }) };
    return { layout, descriptor: { layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }), compute } };
  }
}

/** Asks the compiler why a kernel failed. Firefox's own error says no more than "Parsing error". */
async function explain(code: string, { compute }: GPUComputePipelineDescriptor, cause: Error): Promise<AnygemmError> {
  if (cause instanceof AnygemmError && cause.code === "out-of-memory") return cause;
  const info = await compute.module.getCompilationInfo().catch(() => undefined);
  const lines = code.split("\n");
  const quote = ({ message, lineNum }: GPUCompilationMessage): string =>
    lineNum > 0 ? `${message.trim()}\nin line ${lineNum}: ${lines[lineNum - 1]?.trim() ?? ""}` : message.trim();
  const said = info?.messages.filter((it) => it.type === "error").map(quote).join("\n");
  return new AnygemmError("driver", `a kernel didn't compile: ${said || cause.message}`, { cause });
}
