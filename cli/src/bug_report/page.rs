//! The findings as Markdown.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use anygemm_conformance::label;

use super::{Findings, Tally, Trouble};
use crate::bench::{Speed, Survey};

/// These keep a page within the 65,536 characters of an issue on GitHub. The JSON has everything.
const MOST_LISTED: usize = 25;
const MOST_CHARACTERS: usize = 600;

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let build = if self.debug_build { ", a debug build" } else { "" };
        writeln!(f, "## anygemm report\n\n- Version: {}{build}", self.version)?;
        let minimal = if self.minimal { " --minimal" } else { "" };
        let facts = [
            ("System", Some(self.os.clone())),
            ("Processor", self.processor.clone()),
            ("Device", self.device.clone()),
            ("Backend", self.backend.map(|it| format!("{it}{minimal}"))),
            ("Target", self.target.clone()),
            ("Driver", self.driver.clone()),
        ];
        for (name, value) in facts {
            value.map_or(Ok(()), |value| writeln!(f, "- {name}: {}", code(&value)))?;
        }
        for Trouble { name, reason } in &self.passed_over {
            writeln!(f, "- Passed over {name}: {}", code(reason))?;
        }
        self.verify.iter().try_for_each(|tally| verify(f, tally))?;
        list(f, "Failures", self.failures.iter().map(|it| (code(&it.name), &it.reason)))?;
        self.bench.iter().try_for_each(|survey| speeds(f, survey))?;

        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        self.not_run.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(&it.name));
        let cases = |names: Vec<&String>| match names.len() {
            1 => code(names[0]),
            count => format!("{} and {} more", code(names[0]), count - 1),
        };
        list(f, "Not run", by_reason.into_iter().map(|(reason, names)| (cases(names), reason)))
    }
}

fn verify(f: &mut Formatter<'_>, tally: &Tally) -> fmt::Result {
    let Tally { passed, failed, not_run, not_reached } = *tally;
    write!(f, "\n### Quick verify\n\n{passed} passed, {failed} failed, {not_run} not run.")?;
    if not_reached > 0 {
        write!(f, " Time ran out before {not_reached} more, which `anygemm verify --quick` runs.")?;
    }
    writeln!(f)
}

fn list<'a>(
    f: &mut Formatter<'_>,
    title: &str,
    items: impl ExactSizeIterator<Item = (String, &'a String)>,
) -> fmt::Result {
    let count = items.len();
    if count > 0 {
        writeln!(f, "\n### {title}\n")?;
    }
    for (name, reason) in items.take(MOST_LISTED) {
        writeln!(f, "- {name}: {}", code(reason))?;
    }
    if count > MOST_LISTED {
        writeln!(f, "- And {} more, which `--json` lists.", count - MOST_LISTED)?;
    }
    Ok(())
}

fn speeds(f: &mut Formatter<'_>, survey: &Survey) -> fmt::Result {
    if survey.speeds.is_empty() {
        return Ok(());
    }
    writeln!(f, "\n### Speed\n")?;
    if survey.divisor > 1 {
        let divisor = survey.divisor;
        writeln!(f, "To end in time, sizes are divided by {divisor}. Caches may hold them.\n")?;
    }
    writeln!(
        f,
        "| Product | µs | TFLOP/s | GB/s | Kernel | Loss | Others timed | Faster kernel |"
    )?;
    writeln!(f, "|---|--:|--:|--:|---|--:|--:|---|")?;
    for Speed { case, us, tflops, gb_per_s, kernel, loss, others, faster, .. } in &survey.speeds {
        let [kernel, faster] = [kernel, faster].map(|it| it.as_ref().map_or("-".into(), label));
        let loss = loss.map_or("-".into(), percent);
        let digits = if *tflops < 1.0 { 4 } else { 2 };
        write!(f, "| {case} | {us:.1} | {tflops:.digits$} | {gb_per_s:.2} ")?;
        writeln!(f, "| {kernel} | {loss} | {others} | {faster} |")?;
    }
    let losses: Vec<_> = survey.speeds.iter().filter_map(|it| it.loss).collect();
    let Some([mean, worst]) = mean_and_worst(&losses).map(|it| it.map(percent)) else {
        return Ok(());
    };
    writeln!(
        f,
        "\nAgainst tuning, in {} of {} products, the default kernel takes {mean} longer on average, and {worst} at worst.",
        losses.len(),
        survey.speeds.len()
    )
}

/// The mean is that of the ratios of times, and so geometric.
fn mean_and_worst(losses: &[f64]) -> Option<[f64; 2]> {
    let mean = (losses.iter().map(|it| it.ln_1p()).sum::<f64>() / losses.len() as f64).exp_m1();
    Some([mean, losses.iter().copied().reduce(f64::max)?])
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// A code span on one line. In it nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    let mut text = words.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = text.char_indices().nth(MOST_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{space}{text}{space}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        assert_eq!(code("<b>GPU_1</b> | @x\n\n# y\u{1b}"), "`<b>GPU_1</b> | @x # y`");
        assert_eq!(code("`a`` b"), "``` `a`` b ```");
    }

    #[test]
    fn losses_are_averaged_as_ratios() {
        assert_eq!(mean_and_worst(&[0.0, 3.0]).unwrap().map(percent), ["100.0%", "300.0%"]);
        assert_eq!(mean_and_worst(&[]), None);
    }

    #[test]
    fn a_page_of_many_long_failures_fits_an_issue() {
        let troubles = || (0..400).map(|it| Trouble::new(it, format!("{it}{}", "µ".repeat(9000))));
        let (failures, not_run) = (troubles().collect(), troubles().collect());
        let page = Findings { failures, not_run, ..Findings::default() }.to_string();
        assert!(page.chars().count() < 65_536 && page.contains("And 375 more"));
    }
}
