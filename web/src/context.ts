// A device's memory and its errors. It sets no callback on the device, which may be the page's.

import type { AnyDType, HostInput } from "./arrays.js";
import { AnygemmError, inPageMemory } from "./errors.js";
import { firstOf, reportEarlier, Unreported, type Verdict } from "./failures.js";
import { Pool } from "./pool.js";
import type { Tensor } from "./tensor.js";

/** `GPUBufferUsage`, which is no global under Node. */
export const Usage = { MAP_READ: 1, COPY_SRC: 4, COPY_DST: 8, UNIFORM: 64, STORAGE: 128 } as const;
const MAP_MODE_READ = 1;
/** Copies take whole words. */
export const WORD = 4;
/** In the order in which their errors count: a buffer without memory also makes each use of it invalid. */
const SCOPES = ["out-of-memory", "validation"] as const;
/** Only a pipeline can have an internal error. */
export const COMPILER_SCOPES = ["out-of-memory", "internal", "validation"] as const;

/** What WebGPU made, which can be used before it is known to be valid. */
export interface Pending<T> {
  readonly value: T;
  readonly verdict: Verdict;
  /** Whether the verdict has come, without an error. */
  readonly isValid: boolean;
}

const NO_ERROR: Verdict = Promise.resolve(undefined);

export function valid<T>(value: T): Pending<T> {
  return { value, verdict: NO_ERROR, isValid: true };
}

export function pending<T>(value: T, verdict: Verdict): Pending<T> {
  const made = { value, verdict, isValid: false };
  void verdict.then((error) => (made.isValid = !error));
  return made;
}

/** A value that is valid if its parts are. */
export function madeOf<T>(value: T, parts: readonly Pending<unknown>[]): Pending<T> {
  const doubtful = new Set(parts.filter((it) => !it.isValid));
  return doubtful.size === 0 ? valid(value) : pending(value, firstOf([...doubtful].map((it) => it.verdict)));
}

export function roundUp(bytes: number, grain: number): number {
  return Math.ceil(bytes / grain) * grain;
}

/** The size of the buffer for so many bytes: whole vectors, as the planner assumes. */
export function bufferSize(bytes: number): number {
  return roundUp(Math.max(bytes, 1), 16);
}

export class Context {
  readonly device: GPUDevice;
  /** The failures of plans, for `finish`. */
  readonly unreported = new Unreported();
  readonly pool = new Pool();
  /** `Gpu.copy`, for its tensors, once the `Gpu` is open. */
  copy: ((from: HostInput, out: Tensor<AnyDType>) => Promise<void>) | undefined;
  #lost: string | undefined;

  constructor(device: GPUDevice) {
    this.device = device;
    void device.lost.then((info) => this.abandon(info.message || info.reason));
  }

  abandon(reason: string): void {
    this.#lost ??= reason;
    this.pool.close();
  }

  check(): void {
    if (this.#lost !== undefined) throw new AnygemmError("device-lost", `the device was lost: ${this.#lost}`);
  }

  /** Makes WebGPU calls, and gives their value with the promise of their first error. */
  watch<T>(calls: () => T, scopes: readonly GPUErrorFilter[] = SCOPES): Pending<T> {
    this.check();
    for (const scope of scopes.toReversed()) this.device.pushErrorScope(scope);
    let value: T;
    let errors: Promise<GPUError | null>[];
    try {
      value = calls();
    } finally {
      // Some browsers reject these once the device is lost, which `check` reports.
      errors = scopes.map(() => this.device.popErrorScope().catch(() => null));
    }
    const verdict = Promise.all(errors).then(([memory, ...others]) => {
      if (memory) {
        this.pool.clear();
        return new AnygemmError("out-of-memory", `out of memory: ${memory.message}`);
      }
      const other = others.find((error) => error);
      return other ? new AnygemmError("driver", other.message) : undefined;
    });
    return pending(value, verdict);
  }

  /** Waits for the verdict, and throws its error. */
  async settle<T>({ value, verdict }: Omit<Pending<T>, "isValid">): Promise<T> {
    const error = await verdict;
    this.check();
    if (error) throw error;
    return value;
  }

  /** `createBuffer`, once the buffer is known to be valid. */
  async allocate(contents: number | Uint8Array): Promise<GPUBuffer> {
    return this.settle(this.watch(() => this.createBuffer(contents)));
  }

  /** A storage buffer: zeros, or a copy of `contents`. Its errors go to the `watch` around it. */
  createBuffer(contents: number | Uint8Array): GPUBuffer {
    const size = bufferSize(typeof contents === "number" ? contents : contents.length);
    const most = this.device.limits.maxBufferSize;
    if (size > most) {
      const message = `a buffer of ${size} bytes was asked for, and this device's largest has ${most}`;
      throw new AnygemmError("out-of-memory", `out of memory: ${message}`);
    }
    const usage = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST;
    const buffer = this.device.createBuffer({ label: "anygemm", size, usage });
    if (typeof contents !== "number") this.write(buffer, 0, contents);
    return buffer;
  }

  /** Queues bytes for the word at `start` and those after it. The last word is filled with zeros. */
  write(buffer: GPUBuffer, start: number, bytes: Uint8Array): void {
    const whole = bytes.length - (bytes.length % WORD);
    if (whole > 0) this.device.queue.writeBuffer(buffer, start, bytes, 0, whole);
    if (whole < bytes.length) {
      const last = new Uint8Array(WORD);
      last.set(bytes.subarray(whole));
      this.device.queue.writeBuffer(buffer, start + whole, last);
    }
  }

  /** Waits for all that was submitted, and gives these bytes of `source` as they were at the call, unless they have `damage`. */
  async read(source: GPUBuffer | undefined, start: number, end: number, damage?: Verdict): Promise<ArrayBuffer> {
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
    const { value: staging, verdict } = this.watch(copy);
    try {
      const refusal = await staging.mapAsync(MAP_MODE_READ).catch((error: Error) => error);
      const [error, earlier] = await Promise.all([verdict, damage]);
      // A valid buffer fails to map only on a lost device, and may do so before `lost` resolves.
      if (refusal && !error) this.abandon(refusal.message);
      this.check();
      if (earlier) reportEarlier(earlier);
      if (error) throw error;
      return inPageMemory(() => staging.getMappedRange().slice(start - first, end - first));
    } finally {
      staging.destroy();
    }
  }
}
