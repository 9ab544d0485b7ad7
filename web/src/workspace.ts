import type { Context, Pending } from "./context.js";

/** The scratch memory of single products. The queue runs them one after another, so they share it. */
export class Workspace {
  readonly #context: Context;
  #current: Pending<GPUBuffer> | undefined;
  /** Larger buffers that may yet turn out to have failed, by size. Each serves only products that need all of it. */
  readonly #unconfirmed = new Map<number, Pending<GPUBuffer>>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** A buffer for a product that is submitted before anything is awaited. */
  reserve(bytes: number): Pending<GPUBuffer> | undefined {
    if (bytes <= this.#size()) return bytes > 0 ? this.#current : undefined;
    return this.#unconfirmed.get(bytes) ?? this.#grow(bytes);
  }

  #size(): number {
    return this.#current?.value.size ?? 0;
  }

  #grow(bytes: number): Pending<GPUBuffer> {
    const larger = this.#context.watch(() => this.#context.createBuffer(bytes));
    this.#unconfirmed.set(bytes, larger);
    void larger.verdict.then((error) => this.#confirm(bytes, larger, !error));
    return larger;
  }

  #confirm(bytes: number, larger: Pending<GPUBuffer>, isValid: boolean): void {
    const isKept = this.#unconfirmed.delete(bytes) && isValid && bytes > this.#size();
    (isKept ? this.#current : larger)?.value.destroy();
    if (isKept) this.#current = larger;
  }

  dispose(): void {
    this.#current?.value.destroy();
    this.#unconfirmed.clear();
  }
}

/** The scratch memory of one plan. It starts with what the plan's own launch needs, which may be far less than others do. */
export class PlanWorkspace {
  readonly #context: Context;
  /** Launches stay bound to the one that they got, so all are kept. The last is the largest. */
  #buffers: Pending<GPUBuffer>[] = [];

  constructor(context: Context) {
    this.#context = context;
  }

  reserve(bytes: number): Pending<GPUBuffer> | undefined {
    const largest = this.#buffers.at(-1);
    const size = largest?.value.size ?? 0;
    if (bytes <= size) return bytes > 0 ? largest : undefined;
    // Doubling keeps all the smaller ones together within the size of the largest.
    const doubled = Math.min(2 * size, this.#context.device.limits.maxBufferSize);
    const larger = this.#context.watch(() => this.#context.createBuffer(Math.max(bytes, doubled)));
    this.#buffers.push(larger);
    void larger.verdict.then((error) => error && (this.#buffers = this.#buffers.filter((it) => it !== larger)));
    return larger;
  }

  dispose(): void {
    for (const { value } of this.#buffers.splice(0)) value.destroy();
  }
}
