//! GGUF tensors in places that they can't take. `tests/against_numpy.py` reads sound ones.

#![cfg(feature = "cpu")]

mod common;
#[path = "../../files/tests/common/mod.rs"]
mod gguf;

use common::Folder;
use gguf::{file, sound, tensor};

const PRODUCT: &str = "run m.gguf:x m.gguf:w --trans-b";

#[test]
fn a_quantised_tensor_is_b_transposed() {
    let folder = Folder::new();
    folder.write("m.gguf", sound());
    let [report, _] = folder.run(PRODUCT, 0);
    assert!(report.contains("in f32 and q8_0") && report.trim().ends_with("-48.0"), "{report}");
    for (words, cause) in [
        ("m.gguf:x m.gguf:w", "give it as B, with --trans-b"),
        ("m.gguf:w m.gguf:x", "give it as B, with --trans-b"),
        ("m.gguf:x m.gguf:w --trans-b --precision f64", "--precision f32 rounds it"),
        ("m.gguf:x m.gguf:x --bias m.gguf:w", "the bias can't be quantised"),
        ("m.gguf:x m.gguf", "name a tensor, as in file.gguf:tensor"),
        ("m.gguf:x m.gguf:W", "no tensor named \"W\"; its 2 tensors include"),
        ("m.gguf:x absent.gguf:w", "absent.gguf: "),
    ] {
        folder.fails(&format!("run {words}"), 1, cause);
    }
}

#[test]
fn a_bias_of_numpys_default_type_is_rounded_and_so_is_c() {
    let folder = Folder::new();
    let tensors =
        [tensor("x", &[32], 0, 0), tensor("w", &[32, 1], 8, 128), tensor("v", &[1], 28, 192)];
    let mut bytes = file(&[], &tensors);
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    folder.write("m.gguf", [bytes, 0.5_f64.to_le_bytes().into()].concat());
    let biased = format!("{PRODUCT} --bias m.gguf:v");
    for words in
        [format!("{PRODUCT} --beta 1 --c m.gguf:v"), format!("{biased} --precision f32"), biased]
    {
        let [report, _] = folder.run(&words, 0);
        assert!(report.trim().ends_with("-47.5"), "{report}");
    }
}
