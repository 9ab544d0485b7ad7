// Subgroup matrices are experimental, so each kind is trusted only after one product has come out right.

import type { DeviceFacts } from "./adapter.js";
import type { Context } from "./context.js";
import { type Engine, startEngine } from "./engine.js";
import { AnygemmError } from "./errors.js";
import type { Probe } from "./planner.js";
import { bind, submit } from "./program.js";

/** The facts, without the matrices that no kernel uses or that fail. */
export async function trusted(context: Context, facts: DeviceFacts): Promise<DeviceFacts> {
  const matrices: DeviceFacts["matrices"][number][] = [];
  const volume = ({ shape }: (typeof matrices)[number]): number => shape.reduce((x, y) => x * y);
  for (const kind of [...facts.matrices].sort((x, y) => volume(y) - volume(x))) {
    // Kernels take only the largest shape for a type.
    if (matrices.some((it) => it.inputs === kind.inputs)) continue;
    const engine = startEngine(context, { ...facts, matrices: [kind] });
    const trial = engine.planner.probe();
    if (!trial) continue;
    try {
      await check(engine, trial);
      matrices.push(kind);
    } catch (error) {
      if (!(error instanceof AnygemmError && error.code === "driver")) throw error;
      console.warn(`anygemm: not using ${kind.shape.join("×")} subgroup matrices of ${kind.inputs}: ${error.message}`);
    }
  }
  return { ...facts, matrices };
}

async function check({ context, compiler, linker }: Engine, { inputs, expected, lowered }: Probe): Promise<void> {
  const bytes = expected.length * Float32Array.BYTES_PER_ELEMENT;
  await Promise.all(lowered.passes.map((pass) => compiler.prepare(pass.kernel)));
  const program = await context.settle(linker.program({ lowered }, (kernel) => compiler.pipeline(kernel)));
  const contents = [new Uint8Array(inputs[0]), new Uint8Array(inputs[1]), bytes];
  const [a, b, d] = await Promise.all(contents.map((it) => context.allocate(it)));
  try {
    await context.settle(context.watch(() => submit(context.device, program, bind(context.device, program, { a, b, d }))));
    const found = new Float32Array(await context.read(d, 0, bytes));
    if (!expected.every((value, index) => value === found[index])) {
      throw new AnygemmError("driver", "a small product came out wrong");
    }
  } finally {
    for (const buffer of [a, b, d]) buffer?.destroy();
  }
}
