import { type Context, type Pending, roundUp, Usage } from "./context.js";
import type { Pass } from "./planner.js";

/** Room for a few dozen passes. One launch that stays keeps its whole buffer alive, so it is small. */
const BUFFER_BYTES = 16 << 10;

/**
 * The uniform buffers that hold the parameters of passes. The page may submit a recorded launch at any later time, so no
 * place is ever written twice, and a full buffer is left to the garbage collector.
 */
export class Parameters {
  readonly #context: Context;
  #current: Pending<GPUBuffer> | undefined;
  #used = 0;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Queues the parameters of these passes, and gives the binding for each. Its verdict is that of their buffer. Call it within a `watch`. */
  write(passes: readonly Pass[]): Pending<GPUBufferBinding[]> {
    const { device } = this.#context;
    const size = (passes[0]?.parameters.length ?? 0) * Uint32Array.BYTES_PER_ELEMENT;
    const pitch = roundUp(size, device.limits.minUniformBufferOffsetAlignment);
    const words = new Uint32Array((pitch * passes.length) / Uint32Array.BYTES_PER_ELEMENT);
    passes.forEach((pass, index) => words.set(pass.parameters, (index * pitch) / Uint32Array.BYTES_PER_ELEMENT));

    const { value: buffer, verdict } = this.#withRoomFor(words.byteLength);
    const start = this.#used;
    this.#used += words.byteLength;
    device.queue.writeBuffer(buffer, start, words);
    return { value: passes.map((_, index) => ({ buffer, offset: start + index * pitch, size })), verdict };
  }

  #withRoomFor(bytes: number): Pending<GPUBuffer> {
    if (this.#current && this.#used + bytes <= this.#current.value.size) return this.#current;
    const descriptor = { label: "anygemm", size: Math.max(bytes, BUFFER_BYTES), usage: Usage.UNIFORM | Usage.COPY_DST };
    const fresh = this.#context.watch(() => this.#context.device.createBuffer(descriptor));
    void fresh.verdict.then((error) => error && this.#current === fresh && (this.#current = undefined));
    [this.#current, this.#used] = [fresh, 0];
    return fresh;
  }
}
