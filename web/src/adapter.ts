// Finding a device, and telling the planner what it can do.

import { AnygemmError } from "./errors.js";

const NO_ADAPTER = "WebGPU offers no adapter: the GPU may be switched off or blocklisted";
const MATRICES = "chromium-experimental-subgroup-matrix";
const FEATURES = new Set(["shader-f16", "subgroups", MATRICES]);
const LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxComputeWorkgroupStorageSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
] as const;

/** Chromium's addition to `GPUAdapterInfo`. */
interface MatrixInfo {
  subgroupMatrixConfigs?: { componentType: string; resultComponentType: string; M: number; N: number; K: number }[];
}

/** Rust's `Device`. */
export interface DeviceFacts {
  readonly vendor: string;
  readonly architecture: string;
  readonly isFallbackAdapter: boolean;
  readonly features: readonly string[];
  readonly subgroupSizes: readonly [number, number];
  readonly limits: { smem: number; threads: number; blocks: number; binding: number; buffer: number };
  readonly matrices: readonly { shape: readonly number[]; inputs: string; sums: string }[];
}

/** The features and limits that make products faster or larger, for your own `requestDevice`. None is needed. */
export function wanted(adapter: GPUAdapter | null): {
  requiredFeatures: GPUFeatureName[];
  requiredLimits: Record<string, number>;
} {
  if (!adapter) throw new AnygemmError("no-adapter", NO_ADAPTER);
  return {
    requiredFeatures: [...adapter.features].filter((name) => FEATURES.has(name)) as GPUFeatureName[],
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  };
}

/** A device, and its adapter's information. Dawn for Node leaves the matrices out of the device's copy. */
export async function requestDevice(): Promise<[GPUDevice, GPUAdapterInfo]> {
  const gpu = globalThis.navigator?.gpu;
  if (!gpu) {
    const why = globalThis.isSecureContext === false ? "WebGPU needs HTTPS or localhost" : "this browser has no WebGPU";
    throw new AnygemmError("no-webgpu", why);
  }
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new AnygemmError("no-adapter", NO_ADAPTER);
  const device = await adapter.requestDevice({ label: "anygemm", ...wanted(adapter) }).catch((cause: Error) => {
    throw new AnygemmError("no-adapter", `the adapter gave no device: ${cause.message}`, { cause });
  });
  return [device, adapter.info];
}

export function describe({ features, limits }: GPUDevice, adapterInfo: GPUAdapterInfo | undefined): DeviceFacts {
  const info: Partial<GPUAdapterInfo> & MatrixInfo = adapterInfo ?? {};
  const matrices = features.has(MATRICES) ? (info.subgroupMatrixConfigs ?? []) : [];
  return {
    vendor: info.vendor ?? "",
    architecture: info.architecture ?? "",
    isFallbackAdapter: info.isFallbackAdapter ?? false,
    features: [...features, ...(globalThis.navigator?.gpu?.wgslLanguageFeatures ?? [])],
    subgroupSizes: [info.subgroupMinSize ?? 4, info.subgroupMaxSize ?? 128],
    limits: {
      smem: limits.maxComputeWorkgroupStorageSize,
      threads: Math.min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX),
      blocks: limits.maxComputeWorkgroupsPerDimension,
      binding: limits.maxStorageBufferBindingSize,
      buffer: limits.maxBufferSize,
    },
    matrices: matrices.map((it) => ({ shape: [it.M, it.N, it.K], inputs: it.componentType, sums: it.resultComponentType })),
  };
}
