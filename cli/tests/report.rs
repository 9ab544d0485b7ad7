//! `anygemm report`.

#![cfg(feature = "cpu")]

mod common;

use common::{Folder, finished};

#[test]
fn the_page_has_the_device_the_tally_and_the_speeds() {
    let [page, _] = Folder::new().run("report --seconds 1", 0);
    for part in
        [env!("CARGO_PKG_VERSION"), std::env::consts::OS, "Device: `CPU", " passed, 0 failed"]
    {
        assert!(page.contains(part), "{part} isn't in {page}");
    }
    let rows: Vec<_> = page.lines().filter(|it| it.starts_with('|')).collect();
    assert_eq!(rows.len(), 2 + 11, "{page}");
    assert!(rows.iter().all(|row| row.matches('|').count() == 9), "{page}");
    assert!(rows.iter().any(|row| row.starts_with("| f16 1x") && row.contains("q4_k")), "{page}");
}

/// Any command that reads a damaged file warns of it, and `tune` moves it aside.
#[test]
#[cfg(feature = "wgpu")]
fn a_gpu_has_a_driver_and_kernels_and_its_tuning_file_is_left_alone() {
    let (folder, damaged) = (Folder::new(), r#"{"version": 1, "devi"#);
    folder.write("tuning.json", damaged);
    let [json, progress] = folder.run("report --backend wgpu --seconds 1 --json", 0);
    assert!(progress.contains("verifying") && !progress.contains("damaged"), "{progress}");
    assert_eq!((folder.read("tuning.json"), folder.files()), (damaged.into(), 1));

    let findings: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert!(findings["driver"].is_string() && findings["verify"]["failed"] == 0, "{json}");
    let speeds = findings["bench"]["speeds"].as_array().unwrap();
    assert_eq!(speeds.len(), 11, "{json}");
    for speed in speeds {
        assert!(speed["kernel"]["name"].is_string(), "{speed}");
        assert_eq!(speed["loss"].is_null(), speed["others"] == 0, "{speed}");
    }
}

#[test]
#[cfg(unix)]
fn a_device_that_does_not_open_is_reported_without_the_home() {
    let folder = Folder::new();
    let home = folder.path("morgan");
    let with_home = |words| {
        let mut command = folder.command(words);
        command.env("HOME", &home).env("ANYGEMM_BACKEND", home.join("gpu")).output().unwrap()
    };
    assert!(finished(with_home("verify"), 1)[1].contains("morgan"));
    let [page, _] = finished(with_home("report"), 1);
    assert!(page.contains("### Failures") && page.contains("~/gpu"), "{page}");
    let [json, _] = finished(with_home("report --json"), 1);
    let findings: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert!(findings["device"].is_null() && findings["failures"][0]["reason"].is_string());
    assert!(!page.contains("morgan") && !json.contains("morgan"), "{page}{json}");

    folder.fails("report --backend cpu --minimal", 2, "--minimal is for the wgpu backend");
    folder.fails("report --seconds 0", 2, "not in 1..");
}
