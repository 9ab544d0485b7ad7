//! A new file that takes its name only when it is whole, and is removed if a signal ends the process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

/// The one draft that there may be at a time. Dropping it removes the file.
static PENDING: Mutex<Option<TempPath>> = Mutex::new(None);

fn pending() -> MutexGuard<'static, Option<TempPath>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes any draft, before an exit that runs no destructors. It doesn't wait for the lock, which the
/// calling thread may hold.
pub fn abandon() {
    if let Ok(mut pending) = PENDING.try_lock() {
        *pending = None;
    }
}

pub struct Draft {
    pub file: File,
}

impl Draft {
    /// A hidden file in the folder of `path`, with the permissions that any new file gets.
    pub fn beside(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        watch_signals()?;
        let (folder, mut pending) = (path.parent().unwrap_or(Path::new(".")), pending());
        let create = |path: &Path| File::create_new(path);
        let (file, name) =
            tempfile::Builder::new().prefix(".anygemm-").make_in(folder, create)?.into_parts();
        *pending = Some(name);
        Ok(Self { file })
    }

    /// Takes the place and the permissions of any file at `path`.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        if let Ok(old) = path.metadata() {
            self.file.set_permissions(old.permissions())?;
        }
        self.file.sync_all()?;
        pending().take().map_or(Ok(()), |name| Ok(name.persist(path)?))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        *pending() = None;
    }
}

/// From the first call on, a signal that would end the process removes the draft, and then ends it.
#[cfg(unix)]
fn watch_signals() -> io::Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering};

    use signal_hook::consts::*;

    static WATCHING: AtomicBool = AtomicBool::new(false);
    if WATCHING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let fatal = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGVTALRM, SIGPROF, SIGUSR1, SIGUSR2, SIGXCPU,
        SIGXFSZ,
    ];
    let mut signals = signal_hook::iterator::Signals::new(fatal.into_iter().filter(has_default))?;
    let watch = move || {
        // The write that passes the limit on a file's size fails, and reports that itself.
        for signal in signals.forever().filter(|&it| it != SIGXFSZ) {
            let mut pending = pending();
            *pending = None;
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// A signal that is ignored, as under `nohup`, stays so.
#[cfg(unix)]
fn has_default(&signal: &i32) -> bool {
    // SAFETY: zeros are a valid action, and without a new one the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
    }
}
