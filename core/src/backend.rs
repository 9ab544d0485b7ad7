//! The names of the backends.

/// A way to reach a device. Each is a cargo feature of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA cards, through the driver alone.
    Cuda,
    /// AMD cards, through ROCm.
    Hip,
    /// Vulkan, Metal, DirectX 12 and WebGPU.
    Wgpu,
    /// The host's own cores.
    Cpu,
}

crate::named!(Backend, "backend", { Cuda => "cuda", Hip => "hip", Wgpu => "wgpu", Cpu => "cpu" });
