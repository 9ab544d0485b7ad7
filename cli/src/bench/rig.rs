//! The matrices that are timed: random sets of A, B and D on a device, which together exceed its cache.

use std::collections::HashMap;

use anygemm::internal::{Recording, copy};
use anygemm::{Args, Buffer, DType, Device, DeviceMatrix, Layout, Plan, Problem};
use anyhow::Result;

use crate::judge::{Judge, random_bytes};

/// The inputs repeat one pool of random values. Its size is no multiple of a row of any likely matrix.
const POOL_BYTES: u64 = 4 * 1_000_003;
/// Launches go round enough sets to fill this, which is three times the L2 cache of an H100.
const ROTATION_BYTES: u64 = 150 << 20;
const MOST_SETS: u64 = 512;
/// What an allocator would align each matrix to.
const ALIGNMENT: u64 = 256;

/// Memory that is kept from case to case.
pub struct Rig {
    pub device: Device,
    /// For each type: the pool on the host, and on the device.
    pools: HashMap<DType, (Vec<u8>, Buffer)>,
    /// For each of A, B and D, since wgpu can't read and write one buffer: the type that fills it.
    arenas: [Option<(DType, Buffer)>; 3],
    workspace: Buffer,
}

/// The sets of one problem.
pub struct Sets<'a> {
    pub rig: &'a Rig,
    pub problem: Problem,
    /// A, B and D. The first set has the problem's own layouts.
    pub matrices: Vec<[DeviceMatrix; 3]>,
}

impl Rig {
    pub fn new(device: Device) -> Result<Self> {
        let workspace = device.allocate(0)?;
        Ok(Self { device, pools: HashMap::new(), arenas: Default::default(), workspace })
    }

    /// Makes the matrices of `problem`, which is gapless, and a workspace of at least that many bytes.
    pub fn prepare(&mut self, problem: &Problem, workspace: u64) -> Result<Sets<'_>> {
        if self.workspace.bytes() < workspace {
            self.workspace = self.device.allocate(workspace)?;
        }
        let layouts = [problem.a(), problem.b(), problem.d()];
        let pitch = |it: &Layout| it.span().map_or(0, |span| span.end.next_multiple_of(ALIGNMENT));
        let set_bytes = layouts.iter().map(pitch).fold(0, u64::saturating_add);
        let count = ROTATION_BYTES.div_ceil(set_bytes).min(MOST_SETS);
        let mut arenas = Vec::new();
        for (index, layout) in layouts.iter().enumerate() {
            arenas.push(self.arena(index, layout.dtype(), count * pitch(layout))?);
        }
        let matrix = |set: u64, index: usize| {
            let layout = layouts[index];
            let offset = set * pitch(&layout) / u64::from(layout.dtype().size());
            DeviceMatrix::new(&arenas[index], layout.with_offset(offset))
        };
        let set = |set| Ok([matrix(set, 0)?, matrix(set, 1)?, matrix(set, 2)?]);
        Ok(Sets {
            matrices: (0..count).map(set).collect::<Result<_>>()?,
            problem: *problem,
            rig: self,
        })
    }

    fn arena(&mut self, index: usize, dtype: DType, bytes: u64) -> Result<Buffer> {
        let kept = self.arenas[index].take().filter(|(_, buffer)| buffer.bytes() >= bytes);
        let filled = kept.as_ref().is_some_and(|(holds, _)| *holds == dtype);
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
            self.fill(&buffer, dtype, buffer.bytes(), phase(index))?;
        }
        Ok(self.arenas[index].insert((dtype, buffer)).1.clone())
    }

    /// Fills the first `bytes` of a buffer with the pool, over and over, from its byte `phase`.
    fn fill(&self, buffer: &Buffer, dtype: DType, bytes: u64, phase: u64) -> Result<()> {
        let (pool, mut done) = (&self.pools[&dtype].1, 0);
        while done < bytes {
            let from = (done + phase) % pool.bytes();
            let run = (pool.bytes() - from).min(bytes - done);
            copy((pool, from), (buffer, done), run)?;
            done += run;
        }
        Ok(())
    }

    /// The value at an index of an arena that holds `dtype`.
    fn values(&self, arena: usize, dtype: DType) -> impl Fn(u64) -> f64 {
        let (pool, size) = (&self.pools[&dtype].0, u64::from(dtype.size()));
        move |index| dtype.load(pool, (index + phase(arena) / size) % (pool.len() as u64 / size))
    }
}

/// Each arena starts elsewhere in the pool, so that A isn't B's transpose.
fn phase(arena: usize) -> u64 {
    arena as u64 * 8 * 100_003
}

impl Sets<'_> {
    /// The sets of `launches` launches in a row.
    pub fn rotation(&self, launches: usize) -> impl Iterator<Item = &[DeviceMatrix; 3]> {
        self.matrices.iter().cycle().take(launches)
    }

    pub fn workspace(&self) -> &Buffer {
        &self.rig.workspace
    }

    pub fn args(&self, launches: usize) -> Vec<Args<'_>> {
        let args = self.rotation(launches).map(|[a, b, d]| Args::new(a, b, d));
        args.map(|args| args.workspace(self.workspace())).collect()
    }

    pub fn record(&self, plan: &Plan, launches: usize) -> Result<Recording> {
        Ok(Recording::new(plan, &self.args(launches))?)
    }

    /// Spoils the first D, has `launch` compute it, and checks a sample of its elements.
    pub fn check(&self, judge: &Judge, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let ([a, b, d], rig) = (&self.matrices[0], self.rig);
        let (layout, dtype) = (d.layout(), d.layout().dtype());
        rig.fill(d.buffer(), dtype, layout.span()?.end.next_multiple_of(4), 0)?;
        launch()?;
        let element = |row, col| {
            let (mut bytes, size) = ([0; 8], dtype.size() as usize);
            d.buffer().read(layout.index(row, col) * size as u64, &mut bytes[..size])?;
            Ok(dtype.load(&bytes, 0))
        };
        let (a, b) = (rig.values(0, a.layout().dtype()), rig.values(1, b.layout().dtype()));
        judge.check_samples([&a, &b, &|_| 0.0], element)
    }

    pub fn check_plan(&self, plan: &Plan) -> Result<()> {
        self.check(&Judge::plain(self.problem), || Ok(plan.launch(self.args(1)[0])?))
    }
}
