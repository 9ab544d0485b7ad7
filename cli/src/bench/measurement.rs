//! What `bench` reports: for each case, and for each suite.

use anygemm::Description;
use anygemm_conformance::label;
use serde::Serialize;

use super::cases::Case;
use super::session::Subject;

#[derive(Serialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub subject: Subject,
    pub kernel: Option<Description>,
    pub us: f64,
    pub tflops: f64,
    pub gb_per_s: f64,
    pub peer: Option<&'static str>,
    pub peer_us: Option<f64>,
    pub ratio: Option<f64>,
    /// Planning, which compiled this many kernels that the process hadn't yet.
    pub plan_ms: f64,
    pub compiled: u64,
    /// The host's time in one launch. The CPU has none apart from the product's.
    pub launch_us: Option<f64>,
    pub workspace: u64,
}

fn row([case, us, tflops, bandwidth, peer, ratio, kernel]: [String; 7]) -> String {
    format!("{case:<38} {us:>10} {tflops:>8} {bandwidth:>7} {peer:>10} {ratio:>6}  {kernel}")
}

pub fn heading() -> String {
    row(["case", "µs", "TFLOP/s", "GB/s", "peer µs", "ratio", "kernel"].map(Into::into))
}

impl Measurement {
    pub fn row(&self, case: &Case) -> String {
        let number =
            |value: Option<f64>, digits| value.map_or("-".into(), |it| format!("{it:.digits$}"));
        row([
            case.to_string(),
            number(Some(self.us), 1),
            number(Some(self.tflops), if self.tflops < 10.0 { 3 } else { 1 }),
            number(Some(self.gb_per_s), 1),
            number(self.peer_us, 1),
            number(self.ratio, 3),
            self.kernel.as_ref().map_or("-".into(), label),
        ])
    }
}

/// The geometric mean and the worst of a suite's ratios, if it has any.
pub fn summary(suite: &[Measurement]) -> Option<String> {
    let rated: Vec<_> = suite.iter().filter_map(|it| Some((it.ratio?, &it.subject))).collect();
    let (worst, Subject { suite, precision, m, n, k, layout, features, .. }) =
        *rated.iter().min_by(|x, y| x.0.total_cmp(&y.0))?;
    let count = rated.len();
    let mean = (rated.iter().map(|it| it.0.ln()).sum::<f64>() / count as f64).exp();
    let features: String = features.iter().map(|word| format!(" {word}")).collect();
    Some(format!(
        "{suite}: geometric mean {mean:.3} over {count} cases, worst {worst:.3} at {precision} {m}x{n}x{k} {layout}{features}"
    ))
}
