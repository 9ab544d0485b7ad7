//! Seeded damage to sound input, for the tests of the parsers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Where arithmetic on sizes goes wrong.
const NUMBERS: [u64; 10] =
    [0, 1, 255, 1 << 31, (1 << 31) - 1, 1 << 32, 1 << 62, 1 << 63, u64::MAX - 31, u64::MAX];
const WORDS: [&str; 16] =
    [",", ";", "\t", "\"", "'", "\n", "-", ".", "(", ")", "[", "]", "0,", "é", "×", "\u{feff}"];

/// Gives `parse` so many damaged copies of `samples`, of which it must accept some and refuse some.
/// `ANYGEMM_FUZZ` multiplies the count.
pub fn fuzz(samples: &[Vec<u8>], count: u64, parse: impl Fn(&[u8]) -> bool) {
    assert!(samples.iter().all(|it| parse(it)), "a sound sample was refused");
    let count = count * std::env::var("ANYGEMM_FUZZ").map_or(1, |it| it.parse().unwrap());
    let accepted = (0..count).filter(|&seed| {
        let mut random = Rng::with_seed(seed).fork();
        let mut bytes = samples[random.usize(..samples.len())].clone();
        (0..random.u8(1..=3)).for_each(|_| damage(&mut bytes, &mut random));
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&bytes)));
        outcome.unwrap_or_else(|_| panic!("seed {seed} gave b\"{}\"", bytes.escape_ascii()))
    });
    assert!((1..count).contains(&(accepted.count() as u64)));
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let (at, number) = (random.usize(..=bytes.len()), NUMBERS[random.usize(..NUMBERS.len())]);
    let (old, new) = match random.u8(..8) {
        0 => (1, vec![random.u8(..)]),
        1 => (1, vec![random.u8(..32)]),
        2 => (1, vec![random.u8(b'0'..=b'9')]),
        3 => (8, number.to_le_bytes().into()),
        4 => (random.usize(..2), number.to_string().into()),
        5 => (random.usize(..2), WORDS[random.usize(..WORDS.len())].into()),
        6 => (0, bytes[random.usize(..=at)..at].into()),
        _ => (1 << random.u8(..10), Vec::new()),
    };
    bytes.splice(at..bytes.len().min(at + old), new);
}
