//! Runs each pipeline on a model of a block whose threads may be anywhere between two barriers.

use anygemm_core::Schedule;
use anygemm_core::internal::pipeline::{Pipeline, Step};

#[derive(Clone, Copy, Default)]
struct Stage {
    tile: Option<u32>,
    /// Whether a copy into it is unfinished, and what some thread did to it since the last barrier.
    in_flight: bool,
    written: bool,
    read: bool,
}

/// The first hazard, if the pipeline doesn't multiply each slice of `tiles` tiles once, in order.
fn hazard(pipeline: &Pipeline, slices: u32, tiles: u32) -> Result<(), &'static str> {
    let mut stages = vec![Stage::default(); pipeline.stages as usize];
    let mut slots = vec![None; pipeline.slots as usize];
    let mut sets = vec![None; pipeline.sets as usize];
    let (mut copies, mut next_part, mut products) = (Vec::new(), 0, Vec::new());
    let (mut current, mut next_load, mut decoded, mut promoted) = (0, 0, slots.clone(), 0);
    let check = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
    let stage_of = |tile: u32| (tile % pipeline.stages) as usize;
    for &step in pipeline.prologue.iter().chain(pipeline.body.iter().cycle()) {
        if let Step::LoadGlobal { ahead, .. } | Step::CopyAsync { ahead, part: 0, .. } = step {
            check(current + ahead == next_load, "loads out of order")?;
            next_load += 1;
        }
        if let Step::StoreShared { ahead, .. } | Step::CopyAsync { ahead, part: 0, .. } = step {
            let stage = &mut stages[stage_of(current + ahead)];
            check(!stage.read && !stage.in_flight, "refilled while it is read")?;
            let in_flight = matches!(step, Step::CopyAsync { .. });
            *stage = Stage { tile: Some(current + ahead), in_flight, written: true, read: false };
        }
        match step {
            Step::LoadGlobal { ahead, slot } => slots[slot as usize] = Some(current + ahead),
            Step::Move { from, to } => slots[to as usize] = slots[from as usize],
            Step::Decode { ahead, slot } => {
                check(slots[slot as usize] == Some(current + ahead), "decodes the wrong tile")?;
                decoded[slot as usize] = Some(current + ahead);
            }
            Step::StoreShared { ahead, slot } => {
                let held = [decoded[slot as usize].take(), slots[slot as usize]];
                check(held == [Some(current + ahead); 2], "stores the wrong tile")?
            }
            Step::Promote => {
                promoted += 1;
                check(products.len() as u32 == promoted * slices, "promotes a part of a tile")?
            }
            Step::CopyAsync { ahead, part, parts } => {
                check(
                    part == next_part && current + ahead + 1 == next_load,
                    "copies the wrong part",
                )?;
                next_part = (part + 1) % parts;
                copies.extend((next_part == 0).then(|| stage_of(current + ahead)));
            }
            Step::Wait { pending } => {
                for stage in copies.drain(..copies.len().saturating_sub(pending as usize)) {
                    stages[stage].in_flight = false;
                }
            }
            Step::Barrier => {
                stages.iter_mut().for_each(|it| (it.written, it.read) = (it.in_flight, false))
            }
            Step::ReadFragments { ahead, slice, set } => {
                let stage = &mut stages[stage_of(current + ahead)];
                check(
                    stage.tile == Some(current + ahead) && !stage.written,
                    "read before it is filled",
                )?;
                stage.read = true;
                sets[set as usize] = Some((current + ahead, slice));
            }
            Step::Multiply { set } => products.push(sets[set as usize]),
            Step::Hint(_) => {}
            Step::Advance if current + 1 == tiles => break,
            Step::Advance => current += 1,
        }
    }
    check(promoted == tiles, "leaves a tile unpromoted")?;
    let expected = (0..tiles).flat_map(|tile| (0..slices).map(move |slice| Some((tile, slice))));
    check(products.into_iter().eq(expected), "multiplies the wrong fragments")
}

fn pipelines() -> impl Iterator<Item = (Pipeline, u32)> {
    let shapes = [2, 4, 8].into_iter().flat_map(|slices| (2..=6).map(move |depth| (slices, depth)));
    shapes.flat_map(|(slices, depth)| {
        let all = Schedule::ALL.iter().filter_map(move |&it| Pipeline::new(it, slices, depth));
        let at_once = Pipeline::new(Schedule::Multistage, slices, depth).unwrap().copying_at_once();
        let bursts = Pipeline::in_bursts(slices, depth - 1);
        let late = [Schedule::DoubleBuffer, Schedule::Multistage]
            .map(|it| Pipeline::new(it, slices, depth).unwrap().reading_late());
        all.chain([at_once, bursts]).chain(late).map(move |it| (it.promoting(), slices))
    })
}

#[test]
fn no_pipeline_has_a_hazard_for_any_number_of_tiles() {
    assert!(pipelines().count() >= 4 * 15);
    for (pipeline, slices) in pipelines() {
        for tiles in 1..15 {
            assert_eq!(hazard(&pipeline, slices, tiles), Ok(()), "{tiles} tiles of {pipeline:?}");
        }
    }
}

#[test]
fn the_model_catches_any_dropped_step() {
    for (pipeline, slices) in pipelines() {
        for (index, step) in pipeline
            .body
            .iter()
            .enumerate()
            .filter(|it| !matches!(it.1, Step::Advance | Step::Hint(_)))
        {
            let mut broken = pipeline.clone();
            broken.body.remove(index);
            assert!(hazard(&broken, slices, 14).is_err(), "{step:?} isn't needed in {pipeline:?}");
        }
    }
}

#[test]
fn the_model_catches_a_wait_that_is_too_short() {
    let mut pipeline = Pipeline::new(Schedule::Multistage, 2, 4).unwrap().promoting();
    for step in &mut pipeline.body {
        if let Step::Wait { pending } = step {
            *pending += 1;
        }
    }
    assert_eq!(hazard(&pipeline, 2, 8), Err("read before it is filled"));
}
