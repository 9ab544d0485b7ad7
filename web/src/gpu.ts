import { describe, type DeviceFacts, requestDevice } from "./adapter.js";
import { type AnyDType, askedLayout, type DType, type HostArray, type HostInput, type Layout, type TypeOf, unpack, type WideIndices } from "./arrays.js";
import { Context, Usage } from "./context.js";
import { type Engine, startEngine } from "./engine.js";
import { AnygemmError } from "./errors.js";
import { report, share } from "./failures.js";
import type { Kernel } from "./kernel.js";
import type { CopyArgs, Indices, Input, KnownOptions, LookupArgs, LookupOptions, Options, OutputOf, PlanOptions } from "./options.js";
import { PLAN_RULES } from "./options.js";
import { makePlan, type Plan } from "./plan.js";
import * as planner from "./planner.js";
import { trusted } from "./probe.js";
import { type AnyTensor, describeCopy, describeLookup, describeProduct, type Product } from "./product.js";
import { Runner } from "./runner.js";
import { DISPOSE, Storage, Tensor } from "./tensor.js";
import { type Split, uploadWeights, type Weights, type WeightsSource } from "./weights.js";

/** The optional parts of WGSL that kernels use on a device. */
export interface Features {
  readonly f16: boolean;
  readonly subgroups: boolean;
  /** Chromium's, which are experimental. They count only if a small product came out right. */
  readonly subgroupMatrices: boolean;
}

/** A tensor if A or `out` is one, and else an array on the host. */
export type ResultOf<A, O> = A extends Tensor
  ? Tensor<OutputOf<A, O>>
  : O extends { out: Tensor }
    ? Tensor<OutputOf<A, O>>
    : "out" extends keyof O
      ? Tensor | HostArray
      : HostArray<OutputOf<A, O>>;

/** Opens the fastest GPU, or builds on your own `device`. */
export async function openGpu(device?: GPUDevice): Promise<Gpu> {
  if (device !== undefined && typeof device?.createBuffer !== "function") {
    throw new AnygemmError("invalid-argument", "openGpu takes a GPUDevice, or nothing");
  }
  const [[opened, info]] = await Promise.all([device ? ([device, device.adapterInfo] as const) : requestDevice(), planner.load()]);
  const context = new Context(opened);
  return new Gpu(context, await trusted(context, describe(opened, info)), !device);
}

/** A WebGPU device that multiplies matrices. */
export class Gpu {
  readonly device: GPUDevice;
  readonly features: Features;
  /** @internal */
  readonly facts: DeviceFacts;
  /** @internal */
  readonly engine: Engine;
  readonly #context: Context;
  readonly #runner: Runner;
  readonly #ownsDevice: boolean;

  /** @internal */
  constructor(context: Context, facts: DeviceFacts, ownsDevice: boolean) {
    this.device = context.device;
    this.features = planner.features(facts);
    this.facts = facts;
    this.engine = startEngine(context, facts);
    this.#context = context;
    this.#runner = new Runner(this.engine);
    this.#ownsDevice = ownsDevice;
    context.copy = (from, out) => this.copy(from, out);
  }

  /**
   * Multiplies A by B, with the rules of `numpy.matmul` for vectors and batches.
   *
   * The product is queued at the call. If A or `out` is a tensor, so is the result, and the promise resolves once WebGPU has
   * accepted the product, without waiting for the GPU.
   */
  async matmul<A extends Input, const O extends Options = Record<never, never>>(
    a: A,
    b: Input | Weights,
    options?: KnownOptions<O>,
  ): Promise<ResultOf<A, O>> {
    const product = describeProduct(this.#context, a, b, options);
    return this.#run(product, product.out !== undefined || a instanceof Tensor) as ResultOf<A, O>;
  }

  /** Queues it at the call. A result that stays on the GPU comes at once, unless WebGPU has yet to accept it. */
  #run(product: Product, staysOnGpu: boolean): unknown {
    const [tensor, accepted] = this.#runner.run(product);
    return staysOnGpu && !accepted ? tensor : this.#settled(product, tensor, accepted, staysOnGpu);
  }

  async #settled(product: Product, tensor: AnyTensor, accepted: Promise<void> | undefined, staysOnGpu: boolean): Promise<unknown> {
    const result = staysOnGpu ? tensor : tensor.read();
    // The read of a failed product fails too, but the product's error is the one to throw.
    const [verdict] = await Promise.allSettled([accepted?.finally(() => staysOnGpu || tensor.dispose()), result]);
    if (verdict.status === "fulfilled") return result;
    if (!product.out) tensor.dispose();
    throw verdict.reason;
  }

  /**
   * Reads what a model's embedding does. Of [m] indices and a table of [k, n], as the B of a product is, it makes a tensor
   * of [m, k]. Its row i is column `indices[i]`, or zeros if that is out of range. It is queued as a product is.
   */
  async lookup<T extends DType = DType>(indices: Indices, table: Input | Weights, options?: LookupOptions<T>): Promise<Tensor<T>> {
    return this.#run(describeLookup(this.#context, indices, table, options), true) as Tensor<T>;
  }

  /** Copies an array to a tensor of its type and shape, with any strides. It is queued as a product is. */
  async copy(from: Input | WideIndices | Tensor<AnyDType>, out: Tensor<AnyDType>): Promise<void> {
    await this.#run(describeCopy(this.#context, from, out), true);
  }

  /** Compiles in the background all that this product and any smaller one need, and binds it to these arrays. */
  async plan<A extends Input, const O extends PlanOptions = Record<never, never>>(
    a: A,
    b: Input | Weights,
    options?: KnownOptions<O, PlanOptions>,
  ): Promise<Plan<OutputOf<A, O>>> {
    return makePlan(this.engine, describeProduct(this.#context, a, b, options, PLAN_RULES));
  }

  /** A plan for this lookup and any smaller one. */
  async planLookup<T extends DType = DType>(indices: Indices, table: Input | Weights, options?: LookupOptions<T>): Promise<Plan<T, LookupArgs<T>>> {
    return makePlan(this.engine, describeLookup(this.#context, indices, table, options));
  }

  /** A plan for this copy and any smaller one. */
  async planCopy<T extends AnyDType>(from: Tensor<T>, out: Tensor<T>): Promise<Plan<T, CopyArgs<T>>> {
    return makePlan(this.engine, describeCopy(this.#context, from, out));
  }

  /** The kernels that can compute a product, the most promising first. */
  kernels(a: Input, b: Input | Weights, options?: Options): Kernel[] {
    return planner.kernels(this.facts, describeProduct(this.#context, a, b, options).request);
  }

  /** Copies an array to the GPU. */
  async upload<const I extends HostInput | WideIndices>(input: I): Promise<Tensor<TypeOf<I>>> {
    const { bytes, layout } = unpack(input, "the array to upload");
    const placed = planner.place(layout) as planner.Placed<TypeOf<I>>;
    return new Tensor(new Storage(this.#context, await this.#context.allocate(bytes), bytes.length), placed);
  }

  /** Makes two weights of one tensor, such as the B and the UP of a gate. No value changes. */
  uploadWeights(source: WeightsSource & { readonly split: Split }): Promise<[Weights, Weights]>;
  /** Quantises, compresses or imports weights, and copies them to the GPU. */
  uploadWeights(source: WeightsSource): Promise<Weights>;
  uploadWeights(source: WeightsSource): Promise<Weights | Weights[]> {
    return uploadWeights(this.#context, source);
  }

  /** A row-major tensor of zeros. */
  async zeros<T extends AnyDType = "f32">(shape: readonly number[], dtype: T = "f32" as T): Promise<Tensor<T>> {
    const placed = planner.place({ dtype, shape });
    return new Tensor(new Storage(this.#context, await this.#context.allocate(placed.span[1]), placed.span[1]), placed);
  }

  /** A tensor in your own buffer, which needs the `STORAGE` usage and a size that is a multiple of 4. */
  wrap<T extends AnyDType>(buffer: GPUBuffer, layout: Layout & { readonly dtype: T }): Tensor<T> {
    if (!(buffer?.usage & Usage.STORAGE) || buffer.size % 4 !== 0) {
      throw new AnygemmError("invalid-argument", "a tensor's buffer needs the STORAGE usage, and a size that is a multiple of 4");
    }
    const placed = planner.place({ ...askedLayout(layout), dtype: layout.dtype, bytes: buffer.size });
    return new Tensor(new Storage(this.#context, share(buffer)), placed);
  }

  /** Waits for all that was submitted, and throws the first error of a plan that no other call has thrown. */
  async finish(): Promise<void> {
    const [error] = await Promise.all([this.#context.unreported.take(), this.#context.read(undefined, 0, 0)]);
    if (error) report(error);
  }

  /** Destroys the device and all that it holds. If the device is yours, it frees only the workspace and the buffers of disposed results. */
  dispose(): void {
    this.#context.abandon("it has been disposed");
    this.#runner.dispose();
    if (this.#ownsDevice) this.device.destroy();
  }

  [DISPOSE](): void {
    this.dispose();
  }
}
