//! What the system and the driver say of themselves.

use std::env::consts::{ARCH, OS};
use std::process::Command;

use anygemm::Device;

/// Such as `linux x86_64, Debian GNU/Linux 12 (bookworm), kernel 6.1.0`.
pub fn os() -> String {
    let details = match OS {
        "macos" => vec![output_of("sw_vers", &["-productVersion"])],
        "windows" => vec![output_of("cmd", &["/c", "ver"])],
        _ => vec![
            field("/etc/os-release", "PRETTY_NAME", '='),
            output_of("uname", &["-r"]).map(|release| format!("kernel {release}")),
        ],
    };
    details.into_iter().flatten().fold(format!("{OS} {ARCH}"), |all, it| all + ", " + &it)
}

pub fn processor() -> Option<String> {
    match OS {
        "macos" => output_of("sysctl", &["-n", "machdep.cpu.brand_string"]),
        "windows" => std::env::var("PROCESSOR_IDENTIFIER").ok(),
        _ => field("/proc/cpuinfo", "model name", ':'),
    }
}

/// The driver's name and version. The CPU has none.
pub fn driver(device: &Device) -> Option<String> {
    match device.backend() {
        #[cfg(feature = "cuda")]
        anygemm::Backend::Cuda => {
            let name = nvidia::release().map_or("NVIDIA".into(), |it| format!("NVIDIA {it}"));
            Some(format!("{name}, CUDA {}", nvidia::cuda_version()?))
        }
        #[cfg(feature = "hip")]
        anygemm::Backend::Hip => anygemm::hip::runtime(device),
        #[cfg(feature = "wgpu")]
        anygemm::Backend::Wgpu => anygemm::wgpu::adapter(device).map(|it| {
            let driver = format!("{} {}", it.driver, it.driver_info);
            let ids = format!("{:04x}:{:04x}", it.vendor, it.device);
            format!("{} on {:?}, device {ids}", driver.trim(), it.backend).trim().into()
        }),
        _ => None,
    }
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The value of the first line of a file that has this key.
fn field(path: &str, key: &str, separator: char) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    fields.find(|it| it.0.trim() == key).map(|it| it.1.trim().trim_matches('"').into())
}

#[cfg(feature = "cuda")]
mod nvidia {
    use std::ffi::{CStr, c_int, c_uint};

    /// Such as 12.4. A CUDA device must be open.
    pub fn cuda_version() -> Option<String> {
        let mut version = 0;
        // SAFETY: it only writes the number.
        unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut version) }.result().ok()?;
        Some(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Such as 550.54.15. Only NVML, which comes with the driver, tells it.
    pub fn release() -> Option<String> {
        type Call = unsafe extern "C" fn() -> c_int;
        type Ask = unsafe extern "C" fn(*mut u8, c_uint) -> c_int;
        let name = if cfg!(windows) { "nvml.dll" } else { "libnvidia-ml.so.1" };
        // `NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE`.
        let mut text = [0; 80];
        // SAFETY: the types are those of nvml.h, and the call is told the length of the buffer.
        let status = unsafe {
            // Never unloaded: it may start threads.
            let nvml = std::mem::ManuallyDrop::new(libloading::Library::new(name).ok()?);
            let ask = nvml.get::<Ask>("nvmlSystemGetDriverVersion").ok()?;
            let end = nvml.get::<Call>("nvmlShutdown").ok()?;
            (nvml.get::<Call>("nvmlInit_v2").ok()?() == 0).then_some(())?;
            let status = ask(text.as_mut_ptr(), text.len() as c_uint);
            end();
            status
        };
        let release = CStr::from_bytes_until_nul(&text).ok()?;
        (status == 0).then(|| release.to_string_lossy().into())
    }
}
