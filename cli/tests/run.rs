//! `anygemm run`: results, messages and exit codes.

#![cfg(feature = "cpu")]

mod common;

use anygemm::DType;
use common::Folder;
use safetensors::tensor::{Dtype, TensorView};

fn encoded(dtype: DType, values: &[f64]) -> Vec<u8> {
    let bytes = |&it: &f64| dtype.encode(it).to_le_bytes().into_iter().take(dtype.size() as usize);
    values.iter().flat_map(bytes).collect()
}

/// A file as `numpy.lib.format` describes it.
fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let length_bytes = if version == 1 { 2 } else { 4 };
    let text = format!("{text:<width$}\n", width = 119 - length_bytes);
    let length = (text.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..length_bytes], text.as_bytes(), data].concat()
}

fn f32_npy(shape: &str, values: &[f64]) -> Vec<u8> {
    npy(1, "<f4", "False", shape, &encoded(DType::F32, values))
}

/// A is [[1, 2, 3], [4, 5, 6]], B is [[1, 0], [0, 1], [2, −1]] and V is [1, 1, 2].
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", f32_npy("(2, 3)", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    folder.write("b.npy", f32_npy("(3, 2)", &[1.0, 0.0, 0.0, 1.0, 2.0, -1.0]));
    folder.write("v.npy", f32_npy("(3,)", &[1.0, 1.0, 2.0]));
    let weights = encoded(DType::Bf16, &[1.0, 0.0, 2.0, 0.0, 1.0, -1.0]);
    let tensor = |dtype| TensorView::new(dtype, vec![2, 3], &weights).unwrap();
    let tensors = [("layer:0.weight", tensor(Dtype::BF16)), ("counts", tensor(Dtype::U16))];
    folder.write("w.safetensors", safetensors::serialize(tensors, None).unwrap());
    folder
}

const A_B: [f64; 4] = [7.0, -1.0, 16.0, -1.0];

#[track_caller]
fn assert_result(folder: &Folder, words: &str, descr: &str, shape: &[u64], values: &[f64]) {
    folder.run(&format!("run {words} -o d.npy"), 0);
    let file = folder.read("d.npy");
    let mut data = &file[..];
    let header = npyz::NpyHeader::from_reader(&mut data).unwrap();
    assert_eq!((header.dtype().descr(), header.shape()), (format!("'{descr}'"), shape));
    let dtype = match descr {
        "<f8" => DType::F64,
        "<f2" => DType::F16,
        "<i4" => DType::I32,
        _ => DType::F32,
    };
    assert_eq!(data, encoded(dtype, values));
}

#[test]
fn every_order_byte_order_and_version_reads_alike() {
    let folder = folder();
    let orders =
        [("False", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), ("True", [1.0, 4.0, 2.0, 5.0, 3.0, 6.0])];
    for (version, (fortran, values)) in (1..=3).flat_map(|version| orders.map(|it| (version, it))) {
        for (descr, dtype, output) in
            [("<f2", DType::F16, "<f4"), (">f4", DType::F32, "<f4"), (">f8", DType::F64, "<f8")]
        {
            let mut data = encoded(dtype, &values);
            if descr.starts_with('>') {
                data.chunks_mut(dtype.size() as usize).for_each(<[u8]>::reverse);
            }
            folder.write("a.npy", npy(version, descr, fortran, "(2, 3)", &data));
            assert_result(&folder, "a.npy b.npy", output, &[2, 2], &A_B);
        }
    }
}

#[test]
fn python_2_wrote_long_extents() {
    let folder = folder();
    folder.write("a.npy", f32_npy("(2L, 3L)", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    assert_result(&folder, "a.npy b.npy", "<f4", &[2, 2], &A_B);
}

/// Experts 0 and 1 are B and −B. The first row's routes are 1 and 0, and the second's 0 and none.
fn folder_with_experts() -> Folder {
    let (folder, b) = (folder(), [1.0, 0.0, 0.0, 1.0, 2.0, -1.0]);
    folder.write("e.npy", f32_npy("(2, 3, 2)", &[b, b.map(|it| -it)].concat()));
    let routes = encoded(DType::I64, &[1.0, 0.0, 0.0, 4_294_967_296.0]);
    folder.write("r.npy", npy(1, "<i8", "False", "(2, 2)", &routes));
    folder.write("w.npy", f32_npy("(2, 2)", &[1.0, 3.0, 0.5, f64::NAN]));
    folder
}

#[test]
fn a_gate_multiplies_after_the_activation() {
    let folder = folder();
    folder.write("u.npy", f32_npy("(2,)", &[1.0, 5.0]));
    assert_result(&folder, "a.npy b.npy --gate-by b.npy", "<f4", &[2, 2], &A_B.map(|it| it * it));
    let weights = "w.safetensors:layer:0.weight";
    let words =
        format!("a.npy {weights} --trans-b --gate-by {weights} --up-bias u.npy --activation relu");
    assert_result(&folder, &words, "<f4", &[2, 2], &[56.0, 0.0, 272.0, 0.0]);
}

#[test]
fn routes_choose_experts_and_weights_sum_them() {
    let (folder, routed) = (folder_with_experts(), "a.npy e.npy --routes r.npy");
    assert_result(
        &folder,
        routed,
        "<f4",
        &[2, 2, 2],
        &[-7.0, 1.0, 7.0, -1.0, 16.0, -1.0, 0.0, 0.0],
    );
    let summed = format!("{routed} --route-weights w.npy");
    assert_result(&folder, &summed, "<f4", &[2, 2], &[14.0, -2.0, 8.0, -0.5]);
    assert!(
        folder.run(&format!("run {routed}"), 0)[0].starts_with("2×2×3 by 2 of 2 experts in f32")
    );
}

#[test]
fn wrong_gates_and_routes_are_explained() {
    let folder = folder_with_experts();
    for (words, code, cause) in [
        ("a.npy b.npy --gate-by a.npy", 1, "UP is (2, 3), but B is (3, 2)"),
        (
            "a.npy a.npy --trans-b --gate-by w.safetensors:layer:0.weight",
            1,
            "UP is bf16, but B is f32",
        ),
        ("a.npy b.npy --up-bias v.npy", 2, "--gate-by"),
        ("2x2x2 --gate-by b.npy", 2, "required"),
        ("a.npy e.npy --route-weights w.npy", 2, "--routes"),
        ("a.npy e.npy --routes w.npy", 1, "routes must be i32 or i64, not f32"),
        ("a.npy e.npy --routes v.npy", 1, "the routes are (3,), but must have two axes"),
        (
            "v.npy e.npy --routes r.npy",
            1,
            "A is (3,), but routes of (2, 2) take (2, 3) or (2, 2, 3)",
        ),
        ("a.npy e.npy --routes r.npy --route-weights a.npy", 1, "the route weights are (2, 3)"),
        ("a.npy e.npy --routes r.npy --bias b.npy", 1, "one for all experts, or one for each"),
    ] {
        folder.fails(&format!("run {words}"), code, cause);
    }
}

#[test]
fn shapes_follow_numpy() {
    let folder = folder();
    assert_result(&folder, "a.npy v.npy", "<f4", &[2], &[9.0, 21.0]);
    assert_result(&folder, "v.npy b.npy", "<f4", &[2], &[5.0, -1.0]);
    assert_result(&folder, "v.npy v.npy", "<f4", &[], &[6.0]);
    assert_result(
        &folder,
        "b.npy a.npy --trans-a --trans-b",
        "<f4",
        &[2, 2],
        &[7.0, 16.0, -1.0, -1.0],
    );
    for (shape, values) in [("(2,)", [24.0, 18.0, 42.0, 18.0]), ("(2, 1)", [24.0, 8.0, 52.0, 18.0])]
    {
        folder.write("c.npy", f32_npy(shape, &[-10.0, -20.0]));
        assert_result(
            &folder,
            "a.npy b.npy --alpha 2 --beta -1 --c c.npy",
            "<f4",
            &[2, 2],
            &values,
        );
    }
}

#[test]
fn batches_broadcast_and_end_in_the_epilogue() {
    let folder = folder();
    folder.write("x.npy", f32_npy("(2, 1, 2, 1, 1)", &[1.0, 2.0, 3.0, 4.0]));
    folder.write("y.npy", f32_npy("(2, 1, 1, 1)", &[10.0, -1.0]));
    folder.write("bias.npy", f32_npy("(1,)", &[3.0]));
    let (words, shape) = ("x.npy y.npy --bias bias.npy --activation relu", [2, 2, 2, 1, 1]);
    assert_result(&folder, words, "<f4", &shape, &[13.0, 23.0, 2.0, 1.0, 33.0, 43.0, 0.0, 0.0]);
    let report = folder.json("run 9x3x20 --bias v.npy --activation gelu");
    assert_eq!(report["checked"], true);
    folder.write("wide.npy", npy(1, "<f8", "False", "()", &encoded(DType::F64, &[1.0])));
    for (flag, precision) in [("", "in f64"), ("--precision f16", "in f16")] {
        let [report, _] = folder.run(&format!("run a.npy b.npy --bias wide.npy {flag}"), 0);
        assert!(report.contains(precision), "{report}");
    }
}

#[test]
fn types_follow_the_files_or_the_flags() {
    let folder = folder();
    for (words, descr) in [
        ("a.npy w.safetensors:layer:0.weight --trans-b", "<f4"),
        ("a.npy b.npy --precision f16", "<f2"),
        ("a.npy b.npy --precision fp8", "<f4"),
        ("a.npy b.npy --precision i8", "<i4"),
        ("a.npy b.npy --out-type f64", "<f8"),
    ] {
        assert_result(&folder, words, descr, &[2, 2], &A_B);
    }
}

#[test]
fn bad_input_names_the_cause_and_leaves_the_output() {
    let folder = folder();
    let (a, weights) = (folder.read("a.npy"), folder.read("w.safetensors"));
    let nested = format!("{}{}", "[".repeat(500), "]".repeat(500));
    for (name, bytes) in [
        ("short.npy", a[..a.len() - 1].to_vec()),
        ("stub.npy", a[..20].to_vec()),
        ("magic.npy", a[..7].to_vec()),
        ("quad.npy", npy(1, "<f16", "False", "(1,)", &[0; 16])),
        ("complex.npy", npy(1, "<c8", "False", "(1,)", &[0; 8])),
        ("empty.npy", Vec::new()),
        ("text.npy", b"1,2,3\n4,5,6\n".to_vec()),
        ("long.npy", npy(1, "<i8", "False", "(1,)", &[0; 8])),
        ("two.npy", f32_npy("(2, 1, 1)", &[0.0; 2])),
        ("three.npy", f32_npy("(3, 1, 1)", &[0.0; 3])),
        ("full.npy", f32_npy("(2, 2)", &[0.0; 4])),
        ("huge.npy", f32_npy("(4294967296, 4294967296)", &[])),
        ("nested.npy", f32_npy(&nested, &[])),
        ("large.npy", f32_npy("(3,)", &[1.0, 1e6, 1.0])),
        ("short.safetensors", weights[..weights.len() - 1].to_vec()),
        ("d.npy", b"precious".to_vec()),
    ] {
        folder.write(name, bytes);
    }
    let files = folder.files();
    for (words, code, cause) in [
        ("a.npy a.npy", 1, "A is (2, 3) and B is (2, 3)"),
        ("short.npy b.npy", 1, "short.npy: the file is truncated"),
        ("stub.npy b.npy", 1, "truncated in its header"),
        ("magic.npy b.npy", 1, "truncated in its header"),
        ("quad.npy b.npy", 1, "float128 is unsupported"),
        ("complex.npy b.npy --precision f32", 1, "complex isn't supported"),
        ("empty.npy b.npy", 1, "the file is empty"),
        ("text.npy b.npy", 1, "not a .npy, .npz, safetensors or GGUF file"),
        ("absent.npy b.npy", 1, "absent.npy: "),
        ("long.npy b.npy", 1, "i64 is unsupported as it is: --precision f32"),
        ("two.npy three.npy", 1, "batch axes don't broadcast"),
        ("a.npy b.npy --bias v.npy", 1, "the bias is (3,), which doesn't broadcast"),
        ("a.npy b.npy --bias full.npy --beta 1 --c full.npy", 1, "beside --c, the bias"),
        ("a.npy b.npy --activation swish", 2, "expected one of relu, gelu"),
        ("huge.npy b.npy", 1, "impossibly large"),
        ("nested.npy b.npy", 1, "records"),
        ("large.npy b.npy --precision f16", 1, "f16 can't hold its value 1000000"),
        ("a.npy b.npy --beta 1 --c v.npy", 1, "doesn't broadcast"),
        (
            "a.npy w.safetensors:weight",
            1,
            "no tensor named \"weight\"; its 2 tensors include [\"layer:0.weight\"",
        ),
        ("a.npy w.safetensors", 1, "name a tensor"),
        ("a.npy w.safetensors:counts", 1, "u16 is unsupported"),
        ("a.npy short.safetensors:counts", 1, "truncated"),
        ("a.npy b.npy --schedule basic", 1, "the CPU has no kernels"),
        ("a.npy", 2, "give two operands or one size"),
        ("2x2", 2, "expected MxNxK"),
        ("2x2x2147483648", 2, "at most 2147483647"),
        ("a.npy b.npy --beta 1", 2, "--c"),
        ("a.npy b.npy --precision f17", 2, "expected one of f64, f32"),
        ("a.npy b.npy --backend cpu --minimal", 2, "for the wgpu backend"),
    ] {
        folder.fails(&format!("run {words} -o d.npy"), code, cause);
        assert_eq!((folder.read("d.npy"), folder.files()), (b"precious".to_vec(), files));
    }
    folder.fails("run a.npy b.npy -o nowhere/d.npy", 1, "can't write nowhere/d.npy");
}

#[test]
fn a_conversion_rounds_but_never_saturates() {
    let folder = Folder::new();
    folder.write("one.npy", f32_npy("(1,)", &[1.0]));
    let words = |precision, value| {
        folder.write("x.npy", f32_npy("(1,)", &[value]));
        format!("x.npy one.npy --precision {precision} --out-type f32")
    };
    for (precision, value, rounded) in [
        ("fp8", -460.0, -448.0),
        ("fp8", 1e-9, 0.0),
        ("bf8", 6e4, 57344.0),
        ("f16", 65519.0, 65504.0),
    ] {
        assert_result(&folder, &words(precision, value), "<f4", &[], &[rounded]);
    }
    let infinity = f64::INFINITY;
    for (precision, value) in
        [("fp8", 500.0), ("fp8", infinity), ("bf8", 65536.0), ("bf8", -infinity), ("f16", 65520.0)]
    {
        folder.fails(&format!("run {}", words(precision, value)), 1, "can't hold its value");
    }
}

#[test]
fn an_input_may_be_the_output() {
    let folder = folder();
    folder.write("d.npy", folder.read("a.npy"));
    assert_result(&folder, "d.npy b.npy", "<f4", &[2, 2], &A_B);
}

#[test]
fn a_size_is_random_and_checked() {
    let report = Folder::new().json("run 33x65x17 --precision bf16 --trans-b");
    assert_eq!((&report["backend"], &report["checked"]), (&"cpu".into(), &true.into()));
    assert!(report["kernel"].is_null() && report["device"].is_string() && report["us"].is_f64());
    assert_eq!(report["shape"], serde_json::json!([33, 65]));
}

#[cfg(feature = "wgpu")]
#[test]
fn wgpu_runs_the_kernel_that_is_asked_for() {
    let folder = folder();
    assert_result(&folder, "a.npy b.npy --backend wgpu", "<f4", &[2, 2], &A_B);
    let report = folder.json("run 70x50x30 --backend wgpu --schedule basic --explain");
    assert_eq!(report["kernel"]["schedule"], "basic");
    assert_eq!(report["candidates"][0]["kernel"], report["kernel"]);
    folder.fails("run 8x8x8 --backend wgpu --schedule pingpong", 1, "has no pingpong schedule");
    folder.fails("run 8x8x8 --backend wgpu --kernel fastest", 1, "no kernel named \"fastest\"");
    // A backend that was named never falls back.
    folder.fails("run 8x8x8 --minimal --precision f64", 1, "f64");
}
