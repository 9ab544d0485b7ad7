// Subgroup matrices are experimental, so each kind is trusted only after one product has come out right.

import type { DeviceFacts } from "./adapter.js";
import type { Compiler } from "./compiler.js";
import type { Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import { probe, type Probe } from "./planner.js";
import { bind, link, prepare, submit } from "./program.js";

/** The facts, without the matrices that no kernel uses or that fail. */
export async function trusted(context: Context, compiler: Compiler, facts: DeviceFacts): Promise<DeviceFacts> {
  const matrices = [];
  for (const kind of facts.matrices) {
    const trial = probe({ ...facts, matrices: [kind] });
    if (!trial) continue;
    try {
      await check(context, compiler, trial);
      matrices.push(kind);
    } catch (error) {
      if (!(error instanceof AnygemmError && error.code === "driver")) throw error;
      console.warn(`anygemm: not using ${kind.shape.join("×")} subgroup matrices of ${kind.inputs}: ${error.message}`);
    }
  }
  return { ...facts, matrices };
}

async function check(context: Context, compiler: Compiler, { inputs, expected, launch }: Probe): Promise<void> {
  const bytes = expected.length * Float32Array.BYTES_PER_ELEMENT;
  await prepare(compiler, launch);
  const program = await context.settle(link(context, compiler, launch));
  const contents = [new Uint8Array(inputs[0]), new Uint8Array(inputs[1]), bytes];
  const [a, b, d] = await Promise.all(contents.map((it) => context.allocate(it)));
  try {
    await context.settle(context.watch(() => submit(context.device, launch, bind(context.device, program, { a, b, d }))));
    const found = new Float32Array(await context.read(d, 0, bytes));
    if (!expected.every((value, index) => value === found[index])) {
      throw new AnygemmError("driver", "a small product came out wrong");
    }
  } finally {
    for (const buffer of [a, b, d]) buffer?.destroy();
  }
}
