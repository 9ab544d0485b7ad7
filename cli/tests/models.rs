//! Models in several files, and `anygemm tensors`.

#![cfg(feature = "cpu")]

mod common;
#[path = "../../tests/damage/mod.rs"]
mod damage;

use common::Folder;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "m/model.safetensors.index.json";

/// In the folder `m`, `x` is 256 ones and `up.weight` is fp8 twos. Its scale of 2⁻⁸ is in the second shard.
fn model() -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("m")).unwrap();
    let (ones, scale) = (1_f32.to_le_bytes().repeat(256), (1.0_f32 / 256.0).to_le_bytes());
    let view = |dtype, shape: &[usize], bytes| TensorView::new(dtype, shape.into(), bytes).unwrap();
    let first = vec![
        ("x", view(Dtype::F32, &[256], &ones[..])),
        ("up.weight", view(Dtype::F8_E4M3, &[1, 256], &[0x40; 256])),
    ];
    let second = vec![
        ("up.weight_scale", view(Dtype::F32, &[], &scale)),
        ("ids", view(Dtype::U8, &[1], &[7])),
    ];
    for (name, tensors) in SHARDS.iter().zip([first, second]) {
        folder.write(&format!("m/{name}"), safetensors::serialize(tensors, None).unwrap());
    }
    folder.write(INDEX, index(SHARDS[1]));
    folder
}

fn index(second: &str) -> String {
    json!({"weight_map": {"x": SHARDS[0], "up.weight": SHARDS[0], "up.weight_scale": second}})
        .to_string()
}

fn product(model: &str) -> String {
    format!("run {model}:x {model}:up.weight --trans-b")
}

#[track_caller]
fn gives_two(folder: &Folder, model: &str) {
    let [report, _] = folder.run(&product(model), 0);
    assert!(report.trim().ends_with(" 2.0"), "{report}");
}

#[test]
fn any_way_in_finds_the_scale() {
    let (folder, shards) = (model(), SHARDS.map(|it| format!("m/{it}")));
    ["m", "m/", INDEX, &shards[0], &shards[1]].iter().for_each(|it| gives_two(&folder, it));
    folder.write(
        "m/config.json",
        r#"{"limit": [0.0, Infinity], "quantization_config": {"quant_method": "fp8"}}"#,
    );
    std::fs::remove_file(folder.path(INDEX)).unwrap();
    ["m", &shards[0], &shards[1]].iter().for_each(|it| gives_two(&folder, it));
}

#[test]
fn a_lost_file_costs_only_what_needs_it() {
    let (folder, shard) = (model(), format!("m/{}", SHARDS[0]));
    let fails = |cause| {
        folder.fails(&product(&shard), 1, cause);
        folder.run(&format!("run {shard}:x m:x"), 0);
    };
    folder.write("m/config.json", "{");
    fails("config.json can't be read");
    folder.write("m/config.json", "{}");
    std::fs::remove_file(folder.path(&format!("m/{}", SHARDS[1]))).unwrap();
    fails("00002-of-00002.safetensors, which can't be read");
    std::fs::remove_file(folder.path(INDEX)).unwrap();
    fails("the folder lacks 1 of the model's shards");
    folder.write("m/other.gguf", "");
    folder.fails("tensors m", 1, "the folder has several models");
    folder.fails("tensors .", 1, "the folder has no .safetensors");
}

#[test]
fn damage_to_one_file_hides_no_scale_and_no_other_shard() {
    let (folder, second) = (model(), format!("m/{}", SHARDS[1]));
    std::fs::rename(folder.path(&format!("m/{}", SHARDS[0])), folder.path("m/first.safetensors"))
        .unwrap();
    folder.write(INDEX, "{");
    folder.fails(&product("m/first.safetensors"), 1, "the index is damaged");
    for lost in [INDEX, "m/first.safetensors"] {
        std::fs::remove_file(folder.path(lost)).unwrap();
    }
    folder.write(&format!("m/{}", SHARDS[0]), "cut");
    assert_eq!(folder.json("tensors m"), folder.json(&format!("tensors {second}")));
}

#[test]
fn without_the_flag_fp8_has_k_first() {
    let folder = model();
    let one = [("x", TensorView::new(Dtype::F32, vec![1], &[0, 0, 0x80, 0x43]).unwrap())];
    folder.write("256.safetensors", safetensors::serialize(one, None).unwrap());
    let [report, _] = folder.run("run 256.safetensors m:up.weight", 0);
    assert!(report.contains("D is (256,)") && report.trim().ends_with(" 2.0 …"), "{report}");
}

#[test]
fn an_index_stays_inside_its_folder() {
    let folder = model();
    let whole = folder.path("m").join(SHARDS[1]);
    for outside in [&format!("../m/{}", SHARDS[1]), whole.to_str().unwrap(), ""] {
        folder.write(INDEX, index(outside));
        folder.fails(&product("m"), 1, "isn't a file inside the model's folder");
    }
    folder.write(INDEX, index(SHARDS[0]));
    folder.fails(&product("m"), 1, "which doesn't have it");
}

#[cfg(unix)]
#[test]
fn hugging_faces_cache_is_links_to_nameless_files() {
    let folder = model();
    for (blob, name) in [SHARDS[0], SHARDS[1], &INDEX[2..]].iter().enumerate() {
        let link = folder.path("m").join(name);
        std::fs::rename(&link, folder.path(&blob.to_string())).unwrap();
        std::os::unix::fs::symlink(format!("../{blob}"), link).unwrap();
    }
    ["m", INDEX, &format!("m/{}", SHARDS[1])].iter().for_each(|it| gives_two(&folder, it));
}

#[test]
fn the_list_has_layers_and_reasons() {
    let folder = model();
    let reason = "its type u8 is unsupported as it is: --precision f32 converts it";
    let expected = json!([
        {"name": "ids", "type": "u8", "quantised": false, "shape": [1], "usable": false, "reason": reason},
        {"name": "up.weight", "type": "fp8-column", "quantised": true, "shape": [1, 256], "usable": true, "reason": null},
        {"name": "x", "type": "f32", "quantised": false, "shape": [256], "usable": true, "reason": null},
    ]);
    assert_eq!(folder.json("tensors m"), expected);
    let [list, _] = folder.run("tensors m", 0);
    assert!(
        list.contains("up.weight  fp8-column  (1, 256)  usable") && list.contains("2 of 3"),
        "{list}"
    );
}

#[test]
fn no_damage_to_an_index_makes_it_panic() {
    let folder = model();
    damage::fuzz(&[index(SHARDS[1]).into()], 1000, |index| {
        folder.write(INDEX, index);
        let model = anygemm_files::Model::open(&folder.path("m"));
        let tensor = model.and_then(|it| it.tensor(Some("up.weight"), None));
        tensor
            .inspect(|it| assert!(it.array.stored.format().is_some(), "its scale was lost"))
            .is_ok()
    });
}
