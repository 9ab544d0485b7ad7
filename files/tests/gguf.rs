//! GGUF files that are damaged or can't be used. `tests/against_numpy.py` reads sound ones.

mod common;

use anygemm_files::{Model, Tensor};
use common::{array, entry, file, sound, tensor};

/// Opens the tensors `x` and `w`.
fn open(bytes: &[u8]) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("m.gguf"), bytes)?;
    ["m.gguf:x", "m.gguf:w"]
        .iter()
        .try_for_each(|it| Tensor::open(&folder.path().join(it), None).map(drop))
}

fn fails(bytes: &[u8], cause: &str) {
    let message = format!("{:#}", open(bytes).expect_err(cause));
    assert!(message.contains(cause), "{message}");
}

#[test]
fn damage_is_named_whatever_the_header_claims() {
    let most = u64::MAX;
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
        (with_w(&[1 << 40, 1 << 40], 8, 128), "impossibly large"),
        (with_w(&[0, 1 << 62, 1 << 62], 8, 128), "impossibly large"),
        (with_w(&[32, 1 << 40], 8, 128), "truncated or damaged: tensor \"w\""),
        (with_w(&[32, 1], 8, most - 31), "impossibly large"),
        (with_w(&[32, 1], 8, 127), "isn't aligned"),
        (with_w(&[32, 1], 8, 96), "shares bytes with tensor \"w\""),
        (with_w(&[31, 1], 8, 128), "aren't whole blocks"),
        (with_w(&[256, 1], 15, 128), "type Q8_K is unsupported"),
        (with_w(&[32, 1], 999, 128), "type number 999 is unsupported"),
        (file(&[], &[x(), x()]), "several tensors are named \"x\""),
    ] {
        fails(&bytes, cause);
    }
}

#[test]
fn what_nobody_asked_for_is_no_obstacle() {
    let (x, w) = (tensor("x", &[32], 0, 0), tensor("w", &[32, 1], 8, 128));
    let odd = [
        tensor("video", &[2; 5], 0, 192),
        tensor(&"long".repeat(99), &[1], 0, 192),
        tensor("ragged", &[7], 13, 0),
    ];
    open(&[file(&[], &[&[x, w][..], &odd].concat()), vec![0; 200]].concat()).unwrap();
}

#[test]
fn a_routers_scales_are_tensors_of_their_own() {
    let usable = |router: &str| {
        let tensors = [
            tensor(router, &[32], 0, 0),
            tensor("blk.0.ffn_down_exps.weight", &[32, 1, 1], 8, 128),
            tensor("blk.0.ffn_down_exps.scale", &[1], 0, 192),
            tensor("blk.0.ffn_gate_inp.weight", &[32, 1], 0, 224),
        ];
        let model = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&model, [file(&[], &tensors), vec![0; 200]].concat()).unwrap();
        Model::open(model.path()).unwrap().entries().iter().filter(|it| it.usable).count()
    };
    assert_eq!(["blk.0.ffn_gate_inp.scale", "x"].map(usable), [4, 2]);
}

#[test]
fn no_truncation_or_wrong_byte_makes_it_panic() {
    let whole = sound();
    let header = whole.len() - 162;
    (4..header).chain([whole.len() - 1]).for_each(|length| fails(&whole[..length], "truncated"));
    let is_refused = |&at: &usize| {
        let mut file = whole.clone();
        file[at] ^= 0x81;
        open(&file).is_err()
    };
    // Only padding and the text of metadata may change unnoticed.
    assert!((header / 2..header).contains(&(0..header).filter(is_refused).count()));
}
