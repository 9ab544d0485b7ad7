// Carries out a launch: binds its buffers, and records its passes.

import type { Pipeline } from "./compiler.js";
import type { Pass } from "./planner.js";
import type { Buffers } from "./product.js";

/** A launch with its pipelines and its parameters, ready for any buffers of the planned sizes. */
export interface Program {
  readonly steps: readonly { compiled: Pipeline; pass: Pass; parameters: GPUBufferBinding }[];
  readonly spare: GPUBuffer;
  readonly workPerSubmission: number;
}

/** A pass with its buffers. */
export interface Dispatch {
  readonly pass: Pass;
  readonly pipeline: GPUComputePipeline;
  readonly group: GPUBindGroup;
}

export function bind(device: GPUDevice, { steps, spare }: Program, buffers: Buffers): Dispatch[] {
  return steps.map(({ pass, compiled: { pipeline, layout }, parameters }) => {
    const entries: GPUBindGroupEntry[] = pass.bindings.map(([binding, role, offset, size]) => ({
      binding,
      resource: { buffer: role === "spare" ? spare : buffers[role]!, offset, size },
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
    compute.dispatchWorkgroups(pass.blocks);
  }
  if (compute !== target) compute.end();
}

/** Submits in batches that each end before a driver's watchdog would. The first begins with any commands of `opened`. */
export function submit(device: GPUDevice, { workPerSubmission }: Program, dispatches: readonly Dispatch[], opened?: GPUCommandEncoder): void {
  if (opened && dispatches.length === 0) device.queue.submit([opened.finish()]);
  for (let first = 0, end = 0; first < dispatches.length; first = end) {
    let work = dispatches[end++]!.pass.work;
    while (end < dispatches.length && (work += dispatches[end]!.pass.work) <= workPerSubmission) end++;
    const encoder = (first === 0 && opened) || device.createCommandEncoder({ label: "anygemm" });
    record(encoder, dispatches.slice(first, end));
    device.queue.submit([encoder.finish()]);
  }
}
