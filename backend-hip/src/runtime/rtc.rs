//! Compiling with hiprtc, which needs no card.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result};

use super::ffi::{Handle, Rtc, Runtime, text};
use crate::emit;

/// The code object of a kernel, for a card whose driver names it `arch`.
pub fn compile(target: &Target, kernel: &Kernel, arch: &str) -> Result<Vec<u8>> {
    check_version(target)?;
    let string =
        |text: String| CString::new(text).map_err(|error| Error::Driver(error.to_string()));
    let (rtc, source, name) =
        (Rtc::get()?, string(emit(target, kernel)?)?, string(kernel.entry_name())?);
    let options = [string(format!("--offload-arch={arch}"))?, c"-std=c++17".into(), c"-O3".into()];
    let (options, mut program) = (options.each_ref().map(|it| it.as_ptr()), null_mut());
    let failed = |status, log| {
        Error::Driver(format!("hiprtc fails on {} with error {status}: {log}", kernel.entry_name()))
    };
    // SAFETY: every string ends with a zero, and the program is made before it is used.
    unsafe {
        match (rtc.hiprtcCreateProgram)(
            &mut program,
            source.as_ptr(),
            name.as_ptr(),
            0,
            null(),
            null(),
        ) {
            0 => {}
            status => return Err(failed(status, String::new())),
        }
        let code = match (rtc.hiprtcCompileProgram)(program, options.len() as i32, options.as_ptr())
        {
            0 => fetch(program, rtc.hiprtcGetCodeSize, rtc.hiprtcGetCode)
                .ok_or_else(|| failed(0, "it gives no code".into())),
            status => {
                let log = fetch(program, rtc.hiprtcGetProgramLogSize, rtc.hiprtcGetProgramLog);
                Err(failed(status, text(&log.unwrap_or_default())))
            }
        };
        (rtc.hiprtcDestroyProgram)(&mut program);
        code
    }
}

/// One of a program's outputs, with a zero after it.
///
/// # Safety
///
/// The program is alive, and `copy` writes as many bytes as `measure` says.
unsafe fn fetch(
    program: Handle,
    measure: unsafe extern "C" fn(Handle, &mut usize) -> i32,
    copy: unsafe extern "C" fn(Handle, *mut std::ffi::c_char) -> i32,
) -> Option<Vec<u8>> {
    let mut size = 0;
    // SAFETY: the caller vouches for both calls.
    unsafe {
        (measure(program, &mut size) == 0).then_some(())?;
        let mut bytes = vec![0_u8; size + 1];
        (copy(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
    }
}

/// hiprtc crashes on a target that is newer than it is, and its own version number doesn't tell.
fn check_version(target: &Target) -> Result<()> {
    let Arch::Amd(gfx) = target.arch else { return Ok(()) };
    let needed = gfx.least_hip();
    let [major, minor, _] = Runtime::get()?.version()?;
    let found = (major, minor);
    if found < needed {
        let [needed, found] = [needed, found].map(|(major, minor)| format!("{major}.{minor}"));
        return Err(Error::Unavailable(format!(
            "{} needs ROCm {needed}, and this is {found}",
            target.name()
        )));
    }
    Ok(())
}
