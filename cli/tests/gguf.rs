//! GGUF files that are damaged or can't be used. `tests/against_numpy.py` reads sound ones.

#![cfg(feature = "cpu")]

mod common;

use common::Folder;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn entry(key: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(key), &kind.to_le_bytes()[..], value].concat()
}

/// The start of an array.
fn array(kind: u32, count: u64) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

fn tensor(name: &str, extents: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let (axes, extents) = ((extents.len() as u32).to_le_bytes(), bytemuck::cast_slice(extents));
    [&string(name), &axes[..], extents, &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// Its data has 32 ones in f32, and then a row of Q8_0 that is 32 times −1.5.
fn file(entries: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len(), entries.len()].map(|it| (it as u64).to_le_bytes());
    let mut file =
        [b"GGUF\x03\0\0\0", counts.as_flattened(), &entries.concat(), &tensors.concat()].concat();
    file.resize(file.len().next_multiple_of(32), 0);
    [&file, bytemuck::cast_slice(&[1.0_f32; 32]), &[0x00, 0x38], &[-3_i8 as u8; 32]].concat()
}

fn sound() -> Vec<u8> {
    let tokens = entry("tokens", 9, &[array(8, 2), string("a"), string("bc")].concat());
    file(&[tokens], &[tensor("x", &[32], 0, 0), tensor("w", &[32, 1], 8, 128)])
}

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
fn a_bias_of_numpys_default_type_is_told_the_way_out() {
    let folder = Folder::new();
    let tensors =
        [tensor("x", &[32], 0, 0), tensor("w", &[32, 1], 8, 128), tensor("v", &[1], 28, 0)];
    folder.write("m.gguf", file(&[], &tensors));
    let biased = format!("{PRODUCT} --bias m.gguf:v");
    folder.fails(&biased, 1, "no bias of f64: --precision f32 rounds it");
    folder.run(&format!("{biased} --precision f32"), 0);
}

#[test]
fn damage_is_named_whatever_the_header_claims() {
    let (folder, most) = (Folder::new(), u64::MAX);
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = sound();
        file[at..][..bytes.len()].copy_from_slice(bytes);
        file
    };
    let x = || tensor("x", &[32], 0, 0);
    let with_entry = |kind, value: &[u8]| file(&[entry("key", kind, value)], &[x()]);
    let with_w =
        |extents: &[u64], kind, offset| file(&[], &[x(), tensor("w", extents, kind, offset)]);
    for (bytes, cause) in [
        (patched(4, &[1]), "GGUF version 1"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(8, &most.to_le_bytes()), "claims 18446744073709551615 tensors"),
        (patched(16, &(1_u64 << 60).to_le_bytes()), "runs past its end"),
        (with_entry(8, &most.to_le_bytes()), "runs past its end"),
        (with_entry(9, &array(8, 1 << 61)), "runs past its end"),
        (with_entry(9, &array(9, 1).repeat(100_000)), "nest too deeply"),
        (with_entry(9, &array(13, most)), "unknown type 13"),
        (file(&[entry("general.alignment", 4, &[0; 4])], &[x()]), "isn't a power of two"),
        (with_w(&[32; 5], 8, 128), "5 axes"),
        (with_w(&[1 << 40, 1 << 40], 8, 128), "impossibly large"),
        (with_w(&[0, 1 << 62, 1 << 62], 8, 128), "impossibly large"),
        (with_w(&[32, 1 << 40], 8, 128), "truncated or damaged: tensor \"w\""),
        (with_w(&[32, 1], 8, most - 31), "impossibly large"),
        (with_w(&[32, 1], 8, 127), "isn't aligned"),
        (with_w(&[31, 1], 8, 128), "aren't whole blocks"),
        (with_w(&[256, 1], 13, 128), "type Q5_K is unsupported"),
        (with_w(&[32, 1], 999, 128), "type number 999 is unsupported"),
        (file(&[], &[x(), x()]), "several tensors are named \"x\""),
    ] {
        folder.write("m.gguf", bytes);
        folder.fails(PRODUCT, 1, cause);
    }
}

#[test]
fn no_truncation_or_wrong_byte_makes_it_panic() {
    let (folder, whole) = (Folder::new(), sound());
    let header = whole.len() - 162;
    for length in (4..header).step_by(7).chain([whole.len() - 1]) {
        folder.write("m.gguf", &whole[..length]);
        folder.fails(PRODUCT, 1, "truncated");
    }
    for at in 0..header {
        let mut file = whole.clone();
        file[at] ^= 0x81;
        folder.write("m.gguf", file);
        let code = folder.command(PRODUCT).output().unwrap().status.code();
        assert!(matches!(code, Some(0 | 1)), "byte {at} gave {code:?}");
    }
}
