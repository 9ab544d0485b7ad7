import { describe, type DeviceFacts, requestDevice } from "./adapter.js";
import { askedLayout, type DType, type HostArray, type HostInput, type Layout, type TypeOf, unpack } from "./arrays.js";
import { Context, Usage } from "./context.js";
import { type Engine, startEngine } from "./engine.js";
import { AnygemmError } from "./errors.js";
import { report, share } from "./failures.js";
import type { Kernel } from "./kernel.js";
import { type Input, type KnownOptions, type Options, type OutputOf, PLAN_RULES, type PlanOptions } from "./options.js";
import { makePlan, type Plan } from "./plan.js";
import * as planner from "./planner.js";
import { trusted } from "./probe.js";
import { describeProduct } from "./product.js";
import { Runner } from "./runner.js";
import { DISPOSE, Storage, Tensor } from "./tensor.js";
import { uploadWeights, type Weights, type WeightsSource } from "./weights.js";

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
    const [tensor, accepted] = this.#runner.run(product);
    const staysOnGpu = product.out !== undefined || a instanceof Tensor;
    if (staysOnGpu && !accepted) return tensor as ResultOf<A, O>;
    const result = staysOnGpu ? tensor : tensor.read();
    // The read of a failed product fails too, but the product's error is the one to throw.
    const [verdict] = await Promise.allSettled([accepted?.finally(() => staysOnGpu || tensor.dispose()), result]);
    if (verdict.status === "fulfilled") return (await result) as ResultOf<A, O>;
    if (!product.out) tensor.dispose();
    throw verdict.reason;
  }

  /** Compiles in the background all that this product and any smaller one need, and binds it to these arrays. */
  async plan<A extends Input, const O extends PlanOptions = Record<never, never>>(
    a: A,
    b: Input | Weights,
    options?: KnownOptions<O, PlanOptions>,
  ): Promise<Plan<OutputOf<A, O>>> {
    return (await makePlan(this.engine, describeProduct(this.#context, a, b, options, PLAN_RULES))) as Plan<OutputOf<A, O>>;
  }

  /** The kernels that can compute a product, the most promising first. */
  kernels(a: Input, b: Input | Weights, options?: Options): Kernel[] {
    return planner.kernels(this.facts, describeProduct(this.#context, a, b, options).request);
  }

  /** Copies an array to the GPU. */
  async upload<const I extends HostInput>(input: I): Promise<Tensor<TypeOf<I>>> {
    const { bytes, layout } = unpack(input, "the array to upload");
    const placed = planner.place(layout) as planner.Placed<TypeOf<I>>;
    return new Tensor(new Storage(this.#context, await this.#context.allocate(bytes), bytes.length), placed);
  }

  /** Quantises, compresses or imports weights, and copies them to the GPU. */
  uploadWeights(source: WeightsSource): Promise<Weights> {
    return uploadWeights(this.#context, source);
  }

  /** A row-major tensor of zeros. */
  async zeros<T extends DType = "f32">(shape: readonly number[], dtype: T = "f32" as T): Promise<Tensor<T>> {
    const placed = planner.place({ dtype, shape });
    return new Tensor(new Storage(this.#context, await this.#context.allocate(placed.span[1]), placed.span[1]), placed);
  }

  /** A tensor in your own buffer, which needs the `STORAGE` usage and a size that is a multiple of 4. */
  wrap<T extends DType>(buffer: GPUBuffer, layout: Layout & { readonly dtype: T }): Tensor<T> {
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
