// A device's memory and its errors. It sets no callback on the device, which may be the page's.

import { AnygemmError, inPageMemory } from "./errors.js";
import { Line } from "./line.js";

/** `GPUBufferUsage`, which is no global under Node. */
export const Usage = { MAP_READ: 1, COPY_SRC: 4, COPY_DST: 8, UNIFORM: 64, STORAGE: 128 } as const;
const MAP_MODE_READ = 1;
/** Copies take whole words. */
const WORD = 4;

export function roundUp(bytes: number, grain: number): number {
  return Math.ceil(bytes / grain) * grain;
}

/** The size of the buffer for so many bytes: whole vectors, as the planner assumes. */
export function bufferSize(bytes: number): number {
  return roundUp(Math.max(bytes, 1), 16);
}

export class Context {
  readonly device: GPUDevice;
  readonly line = new Line();
  #lost: string | undefined;
  /** The first error of the submissions that nobody has waited for. */
  #verdict: Promise<AnygemmError | undefined> = Promise.resolve(undefined);

  constructor(device: GPUDevice) {
    this.device = device;
    void device.lost.then((info) => this.abandon(info.message || info.reason));
  }

  abandon(reason: string): void {
    this.#lost ??= reason;
  }

  check(): void {
    if (this.#lost !== undefined) throw new AnygemmError("device-lost", `the device was lost: ${this.#lost}`);
  }

  /** Makes WebGPU calls, and gives their value with the promise of their first error. */
  watch<T>(calls: () => T): [T, Promise<AnygemmError | undefined>] {
    this.check();
    this.device.pushErrorScope("validation");
    this.device.pushErrorScope("out-of-memory");
    let value: T;
    let errors: Promise<GPUError | null>[];
    try {
      value = calls();
    } finally {
      // Some browsers reject these once the device is lost, which `check` reports.
      errors = [0, 1].map(() => this.device.popErrorScope().catch(() => null));
    }
    const verdict = Promise.all(errors).then(([memory, other]) => {
      if (memory) return new AnygemmError("out-of-memory", `out of memory: ${memory.message}`);
      return other ? new AnygemmError("driver", other.message) : undefined;
    });
    return [value, verdict];
  }

  /** Makes WebGPU calls, and waits for the verdict on them. */
  async checked<T>(calls: () => T): Promise<T> {
    const [value, verdict] = this.watch(calls);
    const error = await verdict;
    this.check();
    if (error) throw error;
    return value;
  }

  /** Makes WebGPU calls without waiting. The next `read` reports an error in them. */
  deferred(calls: () => void): void {
    const [, verdict] = this.watch(calls);
    this.#verdict = this.#verdict.then((first) => first ?? verdict);
  }

  /** A storage buffer: zeros, or a copy of `contents` as they are at the call. */
  async allocate(contents: number | Uint8Array): Promise<GPUBuffer> {
    const size = bufferSize(typeof contents === "number" ? contents : contents.length);
    const most = this.device.limits.maxBufferSize;
    if (size > most) {
      const message = `a buffer of ${size} bytes was asked for, and this device's largest has ${most}`;
      throw new AnygemmError("out-of-memory", `out of memory: ${message}`);
    }
    return this.checked(() => {
      const usage = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST;
      const buffer = this.device.createBuffer({ label: "anygemm", size, usage });
      if (typeof contents !== "number") this.#write(buffer, contents);
      return buffer;
    });
  }

  #write(buffer: GPUBuffer, bytes: Uint8Array): void {
    const whole = bytes.length - (bytes.length % WORD);
    if (whole > 0) this.device.queue.writeBuffer(buffer, 0, bytes, 0, whole);
    if (whole < bytes.length) {
      const last = new Uint8Array(WORD);
      last.set(bytes.subarray(whole));
      this.device.queue.writeBuffer(buffer, whole, last);
    }
  }

  /** Waits for all that was submitted, and gives these bytes of `source` as they were at the call. */
  async read(source: GPUBuffer | undefined, start: number, end: number): Promise<ArrayBuffer> {
    const first = start - (start % WORD);
    const size = roundUp(end, WORD) - first;
    const copy = (): GPUBuffer => {
      const usage = Usage.MAP_READ | Usage.COPY_DST;
      const buffer = this.device.createBuffer({ label: "anygemm", size: Math.max(size, WORD), usage });
      const encoder = this.device.createCommandEncoder();
      if (source && size > 0) encoder.copyBufferToBuffer(source, first, buffer, 0, size);
      else encoder.clearBuffer(buffer);
      this.device.queue.submit([encoder.finish()]);
      return buffer;
    };
    const [staging, verdict, earlier] = await this.line.pass(() => {
      const before = this.#verdict;
      this.#verdict = Promise.resolve(undefined);
      return [...this.watch(copy), before] as const;
    });
    try {
      const refusal = await staging.mapAsync(MAP_MODE_READ).catch((error: Error) => error);
      const error = (await earlier) ?? (await verdict);
      // A valid buffer fails to map only on a lost device, and may do so before `lost` resolves.
      if (refusal && !error) this.abandon(refusal.message);
      this.check();
      if (error) throw error;
      return inPageMemory(() => staging.getMappedRange().slice(start - first, end - first));
    } finally {
      staging.destroy();
    }
  }
}
