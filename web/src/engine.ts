import type { DeviceFacts } from "./adapter.js";
import { Compiler } from "./compiler.js";
import type { Context } from "./context.js";
import { Linker } from "./linker.js";
import { Planner } from "./planner.js";

/** What takes a product from its description to a program. `matmul` and plans share it. */
export interface Engine {
  readonly context: Context;
  readonly planner: Planner;
  readonly compiler: Compiler;
  readonly linker: Linker;
}

export function startEngine(context: Context, facts: DeviceFacts): Engine {
  const planner = new Planner(facts);
  return { context, planner, compiler: new Compiler(context, planner), linker: new Linker(context) };
}
