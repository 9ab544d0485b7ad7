//! Whatever a file holds, its tensors give a product or an error.

#[path = "../../tests/damage/mod.rs"]
mod damage;

use std::path::Path;

use anygemm::internal::arrays::{Launches, Rules, Stacks};
use anygemm::internal::{HostProduct, Slot, Slots};
use anygemm::{Backend, DType, Device, PlanOptions, Problem};
use anygemm_files::Tensor;
use anyhow::{Result, ensure};
use damage::fuzz;

fn multiply(device: &Device, tensors: &Slots<Tensor>) -> Result<()> {
    let stacks = Stacks::new(&tensors.map(|it| it.array.clone()), None, Rules::Command)?;
    let launches = Launches::new(&stacks)?;
    let bytes = launches.result().span()?.end as usize;
    // Empty operands may have a product of any size.
    ensure!(bytes < 1 << 20, "the result is too large");
    let mut d = vec![0; bytes];
    for index in 0..if d.is_empty() { 1 } else { launches.count() } {
        let problem = Problem::of(launches.layouts(index), false)?;
        let (inputs, beta) = (tensors.map(Tensor::bytes), tensors.has(Slot::C).into());
        let mut part = vec![0; problem.d().span()?.end as usize];
        let product = HostProduct { problem, alpha: 1.0, beta, inputs };
        pollster::block_on(product.compute(device, &PlanOptions::new(), &mut part))?;
        if !d.is_empty() {
            launches.scatter(index, &part, &mut d);
        }
    }
    Ok(())
}

/// The tensor `a` is A, and `other` is B, C or the bias. Only the product with that B must succeed.
fn multiplies(device: &Device, file: &Path, [a, other]: [&str; 2]) -> bool {
    let open = |tensor| {
        let mut tensor = Tensor::open(Path::new(&format!("{}{tensor}", file.display())), None)?;
        tensor.pack().map(|()| tensor)
    };
    let pair = |a, b| Slots::default().with(Slot::A, a).with(Slot::B, b);
    let narrow = || open(a)?.converted(DType::F16);
    let with = |slot| multiply(device, &pair(open(a)?, open(a)?).with(slot, open(other)?));
    let _ = narrow().and_then(|a| multiply(device, &pair(a, narrow()?)));
    let _ = [Slot::C, Slot::Bias].map(with);
    let layer = open(other).and_then(|mut b| {
        b.array = b.array.transposed();
        multiply(device, &pair(open(a)?, b))
    });
    layer.is_ok()
}

/// `wrap` makes a file of a damaged sample.
fn fuzz_files(samples: &[Vec<u8>], tensors: [&str; 2], wrap: impl Fn(&[u8]) -> Vec<u8>) {
    let (device, folder) = (Device::new(Backend::Cpu).unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("operand");
    fuzz(samples, 1500, |bytes| {
        std::fs::write(&file, wrap(bytes)).unwrap();
        multiplies(&device, &file, tensors)
    });
}

#[test]
fn npy() {
    let headers = [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 2), }",
        "{'descr': '>f2', 'fortran_order': True, 'shape': (2, 1, 2, 2)}",
        "{'descr': '|i1', 'fortran_order': False, 'shape': (3, 0, 1, 0, 2)}",
        "{'descr': '<f8', 'fortran_order': True, 'shape': (2,)}",
    ];
    let file = |header: &[u8]| {
        let length = (header.len() as u16 + 1).to_le_bytes();
        [b"\x93NUMPY\x01\0", &length[..], header, b"\n", &[60; 16]].concat()
    };
    fuzz_files(&headers.map(Vec::from), ["", ""], file);
    fuzz_files(&headers.map(|it| file(it.as_bytes())), ["", ""], <[u8]>::to_vec);
}

#[test]
fn npz() {
    use std::io::Write;

    let mut array = Vec::new();
    anygemm_files::npy::write(&mut array, DType::F16, &[2, 2], &[60; 8]).unwrap();
    let mut file = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut file);
    let (mut entry, config) = archive.new_file("x.npy").start().unwrap();
    let mut stored = config.wrap(&mut entry);
    stored.write_all(&array).unwrap();
    let descriptor = stored.finish().unwrap().1;
    entry.finish(descriptor).unwrap();
    let method = rawzip::CompressionMethod::DEFLATE;
    let (mut entry, config) = archive.new_file("w.npy").compression_method(method).start().unwrap();
    let mut deflated =
        config.wrap(flate2::write::DeflateEncoder::new(&mut entry, Default::default()));
    deflated.write_all(&array).unwrap();
    let (encoder, descriptor) = deflated.finish().unwrap();
    encoder.finish().unwrap();
    entry.finish(descriptor).unwrap();
    archive.finish().unwrap();
    fuzz_files(&[file], [":x", ":w"], <[u8]>::to_vec);
}

#[test]
fn safetensors() {
    let headers = ["[2,2]", "[1,2,2]"].map(|shape| {
        let x = format!(r#""x":{{"dtype":"BF16","shape":{shape},"data_offsets":[0,8]}}"#);
        format!(r#"{{{x},"w":{{"dtype":"F8_E4M3","shape":[1,0,2],"data_offsets":[8,8]}}}}"#)
    });
    let file = |header: &[u8]| [&(header.len() as u64).to_le_bytes(), header, &[60; 8]].concat();
    fuzz_files(&headers.clone().map(Vec::from), [":x", ":w"], file);
    fuzz_files(&headers.map(|it| file(it.as_bytes())), [":x", ":w"], <[u8]>::to_vec);
}

#[test]
fn gguf() {
    let (word, long) = (|it: u32| it.to_le_bytes().to_vec(), |it: u64| it.to_le_bytes().to_vec());
    let string = |text: &str| [long(text.len() as u64), text.into()].concat();
    let header = |(kind, rows): (u32, u64)| {
        let parts: [&[Vec<u8>]; 5] = [
            &[b"GGUF".into(), word(3), long(2), long(2)],
            &[string("general.alignment"), word(4), word(32)],
            &[string("t"), word(9), word(9), long(1), word(8), long(1), string("a")],
            &[string("x"), word(1), long(256), word(1), long(0)],
            &[string("w"), word(3), long(256), long(rows), long(2), word(kind), long(512)],
        ];
        parts.concat().concat()
    };
    // Q4_0, Q8_0, Q4_K, Q6_K and BF16, and an empty tensor.
    let headers = [(2, 1), (8, 1), (12, 2), (14, 1), (30, 1), (12, 0)].map(header);
    fuzz_files(&headers, [":x", ":w"], |header| [header, &[60; 1600]].concat());
}
