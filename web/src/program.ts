// Carries out an exported launch: compiles its kernels, binds its buffers, and records its passes.

import type { Compiler, Pipeline } from "./compiler.js";
import { type Context, type Pending, roundUp, Usage } from "./context.js";
import { firstOf } from "./failures.js";
import type { Launch, Pass } from "./planner.js";
import type { Role } from "./product.js";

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

/** Each kernel's source, with a pass that shows its bindings. */
function kernelsOf({ kernels, passes }: Launch): [string, Pass][] {
  return kernels.map(({ source }, index) => [source, passes.find((pass) => pass.kernel === index)!]);
}

/** Compiles the kernels of a launch side by side, in the background. */
export async function prepare(compiler: Compiler, launch: Launch): Promise<void> {
  await Promise.all(kernelsOf(launch).map((kernel) => compiler.prepare(...kernel)));
}

/** A program that can be used at once, whether or not its kernels were prepared. */
export function link(context: Context, compiler: Compiler, launch: Launch): Pending<Program> {
  const { device } = context;
  const pipelines = kernelsOf(launch).map((kernel) => compiler.pipeline(...kernel));
  const size = (launch.passes[0]?.parameters.length ?? 1) * Uint32Array.BYTES_PER_ELEMENT;
  const pitch = roundUp(size, device.limits.minUniformBufferOffsetAlignment);
  const { value, verdict } = context.watch(() => {
    const usage = Usage.UNIFORM | Usage.COPY_DST;
    const buffer = device.createBuffer({ label: "anygemm", size: pitch * launch.passes.length, usage });
    const steps = launch.passes.map((pass, index) => {
      device.queue.writeBuffer(buffer, index * pitch, new Uint32Array(pass.parameters));
      return { ...pipelines[pass.kernel]!.value, pass, parameters: { buffer, offset: index * pitch, size } };
    });
    return { launch, steps, spare: device.createBuffer({ label: "anygemm", size: launch.spare_bytes, usage: Usage.STORAGE }) };
  });
  return { value, verdict: firstOf([...pipelines.map((it) => it.verdict), verdict]) };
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
