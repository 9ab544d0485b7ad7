//! One stable sort for all lists. Each use of the standard one would add 2 KB to the npm package.

use std::cmp::Ordering;

/// Lists up to this length are sorted by insertion, which allocates nothing.
const SHORT: usize = 16;

pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.len() <= SHORT {
        for mut at in 1..items.len() {
            while at > 0 && compare(&items[at], &items[at - 1]).is_lt() {
                items.swap(at, at - 1);
                at -= 1;
            }
        }
        return;
    }
    let mut sources = order(items.len(), &|x, y| compare(&items[x], &items[y]));
    // Goes once round each cycle of the permutation. A place that has its item becomes its own source.
    for first in 0..items.len() {
        let mut at = first;
        while sources[at] != first {
            items.swap(at, sources[at]);
            at = std::mem::replace(&mut sources[at], at);
        }
        sources[at] = at;
    }
}

#[inline(never)]
fn order(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&x, &y| compare(x, y));
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_the_standard_sort_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 0..100 {
            let mut items: Vec<_> = (0..count).map(|at| (rng.u8(..8), at)).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|it| it.0);
            sort_by(&mut items, |x, y| x.0.cmp(&y.0));
            assert_eq!(items, expected);
        }
    }
}
