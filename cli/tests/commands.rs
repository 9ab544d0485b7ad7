//! The commands other than `run`.

#![cfg(all(feature = "cpu", feature = "cuda", feature = "wgpu"))]

mod common;

use std::collections::BTreeSet;
use std::process::Stdio;

use common::{Folder, finished};
use serde_json::Value;

#[track_caller]
fn assert_fields(object: &Value, fields: &str) {
    let missing: Vec<_> = fields.split(' ').filter(|&field| object.get(field).is_none()).collect();
    assert!(missing.is_empty(), "{object} lacks {missing:?}");
}

#[test]
fn devices_lists_each_backend_with_a_device_or_a_reason() {
    let entries = Folder::new().json("devices");
    for backend in ["cuda", "hip", "wgpu", "cpu"] {
        let entry = entries.as_array().unwrap().iter().find(|it| it["backend"] == backend).unwrap();
        assert!(entry["device"].is_string() || entry["reason"].is_string(), "{entry}");
        assert_eq!(entry["default"], backend == "cpu");
    }
}

#[test]
fn the_variable_names_a_backend() {
    let folder = Folder::new();
    let with = |value, words| folder.command(words).env("ANYGEMM_BACKEND", value).output().unwrap();
    assert!(finished(with("wgpu", "run 4x4x4"), 0)[0].contains("(wgpu)"));
    assert!(finished(with("wgpu", "run 4x4x4 --backend cpu"), 0)[0].contains("(cpu)"));
    assert!(finished(with("gpu", "run 4x4x4"), 1)[1].contains("ANYGEMM_BACKEND: unknown backend"));
}

#[test]
fn every_target_lists_kernels_that_can_be_emitted() {
    let folder = Folder::new();
    for target in anygemm::targets() {
        let kernels = folder.json(&format!("kernels --target {target} --precision f16"));
        let kernel = &kernels[0];
        assert_fields(kernel, "name target precision schedule instruction tile stages sparse smem");
        assert_fields(&kernel["smem"], "layout size_a size_b size pack_a pack_b");
        let name = kernel["name"].as_str().unwrap();
        let [source, _] = folder.run(&format!("emit {name} --target {target}"), 0);
        let entry_point = match &target[..2] {
            "wg" => "@compute",
            "sm" => ".entry",
            _ => "extern \"C\"",
        };
        assert!(source.contains(name) && source.contains(entry_point), "{source}");
    }
    folder.fails("emit fastest --target sm_80", 2, "no kernel named \"fastest\"");
    folder.fails("kernels --target sm_1", 2, "expected one of wgsl, sm_75");
}

#[test]
fn every_kernel_for_quantised_weights_can_be_emitted() {
    let folder = Folder::new();
    for flags in ["--target sm_90a --weights q4_k", "--target wgsl --weights int8 --groups 2"] {
        let kernels = folder.json(&format!("kernels {flags} --precision bf16"));
        assert!(kernels[0].is_object());
        for name in kernels.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()) {
            assert!(folder.run(&format!("emit {name} {flags}"), 0)[0].contains(name));
        }
    }
    folder.fails("kernels --target wgsl --weights int4 --scales block", 1, "block scales are for");
}

#[test]
fn verify_selects_cases_and_never_passes_on_none() {
    let folder = Folder::new();
    let outcomes = folder.json("verify blas-rules --precision i8");
    assert_eq!(
        (&outcomes[0]["name"], &outcomes[0]["status"]),
        (&"hard/blas-rules/i8".into(), &"passed".into())
    );
    folder.fails("verify blas-rules --skip rules", 2, "no case matches");
    folder.fails("verify no-such-case", 2, "no case matches");
    let [report, errors] = folder.run("verify --minimal --precision f64", 1);
    assert!(report.contains("not run hard/blas-rules/f64") && errors.contains("no case could run"));
}

#[test]
fn slices_of_random_problems_make_up_the_whole() {
    let folder = Folder::new();
    let names = |flags: &str| {
        let [list, _] = folder.run(&format!("verify --list --random {flags}"), 0);
        list.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let whole = names("90 --seed 7");
    assert_eq!(whole.len(), 90);
    assert_eq!(whole, &names("33 --seed 7") | &names("57 --seed 7 --from 33"));
    assert!(whole.is_disjoint(&names("90 --seed 8")));
    folder.fails("verify --seed 7", 2, "--random");
    folder.fails("verify --random 0", 2, "not in 1..");
}

#[test]
fn bench_reports_each_case() {
    let folder = Folder::new();
    folder.write("shapes.csv", "m,n,k,a_t,b_t\n64,16,32,1,0\n");
    let results = folder.json("bench 48x32x16 --shapes shapes.csv --precision f16 --millis 1");
    assert_fields(&results[0], "suite backend precision batch m n k kernel us peer peer_us ratio");
    assert_eq!((&results[0]["m"], &results[0]["layout"]), (&48.into(), &"rcr".into()));
    assert_eq!((&results[1]["k"], &results[1]["layout"]), (&32.into(), &"rcc".into()));
    assert!(results[1]["us"].as_f64().unwrap() > 0.0 && results[1]["ratio"].is_null());
    folder.fails("bench", 2, "give sizes");
    folder.fails("bench 0x1x1", 2, "nothing to time");
    folder.fails("bench --shapes absent.csv", 1, "absent.csv");
}

#[test]
fn bench_times_every_kind_of_product() {
    let folder = Folder::new();
    let words = "bench 2x16x256 --groups 3 --weights Q4_K --bias --activation silu --millis 1";
    let result = &folder.json(words)[0];
    assert_eq!((&result["batch"], &result["m"]), (&3.into(), &2.into()));
    assert_eq!(result["weights"], "q4_k");
    let result =
        &folder.json("bench 8x130x130 --batch 2 --precision fp8 --scales block --millis 1")[0];
    assert!(result.get("weights").is_none() && result["gb_per_s"].as_f64().unwrap() > 0.0);

    let result = &folder.json("bench 8x9x30 --weights sparse --precision i8 --millis 1")[0];
    assert_eq!(result["weights"], "sparse");

    let [list, _] = folder.run("bench --suite fused,quant,sparse --list", 0);
    assert_eq!(list.lines().count(), 15);
    assert!(list.contains("bf16 32x4096x2048 rcr 32-grouped\n"), "{list}");
    folder.fails("bench --suite large --bias", 2, "give sizes or --shapes");
    folder.fails("bench 1x1x1 --weights int5", 2, "int2, int4, int8");
    folder.fails("bench 1x1x1 --weights q4_k", 1, "multiple of 256");
}

#[test]
fn bench_counts_both_sides_of_a_gate_and_only_the_experts_that_are_read() {
    let folder = Folder::new();
    let work = |flags: &str| {
        let result = &folder.json(&format!("bench 1x16x64 --precision f32 --millis 1 {flags}"))[0];
        let total = |rate: &str| result[rate].as_f64().unwrap() * result["us"].as_f64().unwrap();
        [1e6 * total("tflops"), 1e3 * total("gb_per_s") / 4.0].map(|it| it.round() as usize)
    };
    let matrix = 16 * 64;
    assert_eq!(work("--gated"), [4 * matrix, 64 + 2 * matrix + 16]);
    assert_eq!(work("--experts 9 --top 3"), [6 * matrix, 64 + 3 * (matrix + 16 + 1)]);
    let summed = work("--experts 9 --top 3 --per-slot --summed");
    assert_eq!(summed, [6 * matrix, 3 * (64 + matrix + 2) + 16]);

    let words = "bench 5x16x256 --gated --experts 4 --top 2 --weights q4_k --bias --millis 1";
    assert_eq!(
        folder.json(words)[0]["features"].to_string(),
        r#"["top-2-of-4","gated","q4_k","bias"]"#
    );
    let [list, _] = folder.run("bench --suite gated,experts,groups --list", 0);
    assert_eq!(list.lines().count(), 3 + 8 + 15);
    assert!(list.contains("bf16 16x2048x768 rcr top-8-of-128 per-slot summed\n"), "{list}");
    folder.fails("bench 1x1x1 --experts 4", 2, "--top");
    folder.fails("bench 1x1x1 --top 4", 2, "--experts");
    folder.fails("bench 1x1x1 --summed", 2, "--experts");
    folder.fails("bench 1x1x1 --experts 2 --top 4", 2, "--top 4 is more than --experts 2");
    folder.fails("bench 1x1x1 --experts 2 --top 1 --groups 2", 2, "cannot be used with");
}

#[test]
fn top_counts_candidates_only_without_experts() {
    let folder = Folder::new();
    let tuned = |flags: &str| {
        let result = &folder.json(&format!("tune 2x8x8 --precision f32 --backend wgpu {flags}"))[0];
        (result["candidates"].as_array().unwrap().len(), result["features"].to_string())
    };
    assert_eq!(tuned("--top 2"), (2, "[]".into()));
    assert_eq!(tuned("--experts 3 --top 2 --candidates 1"), (1, r#"["top-2-of-3"]"#.into()));
}

#[test]
fn gated_and_routed_kernels_are_listed_and_emitted() {
    let (folder, flags) = (Folder::new(), "--target sm_80 --gated --experts 8 --top 2");
    let kernels = folder.json(&format!("kernels {flags} --precision f16"));
    let names = kernels.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    for suffix in ["-pairs", "-twice"] {
        let name = names.clone().find(|it| it.ends_with(suffix)).unwrap();
        assert!(folder.run(&format!("emit {name} {flags}"), 0)[0].contains(name));
    }
}

#[test]
fn a_shape_that_may_be_rounded_or_a_sum_is_named() {
    let folder = Folder::new();
    folder.write("shapes.csv", "m,n,k\n1.760E+03,2,3\n4.10E+03,5,6\n5860,7,9\n");
    let [list, warnings] = folder.run("bench --shapes shapes.csv --list", 0);
    assert!(list.contains("1760x2x3") && list.contains("4100x5x6"), "{list}");
    assert!(warnings.contains("line 3: m is 4.10E+03, which may be rounded"), "{warnings}");
    assert!(warnings.contains("line 4 is the sum") && !warnings.contains("line 2"), "{warnings}");
}

fn tune(m: usize) -> String {
    format!("tune {m}x8x8 --layout rrr --precision f32 --backend wgpu --top 1 --schedule basic")
}

#[test]
fn concurrent_tuners_lose_no_entry_and_plans_follow_them() {
    let folder = Folder::new();
    let schedule =
        |m| folder.json(&format!("run {m}x8x8 --backend wgpu"))["kernel"]["schedule"].clone();
    assert_ne!(schedule(1), "basic");
    let start =
        |m| folder.command(&tune(m)).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for tuner in (1..=8).map(start).collect::<Vec<_>>() {
        finished(tuner.wait_with_output().unwrap(), 0);
    }
    let file: Value = serde_json::from_slice(&folder.read("tuning.json")).unwrap();
    let winners = file["devices"].as_object().unwrap().values().next().unwrap();
    assert_eq!(winners.as_object().unwrap().len(), 8);
    assert_eq!(schedule(1), "basic");

    let bench = "bench 1x8x8 --layout rrr --precision f32 --backend wgpu --millis 1";
    assert_ne!(folder.json(bench)[0]["kernel"]["schedule"], "basic");
    assert_eq!(folder.json(&format!("{bench} --tuned"))[0]["kernel"]["schedule"], "basic");
}

#[test]
fn a_damaged_or_newer_tuning_file_warns_and_is_not_lost() {
    let folder = Folder::new();
    let (damaged, newer) = (r#"{"version": 1, "devi"#, r#"{"version": 2}"#);
    folder.write("tuning.json", damaged);
    assert!(folder.run("run 8x8x8 --backend wgpu", 0)[1].contains("is ignored: it is damaged"));
    folder.run(&tune(8), 0);
    assert_eq!(folder.read("tuning.json.damaged"), damaged.as_bytes());
    assert!(!folder.run("run 8x8x8 --backend wgpu", 0)[1].contains("tuning"));

    folder.write("tuning.json", newer);
    folder.fails(&tune(8), 1, "it has version 2");
    assert_eq!(folder.read("tuning.json"), newer.as_bytes());
}
