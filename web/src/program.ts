// Carries out an exported launch: compiles its kernels, binds its buffers, and records its passes.

import { Cache } from "./cache.js";
import { type Context, roundUp, Usage } from "./context.js";
import { AnygemmError } from "./errors.js";
import type { Launch, Pass, Role } from "./planner.js";

/** `GPUShaderStage.COMPUTE`. */
const COMPUTE = 4;
const MOST_PIPELINES = 128;

interface Pipeline {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

/** A launch with its pipelines and its parameters, ready for any buffers of the planned sizes. */
export interface Program {
  readonly launch: Launch;
  readonly steps: readonly (Pipeline & { pass: Pass; parameters: GPUBufferBinding })[];
  readonly spare: GPUBuffer;
}

/** A pass with its buffers. */
export interface Dispatch {
  readonly pass: Pass;
  readonly pipeline: GPUComputePipeline;
  readonly group: GPUBindGroup;
}

export class Compiler {
  readonly #context: Context;
  readonly #pipelines = new Cache<Pipeline>(MOST_PIPELINES);

  constructor(context: Context) {
    this.#context = context;
  }

  async compile(launch: Launch): Promise<Program> {
    const { device } = this.#context;
    const pipelines = launch.passes.map((pass) => {
      const { source } = launch.kernels[pass.kernel]!;
      return this.#pipelines.get(source, () => this.#pipeline(source, pass));
    });
    const size = (launch.passes[0]?.parameters.length ?? 1) * Uint32Array.BYTES_PER_ELEMENT;
    const pitch = roundUp(size, device.limits.minUniformBufferOffsetAlignment);
    const buffers = this.#context.checked(() => {
      const usage = Usage.UNIFORM | Usage.COPY_DST;
      const buffer = device.createBuffer({ label: "anygemm", size: pitch * launch.passes.length, usage });
      launch.passes.forEach((it, index) => device.queue.writeBuffer(buffer, index * pitch, new Uint32Array(it.parameters)));
      return [buffer, device.createBuffer({ label: "anygemm", size: launch.spare_bytes, usage: Usage.STORAGE })] as const;
    });
    const [compiled, [buffer, spare]] = await Promise.all([Promise.all(pipelines), buffers]);
    const steps = launch.passes.map((pass, index) => ({
      ...compiled[index]!,
      pass,
      parameters: { buffer, offset: index * pitch, size },
    }));
    return { launch, steps, spare };
  }

  async #pipeline(code: string, { bindings }: Pass): Promise<Pipeline> {
    const { device } = this.#context;
    const entries: GPUBindGroupLayoutEntry[] = bindings.map(({ binding, read_only }) => ({
      binding,
      visibility: COMPUTE,
      buffer: { type: read_only ? "read-only-storage" : "storage" },
    }));
    entries.push({ binding: 0, visibility: COMPUTE, buffer: { type: "uniform" } });
    const { layout, descriptor } = await this.#context.checked(() => {
      const group = device.createBindGroupLayout({ entries });
      const compute = { module: device.createShaderModule({ label: "anygemm", code }) };
      return { layout: group, descriptor: { layout: device.createPipelineLayout({ bindGroupLayouts: [group] }), compute } };
    });
    const pipeline = await device.createComputePipelineAsync(descriptor).catch((cause: Error) => {
      this.#context.check();
      throw new AnygemmError("driver", `a kernel didn't compile: ${cause.message}`, { cause });
    });
    return { pipeline, layout };
  }
}

export function bind(device: GPUDevice, program: Program, buffers: Partial<Record<Role, GPUBuffer>>): Dispatch[] {
  const all = { ...buffers, spare: program.spare };
  return program.steps.map(({ pass, pipeline, layout, parameters }) => {
    const entries: GPUBindGroupEntry[] = pass.bindings.map(({ binding, buffer, offset, size }) => ({
      binding,
      resource: { buffer: all[buffer]!, offset, size },
    }));
    entries.push({ binding: 0, resource: parameters });
    return { pass, pipeline, group: device.createBindGroup({ layout, entries }) };
  });
}

export function record(target: GPUCommandEncoder | GPUComputePassEncoder, dispatches: readonly Dispatch[]): void {
  const compute = "beginComputePass" in target ? target.beginComputePass({ label: "anygemm" }) : target;
  for (const { pass, pipeline, group } of dispatches) {
    compute.setPipeline(pipeline);
    compute.setBindGroup(0, group);
    compute.dispatchWorkgroups(...pass.grid);
  }
  if (compute !== target) compute.end();
}

/** Submits in batches that each end before a driver's watchdog would. */
export function submit(device: GPUDevice, launch: Launch, dispatches: readonly Dispatch[]): void {
  for (let first = 0, end = 0; first < dispatches.length; first = end) {
    let work = dispatches[end++]!.pass.work;
    while (end < dispatches.length && (work += dispatches[end]!.pass.work) <= launch.work_per_submission) end++;
    const encoder = device.createCommandEncoder({ label: "anygemm" });
    record(encoder, dispatches.slice(first, end));
    device.queue.submit([encoder.finish()]);
  }
}
