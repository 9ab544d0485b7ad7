//! A kernel's name, with its orientation and its split.

use anygemm::{Description, PlanOptions, Split};

pub fn label(kernel: &Description) -> String {
    label_of(&kernel.name, kernel.swapped, kernel.split)
}

pub fn label_of(name: &str, swapped: bool, split: Split) -> String {
    let split = match split {
        Split::None => String::new(),
        Split::Slices(slices) => format!("+split{slices}"),
        _ => "+stream".into(),
    };
    format!("{name}{}{split}", if swapped { "+swapped" } else { "" })
}

/// Asks for the kernel of a [`label`]. A suffix that it doesn't know stays
/// part of the name, which is then refused.
pub fn with_label(options: PlanOptions, label: &str) -> PlanOptions {
    let Some((rest, suffix)) = label.rsplit_once('+') else { return options.kernel(label) };
    match (suffix, suffix.strip_prefix("split").and_then(|it| it.parse().ok())) {
        ("swapped", _) => with_label(options.swapped(true), rest),
        ("stream", _) => with_label(options.split(Split::Stream), rest),
        (_, Some(slices)) => with_label(options.split(Split::Slices(slices)), rest),
        _ => options.kernel(label),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_of_explain_names_its_kernel() {
        let asked = |label| with_label(PlanOptions::new(), label);
        let kernel = || PlanOptions::new().kernel("k");
        assert_eq!(asked("k+swapped+split3"), kernel().swapped(true).split(Split::Slices(3)));
        assert_eq!(asked("k+stream"), kernel().split(Split::Stream));
        assert_eq!(asked("k+fast"), PlanOptions::new().kernel("k+fast"));
    }
}
