//! Covering arrays: few rows, among which each pair of levels of two factors occurs.

use std::collections::BTreeSet;

/// A factor, and one of its levels.
type Level = (usize, usize);

/// Rows that are drawn for each pair that is still missing. A pair that none of them can have is
/// taken to be impossible.
const DRAWS: usize = 200;

/// Rows of levels, where factor i has `levels[i]` of them. They cover every possible pair of levels
/// for the pairs of factors that are `wanted`.
pub fn cover<const N: usize>(
    levels: [usize; N],
    wanted: impl Fn(usize, usize) -> bool,
    possible: impl Fn(&[usize; N]) -> bool,
) -> Vec<[usize; N]> {
    let all = || (0..N).flat_map(|factor| (0..levels[factor]).map(move |level| (factor, level)));
    let pairs = all().flat_map(|x| all().map(move |y| (x, y)));
    let mut missing: BTreeSet<(Level, Level)> =
        pairs.filter(|(x, y)| x.0 < y.0 && wanted(x.0, y.0)).collect();
    let (mut rows, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    while let Some((x, y)) = missing.pop_first() {
        let draw = |_| {
            let mut row = levels.map(|count| random.usize(..count));
            (row[x.0], row[y.0]) = (x.1, y.1);
            row
        };
        let mut drawn: Vec<_> = (0..DRAWS).map(draw).collect();
        drawn.sort_by_cached_key(|row| pairs_of(row).filter(|it| missing.contains(it)).count());
        if let Some(best) = drawn.into_iter().rfind(&possible) {
            pairs_of(&best).for_each(|pair| _ = missing.remove(&pair));
            rows.push(best);
        }
    }
    rows
}

/// Sets a factor whose other levels are costly to level 0, in each row that the cover doesn't need
/// for any of its pairs.
pub fn economise<const N: usize>(
    rows: &mut [[usize; N]],
    factor: usize,
    wanted: impl Fn(usize, usize) -> bool,
    possible: impl Fn(&[usize; N]) -> bool,
) {
    for index in 0..rows.len() {
        let (row, mut cheaper) = (rows[index], rows[index]);
        cheaper[factor] = 0;
        let mut partners =
            (0..N).filter(|&it| it != factor && wanted(it.min(factor), it.max(factor)));
        let alike = |other: usize| {
            rows.iter().filter(|it| it[factor] == row[factor] && it[other] == row[other]).count()
        };
        if partners.all(|other| alike(other) > 1) && possible(&cheaper) {
            rows[index] = cheaper;
        }
    }
}

pub fn pairs_of(row: &[usize]) -> impl Iterator<Item = (Level, Level)> {
    (0..row.len()).flat_map(move |y| (0..y).map(move |x| ((x, row[x]), (y, row[y]))))
}
