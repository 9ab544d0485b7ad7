// Turns WGSL into pipelines, at once or in the background.

import { Cache } from "./cache.js";
import type { Context, Pending } from "./context.js";
import { AnygemmError } from "./errors.js";
import type { Pass } from "./planner.js";

/** `GPUShaderStage.COMPUTE`. */
const COMPUTE = 4;
const MOST_PIPELINES = 128;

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
  readonly #pipelines = new Cache<Pending<Pipeline>>(MOST_PIPELINES);
  readonly #inBackground = new Map<string, Promise<void>>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** A pipeline that can be used at once. If it is new, the device's queue waits while it compiles. */
  pipeline(code: string, pass: Pass): Pending<Pipeline> {
    return this.#pipelines.get(code, () => {
      const { value, verdict } = this.#context.watch(() => {
        const { descriptor, layout } = this.#describe(code, pass);
        return { descriptor, layout, pipeline: this.#context.device.createComputePipeline(descriptor) };
      });
      const explained = verdict.then((error) => {
        if (error) this.#pipelines.delete(code);
        return error && explain(code, value.descriptor, error);
      });
      return { value, verdict: explained };
    });
  }

  /** Compiles without holding up the queue, so that `pipeline` finds the result. */
  async prepare(code: string, pass: Pass): Promise<void> {
    if (this.#pipelines.has(code)) return;
    if (!this.#inBackground.has(code)) {
      this.#inBackground.set(code, this.#compile(code, pass).finally(() => this.#inBackground.delete(code)));
    }
    await this.#inBackground.get(code);
  }

  async #compile(code: string, pass: Pass): Promise<void> {
    const { value: { descriptor, layout }, verdict } = this.#context.watch(() => this.#describe(code, pass));
    const pipeline = await this.#context.device.createComputePipelineAsync(descriptor).catch(async (cause: Error) => {
      const error = await explain(code, descriptor, (await verdict) ?? cause);
      this.#context.check();
      throw error;
    });
    this.#pipelines.get(code, () => ({ value: { pipeline, layout }, verdict }));
  }

  #describe(code: string, { bindings }: Pass): Described {
    const { device } = this.#context;
    const entries: GPUBindGroupLayoutEntry[] = bindings.map(({ binding, read_only }) => ({
      binding,
      visibility: COMPUTE,
      buffer: { type: read_only ? "read-only-storage" : "storage" },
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
