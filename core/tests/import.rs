//! Weights that are quantised already. `verify` and `tests/against_numpy.py` check the values of GGUF's types.

use anygemm_core::internal::weights::GGUF;
use anygemm_core::{DType, Import, Result, WeightFormat, Weights};

fn noise(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn named(name: &str) -> WeightFormat {
    WeightFormat::named(name).unwrap()
}

/// Packs it in each way, into memory that held something else.
fn packs_alike(import: &Import<'_>) {
    let whole = import.pack().unwrap();
    let mut own = vec![0xa5; whole.bytes().len() + 3];
    import.pack_into(&mut own).unwrap();
    assert!(own == [whole.bytes(), &[0xa5; 3]].concat(), "{import:?}");
    for most in [1, 9000, 100_000, usize::MAX] {
        let (mut parts, mut largest) = (vec![0xa5; whole.bytes().len()], 0);
        let write = |runs: &mut dyn Iterator<Item = (u64, &[u8])>| {
            let mut total = 0;
            for (at, bytes) in runs {
                assert!(at % 16 == 0 && bytes.len() % 16 == 0);
                parts[at as usize..][..bytes.len()].copy_from_slice(bytes);
                total += bytes.len();
            }
            largest = total.max(largest);
            Ok(())
        };
        import.pack_in_parts(most, write).unwrap();
        assert!(parts == whole.bytes(), "{import:?} in parts of {most}");
        assert!(largest <= most.max(9000), "{import:?}: {largest} of {most}");
    }
}

#[test]
fn every_type_packs_alike_whole_in_place_and_in_parts() {
    for gguf in GGUF {
        let (weights, bytes) = gguf.block;
        let k = if weights == 256 { 256 } else { 3 * weights };
        for [count, n] in [[1, 1], [3, 85], [40, 3], [0, 5], [2, 0]] {
            let blocks = noise(count * n * k / weights * bytes);
            packs_alike(&Import::gguf(gguf.format, [count, k, n], &blocks).unwrap());
        }
    }
}

#[test]
fn threads_pack_what_one_does() {
    let (k, n, format) = (512, 10_001, WeightFormat::Q4_0);
    let blocks = noise(k * n / 32 * 18);
    let all = Weights::from_gguf(format, [1, k, n], &blocks).unwrap().dequantize().unwrap();
    for (blocks, found) in blocks.chunks(k / 32 * 18).zip(all.chunks(k)).step_by(97) {
        let alone = Weights::from_gguf(format, [1, k, 1], blocks).unwrap().dequantize().unwrap();
        assert!(alone.iter().zip(found).all(|(x, y)| x == y || (x.is_nan() && y.is_nan())));
    }
}

#[test]
fn packed_types_take_little_more_room_than_in_the_file() {
    for gguf in GGUF {
        let ((weights, bytes), name) = (gguf.block, gguf.name);
        let is_spelled_out =
            name.starts_with("tq") || (name.starts_with("iq") && !name.starts_with("iq4"));
        for k in [256, 576, 4096].into_iter().filter(|k| k % weights == 0) {
            let blocks = vec![0; 16 * k / weights * bytes];
            let packed = Import::gguf(gguf.format, [1, k, 16], &blocks)
                .unwrap()
                .layout()
                .span()
                .unwrap()
                .end;
            let ratio = packed as f64 / blocks.len() as f64;
            assert!(ratio <= if is_spelled_out { 2.0 } else { 1.15 }, "{name} at {k}: {ratio}");
        }
    }
}

#[test]
fn group_indices_choose_each_scale_and_zero() {
    let (k, n, format) = (77_usize, 70, named("int4-g16-zeros"));
    let (groups, run) = (k.div_ceil(16), k.div_ceil(2));
    let mut indices: Vec<_> = (0..k as i32).map(|it| it / 16).collect();
    let (codes, scales) =
        (noise(n * run), (1..=n * groups).map(|it| it as f32).collect::<Vec<_>>());
    let zeros: Vec<_> = noise(n * groups).iter().map(|it| it >> 4).collect();
    let import = |indices: &[i32]| {
        Import::codes(format, [1, k, n], &codes, &scales, &zeros)
            .unwrap()
            .with_group_indices(indices)
            .unwrap()
    };
    assert_eq!(import(&indices).layout().format(), Some(format));
    fastrand::Rng::with_seed(1).shuffle(&mut indices);
    packs_alike(&import(&indices));
    for (at, value) in
        import(&indices).pack().unwrap().dequantize().unwrap().into_iter().enumerate()
    {
        let (col, row) = (at / k, at % k);
        let (code, group) = (
            codes[col * run + row / 2] >> (row % 2 * 4) & 15,
            col * groups + indices[row] as usize,
        );
        assert_eq!(value, scales[group] * (f32::from(code) - f32::from(zeros[group])), "{at}");
    }
}

#[test]
fn codes_mean_what_their_formats_define() {
    let values = |import: Result<Import<'_>>| import.unwrap().pack().unwrap().dequantize().unwrap();
    let two_bits = WeightFormat::grouped(2, 16).unwrap();
    assert_eq!(
        values(Import::codes(two_bits, [1, 5, 1], &[0b1110_0100, 3], &[0.5], &[])),
        [-1.0, -0.5, 0.0, 0.5, 0.5]
    );
    let float_zeros =
        Import::codes_with_float_zeros(WeightFormat::Q4_0, [1, 2, 1], &[0xf0], &[2.0], &[7.25]);
    assert_eq!(values(float_zeros), [-14.5, 15.5]);
    assert_eq!(
        values(Import::codes(WeightFormat::NF4, [1, 3, 1], &[0xf0, 7], &[0.1], &[])),
        [-0.1, 0.1, 0.0]
    );
    assert_eq!(
        values(Import::codes(WeightFormat::FP8, [1, 2, 1], &[0x7e, 0x81], &[2.0], &[])),
        [896.0, -1.0 / 256.0]
    );
    let least = 2_f32.powi(-100) * 2_f32.powi(-27);
    assert_eq!(
        values(Import::codes(WeightFormat::MXFP4, [1, 2, 1], &[0xf1], &[least], &[])),
        [0.5 * least, -6.0 * least]
    );
    let nvfp4 = Import::codes(WeightFormat::NVFP4, [2, 1, 1], &[7, 1], &[448.0, 2.0], &[]);
    assert_eq!(values(nvfp4.and_then(|it| it.with_outer_scales(&[0.5, 1e-20]))), [1344.0, 1e-20]);
}

#[test]
fn scales_of_any_range_keep_their_values() {
    let format = WeightFormat::grouped(8, 16).unwrap();
    for (dtype, scales) in [(DType::F16, [65_504.0, 2_f32.powi(-24)]), (DType::F32, [1e36, 1e-44])]
    {
        let weights = Weights::from_codes(
            format.with_scale_type(dtype).unwrap(),
            [1, 17, 1],
            &[131; 17],
            &scales,
            &[],
        );
        assert_eq!(weights.unwrap().dequantize().unwrap()[15..], scales.map(|it| 3.0 * it));
    }
}

#[test]
fn no_scale_or_min_overflows_f16_once_the_factor_divides_it() {
    let block = |scale: f64, min: f64, codes: u8| {
        let halves = [scale, min].map(|it| (DType::F16.encode(it) as u16).to_le_bytes());
        [halves.as_flattened(), &[codes; 16]].concat()
    };
    let tiny = block(2_f64.powi(-24), 0.0, 0x11);
    for (first, weight) in [(block(8.0, 0.25, 0), 0.25), (block(8.0, -7.75, 0x11), 0.25)] {
        let weights =
            Weights::from_gguf(WeightFormat::Q4_1, [1, 64, 1], &[first, tiny.clone()].concat())
                .unwrap();
        assert_eq!(weights.dequantize().unwrap()[0], weight);
        // Two lines, a record of four scales and four mins, and the factor.
        let (record, factor) = (&weights.bytes()[32..], DType::Bf8.load(weights.bytes(), 48));
        assert!((0..8).all(|at| DType::F16.load(record, at).abs() / factor <= 65_504.0));
    }
}

#[test]
fn every_format_has_a_name_of_its_own() {
    let others = [
        "nf4",
        "nf4-g32-bf16",
        "fp8",
        "fp8-column",
        "int2-g48-zeros",
        "int4-floatzeros-f32",
        "int8-g32-sorted",
    ];
    let names: Vec<_> = GGUF.iter().map(|it| it.name).chain(others).collect();
    names.iter().for_each(|name| assert_eq!(named(name).name(), *name));
    let shown: std::collections::HashSet<_> =
        names.iter().map(|name| named(name).to_string()).collect();
    assert_eq!(shown.len(), names.len());
}

#[test]
fn mistakes_name_their_cause() {
    let (codes, format) = ([0; 32], WeightFormat::grouped(4, 16).unwrap());
    let plain = |count| {
        Import::codes(format, [count, 32, 1], &codes[..16 * count], &[1.0; 4][..2 * count], &[])
    };
    let indexed = |count, indices: &[i32]| plain(count)?.with_group_indices(indices)?.pack();
    let turned = [[1; 16], [0; 16]].concat();
    let one = anygemm_core::Layout::row_major(DType::F32, 256, 1);
    let nvfp4 = || Import::codes(WeightFormat::NVFP4, [1, 16, 1], &codes[..8], &[1.0], &[]);
    for (outcome, cause) in [
        (indexed(1, &[0; 31]), "31 group indices"),
        (indexed(1, &[0; 32]), "see group 1"),
        (indexed(1, &[[-1; 16], [0; 16]].concat()), "see group 0"),
        (
            plain(1)
                .and_then(|it| it.with_group_indices(&turned)?.with_group_indices(&turned)?.pack()),
            "already",
        ),
        (indexed(2, &turned), "can't be a batch"),
        (
            Import::gguf(WeightFormat::Q4_0, [1, 64, 1], &[0; 36])
                .and_then(|it| it.with_group_indices(&[[1; 32], [0; 32]].concat())?.pack()),
            "take no group indices",
        ),
        (
            Weights::from_codes(WeightFormat::NVFP4, [1, 16, 1], &codes[..8], &[16_384.0], &[]),
            "E4M3",
        ),
        (nvfp4().and_then(|it| it.with_outer_scales(&[])?.pack()), "0 outer scales"),
        (plain(1).and_then(|it| it.with_outer_scales(&[1.0])?.pack()), "has no outer scale"),
        (plain(1).and_then(|it| it.pack_into(&mut [0; 8]).and(it.pack())), "8 were given"),
        (
            Import::codes_with_float_zeros(format, [1, 16, 1], &codes[..8], &[1.0], &[0.1])
                .and_then(|it| it.pack()),
            "f16 can't hold the zero point 0.1",
        ),
        (
            Weights::from_codes(named("int4-floatzeros"), [1, 16, 1], &codes[..8], &[1.0], &[1]),
            "floats",
        ),
        (
            Weights::from_codes(WeightFormat::TQ2_0, [1, 16, 1], &codes[..4], &[1.0], &[]),
            "GGUF's blocks",
        ),
        (Weights::quantize(WeightFormat::Q5_K, &[0; 1024], one), "are imported"),
        (
            WeightFormat::NF4.with_zeros().and_then(|it| Weights::quantize(it, &[0; 1024], one)),
            "zero points",
        ),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// The bits of each column's values.
fn columns(weights: &Weights) -> Vec<Vec<u32>> {
    let bits = |column: &[f32]| column.iter().map(|it| it.to_bits()).collect();
    weights.dequantize().unwrap().chunks(weights.layout().rows()).map(bits).collect()
}

fn parts_keep_their_values<'a>(import: impl Fn() -> Import<'a>) {
    let whole = import().pack().unwrap();
    let (all, n) = (columns(&whole), whole.layout().cols());
    for (imports, packed, width) in [
        (import().halves(), whole.halves(), n / 2),
        (import().alternate_columns(), whole.alternate_columns(), 1),
    ] {
        for (nth, (import, packed)) in imports.unwrap().iter().zip(packed.unwrap()).enumerate() {
            let expected: Vec<_> =
                all.chunks(width).skip(nth).step_by(2).flatten().cloned().collect();
            assert!(columns(&packed) == expected && import.pack().unwrap() == packed, "{import:?}");
            packs_alike(import);
        }
    }
}

#[test]
fn halves_and_alternate_columns_keep_every_value() {
    for gguf in GGUF {
        let (weights, bytes) = gguf.block;
        for [count, n] in [[1, 2], [2, 150]] {
            let blocks = noise(count * n * 256 / weights * bytes);
            parts_keep_their_values(|| {
                Import::gguf(gguf.format, [count, 256, n], &blocks).unwrap()
            });
        }
    }
    let blocks = noise(2 * 6 * 36);
    let nvfp4 = || Import::gguf(WeightFormat::NVFP4, [2, 64, 6], &blocks).unwrap();
    parts_keep_their_values(|| nvfp4().with_outer_scales(&[0.5, 3.0]).unwrap());

    let (codes, scales) = (noise(32 * 38), [0.25; 2 * 38]);
    let groups: Vec<_> = (0..64).map(|k| k % 2).collect();
    let unsorted =
        || Import::codes(WeightFormat::grouped(4, 32).unwrap(), [1, 64, 38], &codes, &scales, &[]);
    parts_keep_their_values(|| unsorted().unwrap().with_group_indices(&groups).unwrap());
    let [odd, _] = unsorted().unwrap().halves().unwrap();
    assert!(odd.pack().unwrap().halves().is_err() && odd.alternate_columns().is_err());
}

#[test]
fn a_half_is_packed_as_it_would_be_alone() {
    let blocks = noise(40 * 18);
    let halves = Weights::from_gguf(WeightFormat::Q4_0, [1, 32, 40], &blocks).unwrap().halves();
    for (half, blocks) in halves.unwrap().iter().zip(blocks.chunks(20 * 18)) {
        assert_eq!(*half, Weights::from_gguf(WeightFormat::Q4_0, [1, 32, 20], blocks).unwrap());
    }
}
