/// <reference lib="esnext.disposable" preserve="true" />

import { type AnyDType, arrayOf, askedLayout, type DType, gather, type HostArray, type HostInput, isGapless, type Layout, type WideIndices } from "./arrays.js";
import { type Context, Usage } from "./context.js";
import { AnygemmError, inPageMemory } from "./errors.js";
import { damageIn, forgetDamage, isShared, type Region, share } from "./failures.js";
import { place, type Placed } from "./planner.js";
import { write } from "./write.js";

/** The key of `dispose` for `using`. Where that is missing, compilers fall back on this one too. */
export const DISPOSE: typeof Symbol.dispose = Symbol.dispose ?? Symbol.for("Symbol.dispose");

/** @internal A buffer, as the views of it share it. */
export class Storage {
  readonly context: Context;
  /** The bytes that the buffer was made for, before its padding. One that the page made has none. */
  readonly ownBytes: number | undefined;
  #buffer: GPUBuffer | undefined;
  #mayBeReused = false;

  constructor(context: Context, buffer: GPUBuffer, ownBytes?: number) {
    this.context = context;
    this.#buffer = buffer;
    this.ownBytes = ownBytes;
  }

  /** For a result, once its buffer is known to be valid. */
  allowReuse(): void {
    this.#mayBeReused = true;
  }

  forbidReuse(): void {
    this.#mayBeReused = false;
  }

  check(): void {
    if (!this.#buffer) throw new AnygemmError("invalid-argument", "the tensor has been disposed");
  }

  get buffer(): GPUBuffer {
    this.check();
    return this.#buffer!;
  }

  dispose(): void {
    const buffer = this.#buffer;
    this.#buffer = undefined;
    if (!buffer || this.ownBytes === undefined) return;
    if (!this.#mayBeReused || isShared(buffer)) return buffer.destroy();
    forgetDamage(buffer);
    this.context.pool.give(buffer);
  }
}

/** An array that stays on the GPU until it is disposed. */
export class Tensor<T extends AnyDType = DType> {
  readonly dtype: T;
  readonly shape: readonly number[];
  /** Elements from one index of each axis to the next. */
  readonly strides: readonly number[];
  /** Elements of the buffer before the first. */
  readonly offset: number;
  /** @internal */
  readonly storage: Storage;
  readonly #layout: Placed<T>;

  /** @internal */
  constructor(storage: Storage, layout: Placed<T>) {
    const { dtype, shape, strides, offset } = layout;
    this.dtype = dtype;
    this.shape = Object.freeze(shape);
    this.strides = Object.freeze(strides);
    this.offset = offset;
    this.storage = storage;
    this.#layout = layout;
  }

  /** The buffer, for your own shaders, copies and `writeBuffer`. */
  get buffer(): GPUBuffer {
    return share(this.storage.buffer);
  }

  /** @internal */
  get region(): Region {
    return { buffer: this.storage.buffer, layout: this.#layout };
  }

  /** @internal A view whose layout the planner has checked. */
  placed(layout: Placed): Tensor<AnyDType> {
    return new Tensor(this.storage, layout);
  }

  /** Other elements of the same buffer. The offset counts from the buffer's start, and defaults to this tensor's. */
  view(layout: Layout): Tensor<T> {
    const { dtype = this.dtype, shape, strides, offset = this.offset } = askedLayout(layout);
    if (dtype !== this.dtype) {
      throw new AnygemmError("invalid-argument", `a view has its tensor's dtype, ${this.dtype}: wrap the buffer for another`);
    }
    if (!strides && !isGapless(this)) {
      throw new AnygemmError("shape", "a view needs strides, unless its tensor is row-major and without gaps");
    }
    return new Tensor(this.storage, place({ dtype: this.dtype, shape, strides, offset, bytes: this.storage.buffer.size }));
  }

  /** A view with the last two axes exchanged. */
  transposed(): Tensor<T> {
    const swap = (axes: readonly number[]): number[] => [...axes.slice(0, -2), ...axes.slice(-2).toReversed()];
    return this.view({ shape: swap(this.shape), strides: swap(this.strides), offset: this.offset });
  }

  /** Waits for all that was submitted, and copies the elements to the host. */
  async read(): Promise<HostArray<T>> {
    const { dtype, shape, strides, region } = this;
    if (!(region.buffer.usage & Usage.COPY_SRC)) {
      throw new AnygemmError("invalid-argument", "reading a buffer needs the COPY_SRC usage");
    }
    const bytes = await this.storage.context.read(region.buffer, ...region.layout.span, damageIn([region]));
    // The span starts at the lowest element, which a negative stride puts before the first.
    const offset = shape.reduce((sum, size, axis) => sum + Math.max(0, (1 - size) * strides[axis]!), 0);
    return { dtype, shape, data: inPageMemory(() => gather(arrayOf(dtype, bytes), { shape, strides, offset })) };
  }

  /**
   * Replaces the elements with those of an array of the same type and shape. A bare typed array has them in row-major order.
   * They are copied and queued at the call.
   */
  async write(input: HostInput | WideIndices | Uint16Array | Uint8Array): Promise<void> {
    await write(this, input);
  }

  /** Frees the buffer, for every view of it. A buffer that you wrapped stays yours. */
  dispose(): void {
    this.storage.dispose();
  }

  [DISPOSE](): void {
    this.dispose();
  }
}
