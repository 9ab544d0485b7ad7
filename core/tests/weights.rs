//! Quantised and sparse weights on the host, and the packed form. `tests/against_numpy.py` checks GGUF's blocks.

use anygemm_core::internal::packing::{CHUNK, Packing};
use anygemm_core::{DType, Error, Layout, WeightFormat, Weights};

/// The same bytes each time.
fn noise(count: usize) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453));
    std::iter::successors(Some(1), next).map(|it| (it >> 24) as u8).take(count).collect()
}

fn plain_formats() -> Vec<WeightFormat> {
    let mut formats = Vec::new();
    for bits in [4, 8] {
        let grouped = [16, 32, 48, 96, 128, 256].map(|group| WeightFormat::grouped(bits, group));
        for format in grouped.into_iter().chain([WeightFormat::per_column(bits)]) {
            for dtype in [DType::F16, DType::Bf16, DType::F32] {
                let format = format.clone().unwrap().with_scale_type(dtype).unwrap();
                formats.extend([format, format.with_zeros().unwrap()]);
            }
        }
    }
    formats
}

fn quantize(format: WeightFormat, values: &[f32], layout: Layout) -> Result<Weights, Error> {
    Weights::quantize(format, bytemuck::cast_slice(values), layout)
}

fn column(format: WeightFormat, values: &[f32]) -> Result<Vec<f32>, Error> {
    quantize(format, values, Layout::col_major(DType::F32, values.len(), 1))?.dequantize()
}

#[test]
fn own_codes_keep_their_values_and_lie_where_kernels_look() {
    let (count, n) = (2, 19);
    for (format, k) in plain_formats().into_iter().flat_map(|it| [1, 130, 577].map(|k| (it, k))) {
        let (bits, group) = (format.bits() as usize, format.group().unwrap_or(k));
        let (run, groups) = (usize::div_ceil(k * bits, 8), k.div_ceil(group));
        let codes = noise(count * n * run);
        let scales = noise(count * n * groups).into_iter().map(|it| f32::from(it as i8) / 64.0);
        let scales: Vec<_> = scales.collect();
        let mut zeros = noise(if format.has_zeros() { scales.len() + 1 } else { 1 }).split_off(1);
        zeros.iter_mut().for_each(|zero| *zero >>= 8 - bits);
        let weights = Weights::from_codes(format, [count, k, n], &codes, &scales, &zeros).unwrap();

        let packing = Packing::of(format);
        let field = packing.fields().next().unwrap();
        for (index, value) in weights.dequantize().unwrap().into_iter().enumerate() {
            let (col, row, mask) = (index / k, index % k, u8::MAX >> (8 - bits));
            let code = codes[col * run + row * bits / 8] >> (row * bits % 8) & mask;
            let at = col * groups + row / group;
            let zero = zeros.get(at).map_or(1 << (bits - 1), |&it| i32::from(it));
            assert_eq!(value, scales[at] * (i32::from(code) - zero) as f32, "{format} {k} {index}");

            let [plane, ..] = packing.planes_of(&weights.layout().batch(0, col / n).unwrap());
            let [line, word, bit] = field.place(row as u32 % CHUNK).map(|it| it as usize);
            let line = line + row / CHUNK as usize * bits;
            let word = DType::I32.load(weights.bytes(), plane.index(line, col % n * 4 + word));
            assert_eq!((word as i32 >> bit) as u8 & mask, code, "{format} {k} {index}");
        }
    }
}

#[test]
fn six_bit_codes_lie_where_kernels_look() {
    // With this extreme in each group and every scale 1, a code is its value and 32.
    let values = noise(256).into_iter().enumerate();
    let values: Vec<_> =
        values.map(|(k, it)| if k % 16 == 0 { -32.0 } else { f32::from(it % 63) - 31.0 }).collect();
    let scaled: Vec<_> = values.iter().map(|it| 127.0 * it).collect();
    let weights =
        quantize(WeightFormat::Q6_K, &scaled, Layout::col_major(DType::F32, 256, 1)).unwrap();
    assert_eq!(weights.dequantize().unwrap(), scaled);
    for (k, value) in (0_u32..).zip(values) {
        let part = |field: anygemm_core::internal::packing::Field| {
            let [line, word, bit] = field.place(k % CHUNK);
            let word =
                DType::I32.load(weights.bytes(), (4 * (6 * (k / CHUNK) + line) + word).into());
            (word as i32 >> bit & ((1 << field.bits) - 1)) << field.lowest
        };
        let code: i32 = Packing::of(WeightFormat::Q6_K).fields().map(part).sum();
        assert_eq!(code, value as i32 + 32, "{k}");
    }
}

#[test]
fn the_quantiser_moves_no_weight_by_more_than_half_a_step() {
    for format in plain_formats().into_iter().chain([WeightFormat::Q4_K, WeightFormat::Q6_K]) {
        let two_levels = matches!(format, WeightFormat::Q4_K | WeightFormat::Q6_K);
        let k = if two_levels { 512 } else { 301 };
        for (size, centre) in [(1.0, 0.0), (0.02, 0.0), (300.0, 1.5), (1.0, -1.5)] {
            let value = |it: u8| size * (f32::from(it as i8) / 127.3 + centre);
            let values: Vec<_> = noise(k).into_iter().map(value).collect();
            let (kept, group) = (column(format, &values).unwrap(), format.group().unwrap_or(k));
            for (values, kept) in values.chunks(group).zip(kept.chunks(group)) {
                let [below, above] = [-1.0, 1.0]
                    .map(|sign| values.iter().fold(0.0, |far, it| f32::max(far, sign * it)));
                let codes = (1 << format.bits()) as f32;
                let step = match format.has_zeros() || format == WeightFormat::Q4_K {
                    true => (below + above) / (codes - 1.0),
                    false => below.max(above) / (codes / 2.0 - 1.0),
                };
                // Rounding the scales makes a step a little longer.
                let most = 0.5 * step * if two_levels { 1.06 } else { 1.01 };
                let worst =
                    values.iter().zip(kept).fold(0.0, |worst, (x, y)| (x - y).abs().max(worst));
                assert!(worst <= most, "{format}: {worst} of {most}");
            }
        }
    }
}

#[test]
fn zeros_and_values_on_the_grid_are_kept() {
    let grid = |least: i32| (0..32).map(|it| (least + it % 16) as f32 / 4.0).collect::<Vec<_>>();
    let zeros = WeightFormat::Q4_0.with_zeros().unwrap();
    for (format, values) in
        [(WeightFormat::Q4_0, grid(-8)), (WeightFormat::Q4_0, grid(-7)), (zeros, grid(-3))]
    {
        assert_eq!(column(format, &values).unwrap(), values);
    }
    for format in [zeros, WeightFormat::Q8_0, WeightFormat::Q4_K, WeightFormat::Q6_K] {
        assert_eq!(column(format, &[0.0; 256]).unwrap(), [0.0; 256]);
    }
}

#[test]
fn any_layout_and_type_quantises_alike() {
    let (k, n, format) = (40, 21, WeightFormat::Q4_0);
    let values: Vec<_> = noise(6 * k * n).into_iter().map(|it| f32::from(it as i8)).collect();
    let batch = |one: Layout| one.with_batches([2, 3], [3, 1].map(|it| it * (k * n) as i64));
    let expected = quantize(format, &values, batch(Layout::col_major(DType::F32, k, n))).unwrap();
    assert_eq!(expected.layout().batches(), [2, 3]);
    let last = quantize(format, &values[5 * k * n..], Layout::col_major(DType::F32, k, n)).unwrap();
    assert_eq!(expected.dequantize().unwrap()[5 * k * n..], last.dequantize().unwrap());
    for dtype in [DType::F64, DType::F16, DType::Bf16, DType::I8] {
        let (layout, mut bytes) =
            (batch(Layout::row_major(dtype, k, n)), vec![0; 8 * values.len()]);
        for (index, &value) in values.iter().enumerate() {
            let at = layout.index(index % k, index / k % n) + (index - index % (k * n)) as u64;
            dtype.store(&mut bytes, at, value.into());
        }
        assert_eq!(Weights::quantize(format, &bytes, layout).unwrap(), expected, "{dtype}");
    }
}

#[test]
fn imports_take_little_more_room_than_in_the_file() {
    use WeightFormat as F;
    for (format, k) in [
        (F::Q4_0, 64),
        (F::Q4_0, 576),
        (F::Q5_0, 576),
        (F::Q8_0, 96),
        (F::Q4_K, 256),
        (F::Q6_K, 768),
    ] {
        let (values, bytes) = format.gguf().unwrap().block;
        let blocks = noise(64 * k / values * bytes);
        let packed = Weights::from_gguf(format, [1, k, 64], &blocks).unwrap().bytes().len();
        assert!(packed as f64 <= 1.15 * blocks.len() as f64, "{format}: {packed}");
    }
}

#[test]
fn pruning_keeps_the_two_largest_where_kernels_look() {
    let n = 19;
    for (dtype, k) in [DType::F16, DType::Bf16, DType::I8]
        .into_iter()
        .flat_map(|it| [1, 7, 130, 579].map(|k| (it, k)))
    {
        let values: Vec<_> =
            noise(k * n).into_iter().map(|it| f64::from(it as i8 >> (it % 7))).collect();
        let encoded = |values: &[f64], layout: Layout| {
            let mut bytes = vec![0; 2 * k * n];
            (0..k * n)
                .for_each(|at| dtype.store(&mut bytes, layout.index(at % k, at / k), values[at]));
            bytes
        };
        let mut expected = values.clone();
        for four in expected.chunks_mut(k).flat_map(|column| column.chunks_mut(4)) {
            let mut order: Vec<_> = (0..four.len()).collect();
            order.sort_by(|&x, &y| four[y].abs().total_cmp(&four[x].abs()));
            order.into_iter().skip(2).for_each(|at| four[at] = 0.0);
        }
        let (rows, columns) = (Layout::row_major(dtype, k, n), Layout::col_major(dtype, k, n));
        let weights = Weights::prune(&encoded(&values, rows), rows).unwrap();
        assert!(weights.dequantize().unwrap().into_iter().map(f64::from).eq(expected.clone()));
        assert_eq!(Weights::compress(&encoded(&expected, columns), columns).unwrap(), weights);

        let packing = Packing::of(WeightFormat::sparse(dtype).unwrap());
        let ([codes, records, ..], bytes) = (packing.planes_of(&weights.layout()), weights.bytes());
        for (col, first) in
            (0..n).flat_map(|col| (0..k.next_multiple_of(128)).step_by(4).map(move |it| (col, it)))
        {
            let [line, byte, bit] = packing.kept_place(first as u32 % CHUNK).map(|it| it as usize);
            let line = line + first / 128 * packing.lines_per_chunk() as usize;
            let nibble =
                bytes[4 * records.index(first / 128, 4 * col) as usize + bit / 8] >> (bit % 8);
            let positions = [nibble & 3, nibble >> 2 & 3].map(usize::from);
            assert!(positions[0] < positions[1]);
            for (which, row) in
                (0..).zip(positions.map(|it| first + it)).filter(|_| line < codes.rows())
            {
                let kept =
                    dtype.load(&bytes[4 * codes.index(line, 4 * col) as usize + byte..], which);
                assert_eq!(kept, if row < k { expected[col * k + row] } else { 0.0 });
            }
        }
    }
}

#[test]
fn compressing_names_the_first_four_that_are_not_sparse() {
    let layout = Layout::col_major(DType::F16, 7, 2).batched(2, 14);
    let mut halves = [0x8000_u16; 28];
    assert!(Weights::compress(bytemuck::cast_slice(&halves), layout).is_ok(), "−0 is a zero");
    halves[18..].fill(0x7e00);
    let message = Weights::compress(bytemuck::cast_slice(&halves), layout).unwrap_err().to_string();
    assert!(message.contains("rows 4..7 of column 0 of matrix [0, 1]"), "{message}");
}

#[test]
fn empty_weights_have_no_bytes() {
    for shape in [[0, 32, 4], [2, 0, 4], [2, 32, 0]] {
        let weights = Weights::from_gguf(WeightFormat::Q4_0, shape, &[]).unwrap();
        assert!(weights.bytes().is_empty() && weights.dequantize().unwrap().is_empty());
    }
}

#[test]
fn mistakes_name_their_cause() {
    let (q4, q4_k, most) = (WeightFormat::Q4_0, WeightFormat::Q4_K, usize::MAX);
    let (zeros, codes) = (q4.with_zeros().unwrap(), [0; 16]);
    let own = |format, scales: &[f32], zeros: &[u8]| {
        Weights::from_codes(format, [1, 32, 1], &codes, scales, zeros)
    };
    let one = Layout::row_major(DType::F32, 2, 1);
    let sparse = WeightFormat::sparse(DType::F16).unwrap();
    let huge = Layout::strided(DType::F32, 1 << 30, 1 << 27, 0, 0);
    for (outcome, cause) in [
        (own(q4, &[1.0, 1.0], &[]), "have 1 scales, but 2 were given"),
        (own(q4, &[0.1], &[]), "f16 can't hold the scale 0.1"),
        (own(q4, &[1.0], &[8]), "have 0 zero points"),
        (own(zeros, &[1.0], &[16]), "16 isn't a code of 4 bits"),
        (own(q4_k, &[1.0], &[]), "imported from GGUF's blocks"),
        (Weights::from_codes(q4, [most; 3], &codes, &[], &[]), "bytes of codes"),
        (Weights::from_gguf(q4, [1, 32, 1], &[0; 17]), "have 18 bytes of blocks"),
        (Weights::from_gguf(q4, [1, 48, 1], &[0; 27]), "blocks have 32 weights"),
        (Weights::from_gguf(q4, [most, 0, most], &[]), "more than"),
        (Weights::from_gguf(zeros, [1, 32, 1], &[0; 18]), "isn't one of GGUF's types"),
        (quantize(q4, &[1.0, f32::NAN], one), "column 0 can't be quantised: its row 1 is NaN"),
        (quantize(q4, &[1.0, 1e9], one), "which f16 can't hold"),
        (quantize(q4, &[1.0], one), "reach byte 8 of 4"),
        (quantize(q4_k, &[1.0; 2], one), "multiple of 256"),
        (Weights::prune(&[0; 8], one), "f16, bf16 or i8, not f32"),
        (quantize(sparse, &[1.0; 2], one), "by `compress` or `prune`"),
        (own(sparse, &[], &[]), "by `compress` or `prune`"),
        (quantize(q4, &[1.0], huge), "out of memory"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
