//! Timing by the device's clock. A card's speed drifts with its power, so rivals take turns.

use anygemm::internal::Recording;
use anyhow::Result;
use pollster::block_on;

/// A round is at least this long, so that starting it doesn't count.
const ROUND_SECONDS: f64 = 1e-3;
const MOST_LAUNCHES: usize = 512;
const ROUNDS: std::ops::RangeInclusive<usize> = 3..=41;

/// Launches of one rival, ready to be timed.
pub struct Timer {
    recording: Recording,
    launches: usize,
    /// The seconds of a round, as first measured.
    round: f64,
}

impl Timer {
    /// `record` prepares so many launches, which go round `sets` sets of matrices.
    pub fn new(sets: usize, record: impl Fn(usize) -> Result<Recording>) -> Result<Self> {
        let measured = |launches| {
            let recording = record(launches)?;
            // The first replay of a graph uploads it.
            let first = block_on(recording.time())?;
            let round =
                if first < 20.0 * ROUND_SECONDS { block_on(recording.time())? } else { first };
            anyhow::Ok(Self { recording, launches, round })
        };
        let once_round = measured(sets)?;
        let laps = ((ROUND_SECONDS / once_round.round).ceil() as usize).min(MOST_LAUNCHES / sets);
        if laps > 1 { measured(laps * sets) } else { Ok(once_round) }
    }

    /// Microseconds per launch, from a single round.
    pub fn rough_us(&self) -> f64 {
        1e6 * self.round / self.launches as f64
    }
}

/// The median microseconds per launch of each timer, over about `seconds` of alternating rounds.
pub fn race(timers: &[&Timer], seconds: f64) -> Result<Vec<f64>> {
    let turn: f64 = timers.iter().map(|timer| timer.round).sum();
    let rounds = ((seconds / turn) as usize | 1).clamp(*ROUNDS.start(), *ROUNDS.end());
    let mut times = vec![Vec::new(); timers.len()];
    for _ in 0..rounds {
        for (timer, times) in timers.iter().zip(&mut times) {
            times.push(1e6 * block_on(timer.recording.time())? / timer.launches as f64);
        }
    }
    Ok(times.into_iter().map(median).collect())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
