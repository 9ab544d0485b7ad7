/** Why a call failed. */
export type ErrorCode =
  /** The browser has no WebGPU, or the page isn't served over HTTPS or from localhost. */
  | "no-webgpu"
  /** The browser has WebGPU, but offers no GPU. */
  | "no-adapter"
  /** Shapes don't fit together, or don't fit their data. */
  | "shape"
  /** Another argument is wrong: a type, a name, a disposed tensor, an output that overlaps an input. */
  | "invalid-argument"
  /** The device, or the kernel that was asked for, can't compute this product. */
  | "unsupported"
  /** The memory can't be had. */
  | "out-of-memory"
  /** The device is gone, with all that it held. Open another. */
  | "device-lost"
  /** WebGPU failed in another way. */
  | "driver";

/** The one kind of error that anygemm throws. */
export class AnygemmError extends Error {
  override readonly name = "AnygemmError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

/** Makes an array, for which the page may have no room. */
export function inPageMemory<T>(make: () => T): T {
  try {
    return make();
  } catch (cause) {
    if (!(cause instanceof RangeError)) throw cause;
    throw new AnygemmError("out-of-memory", "out of memory: the page has no room for the result", { cause });
  }
}
