/** Enough for the results that the layers of a model hand to each other. */
const MOST_BYTES = 64 << 20;
const MOST_BUFFERS = 256;

/**
 * The buffers of disposed results, for later results of the same size. All that was queued on a buffer runs before the
 * product that takes it. Sizes must be equal, because a view and `tensor.buffer` reach all of a buffer.
 */
export class Pool {
  /** The oldest is first. */
  #kept: { buffer: GPUBuffer; size: number }[] = [];
  #bytes = 0;
  #isClosed = false;

  /** A buffer that still holds an earlier result. */
  take(size: number): GPUBuffer | undefined {
    const index = this.#kept.findLastIndex((it) => it.size === size);
    return index < 0 ? undefined : this.#remove(index);
  }

  /** Keeps or destroys a valid buffer that nobody else can reach. */
  give(buffer: GPUBuffer): void {
    const { size } = buffer;
    if (this.#isClosed || size > MOST_BYTES) return buffer.destroy();
    this.#kept.push({ buffer, size });
    this.#bytes += size;
    while (this.#bytes > MOST_BYTES || this.#kept.length > MOST_BUFFERS) this.#remove(0).destroy();
  }

  #remove(index: number): GPUBuffer {
    const { buffer, size } = this.#kept.splice(index, 1)[0]!;
    this.#bytes -= size;
    return buffer;
  }

  clear(): void {
    while (this.#kept.length > 0) this.#remove(0).destroy();
  }

  /** Clears it for good. */
  close(): void {
    this.#isClosed = true;
    this.clear();
  }
}
