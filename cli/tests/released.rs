//! What the last release's command accepted and answered, as `released/record` took it down.

#![cfg(all(feature = "cpu", feature = "cuda", feature = "hip", feature = "wgpu"))]

mod common;

use common::Folder;
use rayon::prelude::*;
use serde_json::Value;

/// The first field of `old` that `new` lacks, or has with another type. Null stands for any type, and
/// a list's first item for all.
fn lost_field(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(name, old)| {
            let lost = new.get(name).map_or(Some(String::new()), |new| lost_field(old, new));
            lost.map(|inner| format!(".{name}{inner}"))
        }),
        (Value::Array(old), Value::Array(new)) => match (old.first(), new.first()) {
            (Some(old), Some(new)) => lost_field(old, new),
            (old, _) => old.map(|_| "[0]".into()),
        },
        (Value::Null, _) => None,
        _ => (std::mem::discriminant(old) != std::mem::discriminant(new)).then(String::new),
    }
}

#[test]
fn a_field_that_is_gone_or_has_changed_its_type_is_found() {
    let lost = |new: &str| {
        let [old, new] = [r#"[{"a": {"b": 1}, "c": null}]"#, new].map(|it| it.parse().unwrap());
        lost_field(&old, &new)
    };
    assert_eq!(lost(r#"[{"a": {"b": 2.5, "more": 0}, "c": "text"}]"#), None);
    assert_eq!(lost(r#"[{"a": {"b": "1"}, "c": null}]"#).unwrap(), ".a.b");
    assert_eq!(lost(r#"[{"a": {"b": 1}}]"#).unwrap(), ".c");
    assert_eq!(lost("[]").unwrap(), "[0]");
}

#[test]
#[ignore = "the layer `release` runs it"]
fn every_flag_is_accepted_and_every_field_is_there() {
    let (folder, mut answers) = (Folder::new(), include_str!("released/answers.jsonl").lines());
    folder.write("shapes.csv", "m,n,k,a_t,b_t\n1,2,3,0,1\n");
    for call in include_str!("released/calls.txt").lines() {
        let [answer, _] = folder.run(call, 0);
        if call.ends_with("--json") {
            let [old, new] = [answers.next().unwrap(), &answer].map(|it| it.parse().unwrap());
            assert_eq!(lost_field(&old, &new), None, "`{call}` gave {answer}");
        }
    }
    assert_eq!(answers.next(), None);
}

#[test]
#[ignore = "the layer `release` runs it"]
fn every_kernels_name_is_accepted() {
    let (folder, mut flags, mut calls) = (Folder::new(), "", Vec::new());
    for line in include_str!("released/kernels.txt").lines() {
        match line.strip_prefix("    ") {
            Some(name) => calls.push(format!("emit {name} {flags}")),
            None => flags = line,
        }
    }
    assert!(!calls.is_empty());
    let is_refused = |call: &&String| !folder.command(call).output().unwrap().status.success();
    let refused: Vec<_> = calls.par_iter().filter(is_refused).collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
#[ignore = "the layer `release` runs it"]
fn its_tuning_file_is_followed_and_kept_whole() {
    let (folder, released) = (Folder::new(), include_str!("released/tuning.json"));
    let winners = |file: &[u8]| {
        let file: Value = serde_json::from_slice(file).unwrap();
        let devices = file["devices"].as_object().unwrap();
        assert_eq!(devices.len(), 1);
        devices
            .iter()
            .map(|(key, it)| (key.clone(), it.as_object().unwrap().clone()))
            .next()
            .unwrap()
    };
    // An entry is for a device of one name, so that becomes the name of the adapter here.
    let (key, old) = winners(released.as_bytes());
    let here = folder.json("devices --backend wgpu")[0]["device"].as_str().unwrap().to_owned();
    folder.write("tuning.json", released.replace(key.rsplit_once(" (").unwrap().0, &here));

    let choice =
        |kernel: &Value, name| [name, "swapped", "split"].map(|field| kernel[field].to_string());
    let planned = |case: &str, flag| {
        // The last two words forced the winner.
        let case = case.rsplitn(3, ' ').last().unwrap();
        let report = folder.json(&format!("bench --minimal --no-peer --millis 1 {case} {flag}"));
        choice(&report[0]["kernel"], "name")
    };
    let cases: Vec<_> = include_str!("released/tuned.txt").lines().collect();
    let mut followed: Vec<_> = cases.par_iter().map(|case| planned(case, "--tuned")).collect();
    assert!(cases.iter().zip(&followed).any(|(case, tuned)| planned(case, "") != *tuned));
    let mut kept: Vec<_> = old.values().map(|winner| choice(winner, "kernel")).collect();
    followed.sort();
    kept.sort();
    assert_eq!(followed, kept);

    folder.run("tune 2x8x8 --minimal --precision f32 --top 1", 0);
    let (_, new) = winners(&folder.read("tuning.json"));
    assert_eq!(new.len(), old.len() + 1);
    for (problem, winner) in &old {
        assert_eq!(choice(&new[problem], "kernel"), choice(winner, "kernel"));
    }
}
