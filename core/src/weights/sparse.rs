//! 2:4 sparse weights: which two of each four values are kept. Values move as bits, unchanged.

use std::ops::Range;

use super::column::Column;
use crate::{DType, Layout};

/// Keeps the two largest of each four values in a column of `matrix`. Unless it may `prune`, it
/// stops at the first four that would lose one, and gives their rows.
pub(super) fn column(
    bytes: &[u8],
    matrix: &Layout,
    col: usize,
    prune: bool,
    to: &mut Column,
) -> Result<(), Range<usize>> {
    let (dtype, k) = (matrix.dtype(), matrix.rows());
    let size = dtype.size() as usize;
    let load = |row| match (row < k).then(|| matrix.index(row, col) as usize) {
        None => 0,
        Some(at) if size == 1 => bytes[at].into(),
        Some(at) => u16::from_le_bytes(bytes.as_chunks().0[at]),
    };
    let positions = &mut to.scales;
    positions.fill(0);
    for four in 0..2 * positions.len() {
        let values: [u16; 4] = std::array::from_fn(|at| load(4 * four + at));
        let magnitudes = values.map(|bits| magnitude(dtype, bits));
        if !prune && magnitudes.iter().filter(|&&it| it != 0).count() > 2 {
            return Err(4 * four..k.min(4 * four + 4));
        }
        let [first, second] = two_largest(magnitudes);
        positions[four / 2] |= ((first | second << 2) << (four % 2 * 4)) as u8;
        if size == 1 {
            to.codes.as_chunks_mut().0[four] = [first, second].map(|at| values[at] as u8);
        } else {
            let pair = u32::from(values[first]) | u32::from(values[second]) << 16;
            to.codes.as_chunks_mut().0[four] = pair.to_le_bytes();
        }
    }
    Ok(())
}

/// A number that grows with a value's size. It is 0 for either zero, and largest for a NaN.
fn magnitude(dtype: DType, bits: u16) -> u16 {
    if dtype.is_integer() { (bits as i8).unsigned_abs().into() } else { bits & 0x7fff }
}

/// Their positions, in order. Of equal values, the earlier wins.
fn two_largest(magnitudes: [u16; 4]) -> [usize; 2] {
    let [a, b, c, d] = [0, 1, 2, 3].map(|at| usize::from(magnitudes[at]) << 2 | (3 - at));
    let (left, right) = (a.max(b), c.max(d));
    let runner_up = left.min(right).max(a.min(b)).max(c.min(d));
    let [x, y] = [left.max(right), runner_up].map(|key| 3 - key % 4);
    [x.min(y), x.max(y)]
}

/// Spreads the values that a chunk keeps over `to`, with zeros between them.
pub(super) fn expand(dtype: DType, kept: &[u8], positions: &[u8], to: &mut [f32]) {
    for (four, to) in to.chunks_mut(4).enumerate() {
        let (nibble, mut values) = (positions[four / 2] >> (four % 2 * 4), [0.0; 4]);
        for which in 0..2 {
            let value = dtype.load(kept, (2 * four + which) as u64);
            values[usize::from(nibble >> (2 * which) & 3)] = value as f32;
        }
        to.copy_from_slice(&values);
    }
}
