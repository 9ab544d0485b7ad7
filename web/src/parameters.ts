import { type Context, madeOf, type Pending, roundUp, Usage } from "./context.js";
import type { Pass } from "./planner.js";

/**
 * Room for 128 passes. A product that takes a new buffer waits for WebGPU, but one launch that stays keeps its whole
 * buffer alive.
 */
const BUFFER_BYTES = 64 << 10;

/**
 * The uniform buffers that hold the parameters of passes. The page may submit a recorded launch at any later time, so no
 * place is ever written twice, and a full buffer is left to the garbage collector.
 */
export class Parameters {
  readonly #context: Context;
  readonly #alignment: number;
  #current: Pending<GPUBuffer> | undefined;
  #used = 0;

  constructor(context: Context) {
    this.#context = context;
    this.#alignment = context.device.limits.minUniformBufferOffsetAlignment;
  }

  /** Queues the parameters of these passes, and gives the binding for each. */
  write(passes: readonly Pass[]): Pending<GPUBufferBinding[]> {
    const { device } = this.#context;
    const size = (passes[0]?.parameters.length ?? 0) * Uint32Array.BYTES_PER_ELEMENT;
    const pitch = roundUp(size, this.#alignment);
    const words = new Uint32Array((pitch * passes.length) / Uint32Array.BYTES_PER_ELEMENT);
    passes.forEach((pass, index) => words.set(pass.parameters, (index * pitch) / Uint32Array.BYTES_PER_ELEMENT));

    const room = this.#withRoomFor(words.byteLength);
    const [buffer, start] = [room.value, this.#used];
    this.#used += words.byteLength;
    const write = (): void => device.queue.writeBuffer(buffer, start, words);
    // The scopes only keep the errors of an invalid buffer from the page.
    if (room.isValid) write();
    else this.#context.watch(write);
    return madeOf(passes.map((_, index) => ({ buffer, offset: start + index * pitch, size })), [room]);
  }

  #withRoomFor(bytes: number): Pending<GPUBuffer> {
    if (this.#current && this.#used + bytes <= BUFFER_BYTES) return this.#current;
    const descriptor = { label: "anygemm", size: Math.max(bytes, BUFFER_BYTES), usage: Usage.UNIFORM | Usage.COPY_DST };
    const fresh = this.#context.watch(() => this.#context.device.createBuffer(descriptor));
    void fresh.verdict.then((error) => error && this.#current === fresh && (this.#current = undefined));
    [this.#current, this.#used] = [fresh, 0];
    return fresh;
  }
}
