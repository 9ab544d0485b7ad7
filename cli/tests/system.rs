//! The command among links, descriptors, signals, full disks and limits.

#![cfg(all(target_os = "linux", feature = "cpu"))]

mod common;

use std::os::unix::fs::{FileTypeExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use common::{Folder, finished};

/// A shell in the folder, where `$0` is the command.
fn shell(folder: &Folder, script: &str) -> Command {
    let (anygemm, mut shell) = (folder.command(""), Command::new("sh"));
    shell.args(["-c", script]).arg(anygemm.get_program()).current_dir(folder.path(""));
    shell.envs(anygemm.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

fn run(folder: &Folder, script: &str, code: i32) -> [String; 2] {
    finished(shell(folder, script).output().unwrap(), code)
}

/// A folder with the link `outN` to each descriptor N, and what `run 2x3x4` saves.
fn with_links() -> (Folder, Vec<u8>) {
    let folder = Folder::new();
    for number in 1..=3 {
        symlink(format!("/proc/self/fd/{number}"), folder.path(&format!("out{number}"))).unwrap();
    }
    folder.run("run 2x3x4 -o d.npy", 0);
    let array = folder.read("d.npy");
    (folder, array)
}

#[test]
fn an_array_is_written_through_a_descriptor_and_alone() {
    let (folder, array) = with_links();
    for words in
        ["out1 --explain >>log", "out1 >>log 2>&1", "out2 2>>log", "out3 3>>log", "log >>log"]
    {
        folder.write("log", "earlier\n");
        run(&folder, &format!("$0 run 2x3x4 -o {words}"), 0);
        assert_eq!(folder.read("log"), [b"earlier\n", &array[..]].concat(), "{words}");
    }
    let piped = folder.command("run 2x3x4 -o out1 --json").output().unwrap();
    assert_eq!(piped.stdout, array);
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&piped.stderr).unwrap()["checked"],
        true
    );
    assert!(folder.path("out1").is_symlink());
}

#[test]
fn links_and_pipes_stay_what_they_are() {
    let (folder, array) = with_links();
    run(&folder, "mkdir sub && ln -s ../new.npy sub/second && ln -s sub/second first", 0);
    for _dangling_and_then_not in 0..2 {
        folder.run("run 2x3x4 -o first", 0);
        assert!(folder.path("first").is_symlink() && folder.path("sub/second").is_symlink());
        assert_eq!(folder.read("new.npy"), array);
    }
    run(&folder, "mkfifo pipe; cat pipe >copy & $0 run 2x3x4 -o pipe && wait", 0);
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
    assert_eq!(folder.read("copy"), array);

    symlink("circle", folder.path("circle")).unwrap();
    folder.fails("run 2x3x4 -o circle", 1, "go round in a circle");
    assert!(folder.path("circle").is_symlink());
}

#[cfg(feature = "wgpu")]
#[test]
fn the_tuning_file_replaces_neither_a_link_nor_a_log() {
    let (folder, tune) = (with_links().0, "tune 1x8x8 --precision f32 --backend wgpu --top 1");
    folder.write("precious", "kept");
    for (link, to) in [("tuning.json", "real"), ("real.new", "precious"), ("real.lock", "precious")]
    {
        symlink(to, folder.path(link)).unwrap();
    }
    folder.run(tune, 0);
    assert!(folder.path("tuning.json").is_symlink() && folder.read("real").starts_with(b"{"));
    assert_eq!(folder.read("precious"), b"kept");

    let [_, errors] = run(&folder, &format!("ANYGEMM_TUNING=out3 $0 {tune} 3>>precious"), 1);
    assert!(errors.contains("it isn't a regular file"), "{errors}");
    assert_eq!(folder.read("precious"), b"kept");
}

/// Sends a signal while the draft of a large array is being written. It gives the signal that ended
/// the process, if one did.
fn signal_during_output(folder: &Folder, prelude: &str, signal: i32) -> Option<i32> {
    let script = format!("{prelude} exec $0 run 4000x4000x1 --out-type bf16 -o d.npy");
    let mut child = shell(folder, &script).stdout(Stdio::null()).spawn().unwrap();
    let has_draft = || {
        let mut files = folder.path("").read_dir().unwrap().flatten();
        files.any(|it| it.file_name() != "d.npy" && it.metadata().is_ok_and(|it| it.len() > 0))
    };
    while !has_draft() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before its draft was seen");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    // SAFETY: the call takes only numbers, and the child hasn't been waited for.
    unsafe { libc::kill(child.id() as i32, signal) };
    child.wait().unwrap().signal()
}

#[test]
fn a_signal_leaves_no_draft() {
    let folder = Folder::new();
    for signal in [libc::SIGTERM, libc::SIGUSR1, libc::SIGVTALRM] {
        assert_eq!(signal_during_output(&folder, "", signal), Some(signal));
        assert_eq!(folder.files(), usize::from(folder.path("d.npy").exists()));
    }
    assert_eq!(signal_during_output(&folder, "trap '' HUP;", libc::SIGHUP), None);
    assert_eq!(folder.read("d.npy").len(), 128 + 4000 * 4000 * 4);
}

#[test]
fn a_limit_on_the_size_of_files_leaves_the_old_output() {
    let folder = Folder::new();
    folder.write("d.npy", "precious");
    let [_, errors] = run(&folder, "ulimit -f 8; exec $0 run 100x100x1 -o d.npy", 1);
    assert!(errors.contains("can't write d.npy"), "{errors}");
    assert_eq!((folder.files(), folder.read("d.npy")), (1, b"precious".to_vec()));
}

#[test]
fn full_streams_change_no_exit_code_but_for_a_lost_report() {
    let folder = Folder::new();
    run(&folder, "$0 run absent.npy absent.npy 2>/dev/full", 1);
    for words in ["kernels", "verify --random 1", "bench 8x8x8 --millis 1 --json"] {
        assert!(!run(&folder, &format!("$0 {words} 2>/dev/full"), 0)[0].is_empty(), "{words}");
        let [_, errors] = run(&folder, &format!("$0 {words} >/dev/full"), 1);
        assert!(errors.contains("can't write standard output"), "{words}: {errors}");
    }
}

#[test]
fn under_a_cap_on_memory_there_is_a_result_or_a_message() {
    // Each thread's own heap would take 64 MB of the address space.
    let capped = |kilobytes: u32, size: &str| {
        format!(
            "ulimit -v {kilobytes}; MALLOC_ARENA_MAX=1 RAYON_NUM_THREADS=2 \
             exec $0 run {size} --precision i8 --out-type i8"
        )
    };
    assert!(run(&Folder::new(), &capped(300_000, "20000000x1x1"), 0)[0].contains("checked"));
    assert!(
        run(&Folder::new(), &capped(300_000, "200000000x1x1"), 1)[1].contains("can't allocate")
    );
}

#[test]
fn a_cap_that_the_matrices_just_fit_is_no_abort() {
    let folder = Folder::new();
    let code = |megabytes: u32| {
        let script = format!(
            "ulimit -v {megabytes}000; MALLOC_ARENA_MAX=1 RAYON_NUM_THREADS=2 \
             exec $0 run 1x3000000x2 --precision f64"
        );
        shell(&folder, &script).output().unwrap().status.code()
    };
    // The steps are smaller than what drawing the inputs takes beside them. The first caps may be
    // too low to load the program, which is 127.
    let mut codes = (40..300).step_by(4).map(code);
    assert_eq!(codes.find(|it| !matches!(it, Some(1 | 127))), Some(Some(0)));
}
