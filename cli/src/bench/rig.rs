//! The matrices that are timed: random sets of A, B and D on a device, which together exceed its cache.

use std::collections::HashMap;
use std::ops::Range;

use anygemm::internal::{Recording, Slot, Slots, copy};
use anygemm::{Args, Buffer, DType, Device, DeviceMatrix, Layout, Plan, Problem};
use anygemm_conformance::columns::Columns;
use anygemm_conformance::judge::Judge;
use anygemm_conformance::random::{Fill, random_bytes};
use anygemm_conformance::reference::index;
use anyhow::Result;

use super::routes::Routes;
use super::timing::Timer;

/// The inputs repeat one pool of random values. Its size is no multiple of a row of any likely matrix.
const POOL_BYTES: u64 = 4 * 1_000_003;
/// Launches go round enough sets to fill this, which is three times the L2 cache of an H100.
const ROTATION_BYTES: u64 = 150 << 20;
pub const MOST_SETS: u64 = 512;
/// A routed product reads only some of its experts, so it goes round at least so many lists of routes.
const LEAST_ROUTES: u64 = 32;
/// What an allocator would align each matrix to.
const ALIGNMENT: u64 = 256;

/// Packed weights go round so many random columns.
const COLUMNS: usize = 251;

/// Memory that is kept from case to case.
pub struct Rig {
    pub device: Device,
    /// Fewer sets make a round shorter, and may stay in the cache.
    pub most_sets: u64,
    /// For each type: the pool on the host, and on the device.
    pools: HashMap<DType, (Vec<u8>, Buffer)>,
    /// For each matrix, since wgpu can't read and write one buffer: the type that fills it.
    arenas: HashMap<Slot, (Option<DType>, Buffer)>,
    workspace: Buffer,
}

/// The sets of one problem.
pub struct Sets<'a> {
    pub rig: &'a Rig,
    pub problem: Problem,
    /// The first set's inputs have the problem's own layouts.
    pub matrices: Vec<Slots<DeviceMatrix>>,
    /// What B and UP go round, if they are packed.
    columns: Slots<Columns>,
    routes: Option<Routes>,
    /// The offsets of groups that all have as many rows.
    offsets: Vec<i32>,
}

impl Rig {
    pub fn new(device: Device) -> Result<Self> {
        let workspace = device.allocate(0)?;
        Ok(Self {
            device,
            most_sets: MOST_SETS,
            pools: HashMap::new(),
            arenas: Default::default(),
            workspace,
        })
    }

    /// Makes the matrices of `problem`, which is gapless, and a workspace of at least that many bytes.
    pub fn prepare(&mut self, problem: &Problem, workspace: u64) -> Result<Sets<'_>> {
        self.prepare_with(problem, workspace, false)
    }

    /// The same, perhaps with every D in the buffer of the As, after them.
    pub fn prepare_with(
        &mut self,
        problem: &Problem,
        workspace: u64,
        shares: bool,
    ) -> Result<Sets<'_>> {
        if self.workspace.bytes() < workspace {
            self.workspace = self.device.allocate(workspace)?;
        }
        let pitch = |it: &Layout| it.span().map_or(0, |span| span.end.next_multiple_of(ALIGNMENT));
        let set_bytes = problem.matrices().map(|it| pitch(it.1)).fold(0, u64::saturating_add);
        let count = ROTATION_BYTES.div_ceil(set_bytes).min(self.most_sets);
        let least = if problem.routes().is_some() { LEAST_ROUTES.min(self.most_sets) } else { 1 };
        let sets = count * least.div_ceil(count);
        let routes = problem.routes().map(|_| Routes::draw(problem, sets));
        let (mut matrices, mut columns, mut offsets) =
            (vec![Slots::default(); sets as usize], Slots::default(), Vec::new());
        let [of_a, of_d] = [problem.a(), problem.d()].map(|it| count * pitch(&it));
        for (slot, layout) in problem.matrices() {
            let (pitch, products) = (pitch(layout), problem.batches()[1]);
            let arena = if let Some(format) = layout.format() {
                let (arena, mut random) =
                    (self.device.allocate(count * pitch)?, fastrand::Rng::with_seed(slot as u64));
                let drawn = Columns::new(format, layout.rows(), COLUMNS, Fill::Random, &mut random);
                for product in 0..products {
                    let start = index(layout, [0, product], 0, 0);
                    arena.write(start, drawn.pack(layout.cols(), product)?.bytes())?;
                }
                columns.set(slot, Some(drawn));
                repeat(arena, pitch)?
            } else if let Some(routes) = routes.as_ref().filter(|_| slot == Slot::Routes) {
                let arena = self.device.allocate(sets * pitch)?;
                for (set, routes) in (0..).zip(&routes.sets) {
                    arena.write(set * pitch, bytemuck::cast_slice(routes))?;
                }
                arena
            } else if slot == Slot::Offsets {
                let arena = self.device.allocate(count * pitch)?;
                offsets =
                    (0..=products).map(|group| (group * (problem.m() / products)) as i32).collect();
                arena.write(0, bytemuck::cast_slice(&offsets))?;
                repeat(arena, pitch)?
            } else if shares && matches!(slot, Slot::A | Slot::D) {
                self.arena(Slot::A, problem.a().dtype(), of_a + of_d)?
            } else {
                self.arena(slot, layout.dtype(), count * pitch)?
            };
            for (index, set) in (0..).zip(&mut matrices) {
                let index = if slot == Slot::Routes { index } else { index % count };
                let start = index * pitch + if shares && slot == Slot::D { of_a } else { 0 };
                let layout =
                    layout.with_offset(layout.offset() + start / u64::from(layout.dtype().size()));
                *set = std::mem::take(set).with(slot, DeviceMatrix::new(&arena, layout)?);
            }
        }
        if let Some((holds, _)) = self.arenas.get_mut(&Slot::A).filter(|_| shares) {
            // Results will overwrite a part of the pool's values.
            *holds = None;
        }
        Ok(Sets { rig: self, problem: *problem, matrices, columns, routes, offsets })
    }

    fn arena(&mut self, slot: Slot, dtype: DType, bytes: u64) -> Result<Buffer> {
        let kept = self.arenas.remove(&slot).filter(|(_, buffer)| buffer.bytes() >= bytes);
        let filled = kept.as_ref().is_some_and(|(holds, _)| *holds == Some(dtype));
        let buffer = match kept {
            Some((_, buffer)) => buffer,
            None => self.device.allocate(bytes)?,
        };
        if !self.pools.contains_key(&dtype) {
            let host = random_bytes(dtype, POOL_BYTES / u64::from(dtype.size()), 1);
            let pool = self.device.allocate(host.len() as u64)?;
            pool.write(0, &host)?;
            self.pools.insert(dtype, (host, pool));
        }
        if !filled {
            self.fill(&buffer, dtype, 0..buffer.bytes(), phase(slot))?;
        }
        self.arenas.insert(slot, (Some(dtype), buffer.clone()));
        Ok(buffer)
    }

    /// Fills some `bytes` of a buffer with the pool, over and over, from its byte `phase`.
    fn fill(&self, buffer: &Buffer, dtype: DType, bytes: Range<u64>, phase: u64) -> Result<()> {
        let (pool, mut done) = (&self.pools[&dtype].1, bytes.start);
        while done < bytes.end {
            let from = (done + phase) % pool.bytes();
            let run = (pool.bytes() - from).min(bytes.end - done);
            copy((pool, from), (buffer, done), run)?;
            done += run;
        }
        Ok(())
    }

    /// The value at an index of an arena that holds `dtype`.
    fn value(&self, arena: Slot, dtype: DType, index: u64) -> f64 {
        let (pool, size) = (&self.pools[&dtype].0, u64::from(dtype.size()));
        dtype.load(pool, (index + phase(arena) / size) % (pool.len() as u64 / size))
    }
}

/// Each arena starts elsewhere in the pool, so that A isn't B's transpose.
fn phase(arena: Slot) -> u64 {
    arena as u64 * 8 * 50_021
}

/// Fills a buffer with copies of its first `pitch` bytes.
fn repeat(buffer: Buffer, pitch: u64) -> Result<Buffer> {
    (1..buffer.bytes() / pitch)
        .try_for_each(|set| copy((&buffer, 0), (&buffer, set * pitch), pitch))?;
    Ok(buffer)
}

impl Sets<'_> {
    /// The sets of `launches` launches in a row.
    pub fn rotation(&self, launches: usize) -> impl Iterator<Item = &Slots<DeviceMatrix>> {
        self.matrices.iter().cycle().take(launches)
    }

    /// The share of B's matrices that a launch reads.
    pub fn share_of_experts(&self) -> f64 {
        self.routes.as_ref().map_or(1.0, Routes::share_of_experts)
    }

    pub fn workspace(&self) -> &Buffer {
        &self.rig.workspace
    }

    pub fn args(&self, launches: usize) -> Vec<Args<'_>> {
        self.rotation(launches).map(|set| Args::of(set).workspace(self.workspace())).collect()
    }

    /// Spoils the first D, has `launch` compute it, and checks a sample of its elements.
    pub fn check(&self, judge: &Judge, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let (d, rig) = (&self.matrices[0][Slot::D], self.rig);
        let (layout, dtype) = (d.layout(), d.layout().dtype());
        let span = layout.span()?;
        rig.fill(
            d.buffer(),
            self.problem.a().dtype(),
            span.start..span.end.next_multiple_of(4),
            0,
        )?;
        launch()?;
        let element = |place, row, col| {
            let (mut bytes, size) = ([0; 8], dtype.size() as usize);
            d.buffer().read(index(&layout, place, row, col) * size as u64, &mut bytes[..size])?;
            Ok(dtype.load(&bytes, 0))
        };
        let layouts = *self.problem.layouts();
        let input = |slot, place: [usize; 2], row: usize, col: usize| match (
            self.columns.get(slot),
            &self.routes,
        ) {
            (Some(weights), _) => weights.value(row, col + place[1]),
            (_, Some(routes)) if slot == Slot::Routes => {
                f64::from(routes.sets[0][row * self.problem.slots() + col])
            }
            _ => rig.value(slot, layouts[slot].dtype(), index(&layouts[slot], place, row, col)),
        };
        judge.check_samples(&self.offsets, input, element)
    }

    /// Checks the plan's result, and makes its launches ready to be timed.
    pub fn timer(&self, plan: &Plan) -> Result<Timer> {
        self.check(&Judge::plain(self.problem), || Ok(plan.launch(self.args(1)[0])?))?;
        Timer::new(self.matrices.len(), |launches| Ok(Recording::new(plan, &self.args(launches))?))
    }
}
