// A product, a lookup or a copy as the planner is asked for it, and its operands on the GPU.

import { type AnyDType, type HostInput, unpack } from "./arrays.js";
import { bufferSize, type Context } from "./context.js";
import { AnygemmError } from "./errors.js";
import type { Region } from "./failures.js";
import { checkArgs, checkLookupOptions, checkOptions, type Input, type LookupOptions, type Move, type Options, RULES } from "./options.js";
import { place, type Placed, print } from "./planner.js";
import { Storage, Tensor } from "./tensor.js";
import { Weights } from "./weights.js";

/** The role of each array in a launch: Rust's `Slot::name`. */
const ROLES = {
  a: "a",
  b: "b",
  c: "c",
  out: "d",
  bias: "bias",
  scaleA: "scale_a",
  scaleB: "scale_b",
  groups: "offsets",
  gateBy: "up",
  upBias: "up_bias",
  upScale: "up_scale",
  routes: "routes",
  routeWeights: "route_weights",
  indices: "a",
  table: "b",
  from: "a",
} as const;

export type AnyTensor = Tensor<AnyDType>;

/** What a binding holds. */
export type Role = (typeof ROLES)[keyof typeof ROLES] | "workspace" | "spare";

type Name = keyof typeof ROLES;

const NAMES = Object.keys(ROLES) as Name[];

/** An array of the host. */
interface Host {
  readonly bytes: Uint8Array;
  readonly layout: Placed;
}

export type Operand = AnyTensor | Weights | Host;

/** The operands of a product, once all are on the GPU. */
export type Resident = Partial<Record<Name, AnyTensor | Weights>> & { readonly out: AnyTensor };

/** The buffer behind each binding. */
export type Buffers = Partial<Record<Role, GPUBuffer | undefined>>;

export interface Terms {
  readonly operands: Partial<Record<Name, Operand>>;
  /** The other fields of Rust's `Request`. */
  readonly settings: Readonly<Record<string, unknown>>;
}

export interface Product extends Terms {
  /** Rust's `Request`. Equal requests have equal launches. */
  readonly request: string;
  readonly out: AnyTensor | undefined;
}

export function isResident(operand: unknown): operand is AnyTensor | Weights {
  return operand instanceof Tensor || operand instanceof Weights;
}

export function describeProduct(context: Context, a: Input, b: Input | Weights, options?: Options, rules = RULES): Product {
  return productOf(context, { operands: {}, settings: {} }, { ...checkOptions(options, rules), a, b });
}

export function describeLookup(context: Context, indices: unknown, table: unknown, options?: LookupOptions): Product {
  return productOf(context, { operands: {}, settings: { operation: "lookup" } }, { ...checkLookupOptions(options), indices, table });
}

export function describeCopy(context: Context, from: unknown, out: unknown): Product {
  return productOf(context, { operands: {}, settings: { operation: "copy" } }, { from, out });
}

/** The product of a plan, with other arguments. */
export function withArgs(context: Context, planned: Terms, given: object): Product {
  const args = checkArgs(given, planned.settings.operation as Move | undefined);
  return productOf(context, planned, { ...args, withinOut: !args.out });
}

/** The terms of `defaults`, with the operands and settings that are `given` in their place. */
function productOf(context: Context, defaults: Terms, given: Record<string, unknown>): Product {
  const [operands, settings] = [{ ...defaults.operands }, { ...defaults.settings }];
  for (const name in given) if (!(name in ROLES)) settings[name] = given[name];
  const [described, spaces]: [string[], unknown[]] = [[], []];
  for (const name of NAMES) {
    const operand = name in given ? (operands[name] = operandOf(name, given[name])) : operands[name];
    if (!operand) continue;
    if (isResident(operand) && operand.storage.context.device !== context.device) {
      throw new AnygemmError("invalid-argument", `${name} is on another device`);
    }
    const memory = isResident(operand) ? operand.storage.buffer : operand.bytes;
    const space = spaces.includes(memory) ? spaces.indexOf(memory) : spaces.push(memory) - 1;
    const bytes = "size" in memory ? memory.size : bufferSize(memory.length);
    described.push(`{"role":"${ROLES[name]}",${layoutFields(operand)},"space":${space},"bytes":${bytes}}`);
  }
  const others = print(settings).slice(1, -1);
  const request = `{"operands":[${described.join()}]${others && ","}${others}}`;
  return { operands, settings, request, out: operands.out as AnyTensor | undefined };
}

function operandOf(name: Name, input: unknown): Operand {
  if (name === "out" && !(input instanceof Tensor)) throw new AnygemmError("invalid-argument", "out must be a tensor");
  if (isResident(input)) return input;
  const { bytes, layout } = unpack(typeof input === "number" && ROLES[name].includes("scale") ? Float32Array.of(input) : (input as HostInput), name);
  return { bytes, layout: place(layout) };
}

/** The results of equal products share their layout, so its JSON is seldom printed again. */
const printed = new WeakMap<Placed | Weights, string>();

/** The layout of Rust's `Operand`, and any format. */
function layoutFields(operand: Operand): string {
  const key = operand instanceof Tensor ? operand.region.layout : operand instanceof Weights ? operand : operand.layout;
  if (!printed.has(key)) {
    const { dtype, shape, strides, offset, format } = key as Partial<Placed & { format: object }>;
    printed.set(key, JSON.stringify({ layout: { dtype, shape, strides, offset }, format }).slice(1, -1));
  }
  return printed.get(key)!;
}

/** The tensors on which the result depends. */
export function readsOf({ operands, settings }: Terms): Region[] {
  const isRead = (name: Name): boolean => operands[name] instanceof Tensor && (name === "c" ? settings.beta !== 0 : name !== "out");
  return NAMES.filter(isRead).map((name) => (operands[name] as AnyTensor).region);
}

/** Copies host arrays to the GPU. Without an `out`, that is `result` or a new tensor with its layout. What it allocates is added to `made`. */
export function onGpu(context: Context, { operands, out }: Product, result: AnyTensor | Placed, made: Storage[]): Resident {
  const allocate = (contents: number | Uint8Array, layout: Placed): AnyTensor => {
    made.push(new Storage(context, context.createBuffer(contents), layout.span[1]));
    return new Tensor(made.at(-1)!, layout);
  };
  const resident: Partial<Record<Name, AnyTensor | Weights>> = {};
  for (const name of NAMES) {
    const operand = operands[name];
    if (operand) resident[name] = isResident(operand) ? operand : allocate(operand.bytes, operand.layout);
  }
  return Object.assign(resident, { out: out ?? (result instanceof Tensor ? result : allocate(result.span[1], result)) });
}

export function buffersOf(operands: Resident, workspace: GPUBuffer | undefined): Buffers {
  const buffers: Buffers = { workspace };
  for (const name of NAMES) buffers[ROLES[name]] ??= operands[name]?.storage.buffer;
  return buffers;
}
