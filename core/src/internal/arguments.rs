//! The arguments of kernels that take pointers. The host fills these records, and kernels read them.

use super::batch::{BatchSteps, Groups};
use super::launch::{Launch, Region, Slot};
use super::operands::KERNEL_MATRICES;
use super::order::{Partition, TileOrder};
use super::plan::{Kernel, Operand, Pass, Plan, Task, Tiled};

/// One launch of a kernel.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    /// The index of the kernel among [`Plan::kernels`].
    pub kernel: usize,
    pub blocks: u32,
    /// The blocks in a cluster, if the kernel leaves that to its launch.
    pub cluster: Option<u32>,
    pub arguments: Arguments<'a>,
}

#[derive(Debug, Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every launch an allocation")]
pub enum Arguments<'a> {
    Repack(RepackArguments),
    Tabulate(TabulateArguments),
    Product(ProductArguments, &'a Tiled),
}

/// The calls that carry out a launch's `passes`. The copies of A and of B don't depend on each other,
/// so they share a call if they have the same kernel.
pub fn calls<'a>(
    plan: &'a Plan,
    passes: &'a [Pass],
    launch: &'a Launch<Region>,
) -> impl Iterator<Item = Call<'a>> {
    let mut passes = passes.iter().peekable();
    std::iter::from_fn(move || {
        let Pass { kernel, mut blocks, ref task } = *passes.next()?;
        let arguments = match task {
            Task::Multiply(tiled) => Arguments::Product(
                ProductArguments::new(&plan.kernels()[kernel], tiled, launch),
                tiled,
            ),
            &Task::Tabulate { ref from, ref to, groups, tile_rows } => {
                Arguments::Tabulate(TabulateArguments {
                    from: MatrixArguments::new(from, launch),
                    to: MatrixArguments::new(to, launch).address,
                    groups,
                    tile_rows,
                    blocks,
                })
            }
            Task::Copy { from, to, order, scales } => {
                let (mut copies, first_blocks) =
                    ([CopyArguments::new([from, to], [order, scales], launch); 2], blocks);
                if let Some(Pass {
                    blocks: more,
                    task: Task::Copy { from, to, order, scales },
                    ..
                }) = passes.next_if(|next| next.kernel == kernel)
                {
                    (copies[1], blocks) =
                        (CopyArguments::new([from, to], [order, scales], launch), blocks + more);
                }
                Arguments::Repack(RepackArguments { copies, first_blocks })
            }
        };
        let cluster = match (&plan.kernels()[kernel], task) {
            (Kernel::Product(policy), Task::Multiply(tiled)) if policy.joins() => {
                Some(tiled.partition.slices())
            }
            _ => None,
        };
        Some(Call { kernel, blocks, cluster, arguments })
    })
}

/// The address of a matrix's element (0, 0), and its strides in bytes.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct MatrixArguments {
    pub address: u64,
    pub row_stride: i64,
    pub col_stride: i64,
    /// The fields of [`BatchSteps`].
    pub outer_stride: i64,
    pub inner_stride: i64,
    pub repeat: u32,
    /// The last matrix along the outer and the inner axis.
    pub last: [u32; 2],
}

impl MatrixArguments {
    /// A matrix that isn't to be read.
    const ABSENT: Self = Self {
        address: 0,
        row_stride: 0,
        col_stride: 0,
        outer_stride: 0,
        inner_stride: 0,
        repeat: 1,
        last: [0, 0],
    };

    pub fn new(Operand { slot, layout }: &Operand, launch: &Launch<Region>) -> Self {
        let (size, steps) = (layout.dtype().size(), BatchSteps::of(layout));
        // What wraps here is the stride of an axis of size 1, or the offset of an empty matrix.
        let (start, bytes) = (layout.offset().wrapping_mul(size.into()), |stride: i64| {
            stride.wrapping_mul(size.into())
        });
        Self {
            address: launch.buffer(*slot).address.wrapping_add(start),
            row_stride: bytes(layout.row_stride()),
            col_stride: bytes(layout.col_stride()),
            outer_stride: bytes(steps.strides[0]),
            inner_stride: bytes(steps.strides[1]),
            repeat: steps.repeat,
            last: layout.batches().map(|count| count.saturating_sub(1) as u32),
        }
    }

    /// The address of the matrix that lies lowest in the batch.
    pub fn lowest(&self) -> u64 {
        let back = |stride: i64, last: u32| stride.min(0) * i64::from(last);
        self.address.wrapping_add_signed(
            back(self.outer_stride, self.last[0]) + back(self.inner_stride, self.last[1]),
        )
    }

    fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }
}

/// For product kernels and the reduce kernel.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct ProductArguments {
    /// The address of the first slot of partial sums.
    pub partials: u64,
    /// Bits in the epilogue's type.
    pub alpha: u64,
    pub beta: u64,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// 1 if the lines that are staged of D are whole, aligned vectors, which TMA can store.
    pub d_in_vectors: u32,
    pub order: TileOrder<u32>,
    pub partition: Partition<u32>,
    pub groups: Groups<u32>,
    pub inner_batches: u32,
    /// By slot. B, its block scales and an UP beside it are transposed, so that kernels treat inputs as rows by k.
    pub matrices: [MatrixArguments; KERNEL_MATRICES],
    /// The codes and the records of packed weights, and then UP's.
    pub planes: [MatrixArguments; 4],
}

impl ProductArguments {
    pub fn new(kernel: &Kernel, tiled: &Tiled, launch: &Launch<Region>) -> Self {
        let (product, size) = (&tiled.product, tiled.product.size());
        let [alpha, beta] = kernel.scalars(product);
        let staging = match kernel {
            Kernel::Product(policy) if !policy.joins() => policy.smem.staging,
            _ => None,
        };
        let d_buffer = launch.buffer(product.d.slot).address;
        let optional = |it: Option<_>| {
            it.map_or(MatrixArguments::ABSENT, |it| MatrixArguments::new(it, launch))
        };
        let by_blocks = launch.problem.is_block_scaled();
        let matrix = |index| match (Slot::nth(index), optional(product.get(Slot::nth(index)))) {
            (Slot::B, matrix) => matrix.transposed(),
            (Slot::Up, matrix) if product.beside_up == Some(Slot::B) => matrix.transposed(),
            (Slot::ScaleB, matrix) if by_blocks => matrix.transposed(),
            (_, matrix) => matrix,
        };
        Self {
            partials: launch.buffer(Slot::Workspace).address + tiled.partials,
            alpha,
            beta,
            m: size.m,
            n: size.n,
            k: size.k,
            d_in_vectors: staging
                .is_some_and(|it| product.has_d_in_vectors(it.along(), d_buffer))
                .into(),
            order: tiled.order,
            partition: tiled.partition,
            matrices: std::array::from_fn(matrix),
            planes: std::array::from_fn(|it| {
                optional(
                    [&product.planes, &product.up_planes][it / 2]
                        .as_ref()
                        .map(|planes| &planes[it % 2]),
                )
            }),
            groups: product.groups.map_or(Groups::from_names(|_| 0), |(groups, _)| groups),
            inner_batches: product.batches[1],
        }
    }
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct TabulateArguments {
    /// The offsets or the routes, and the address of the table.
    pub from: MatrixArguments,
    pub to: u64,
    pub groups: Groups<u32>,
    pub tile_rows: u32,
    pub blocks: u32,
}

/// For the kernels that repack and narrow, which make two copies in one launch. A launch costs more than a small copy.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct RepackArguments {
    pub copies: [CopyArguments; 2],
    /// The blocks that make the first copy. Any others make the second.
    pub first_blocks: u32,
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct CopyArguments {
    pub from: MatrixArguments,
    pub to: MatrixArguments,
    /// The address of any scales.
    pub scales: u64,
    /// The address of any indices, and the last column that they may name.
    pub order: u64,
    pub last: u32,
    pub rows: u32,
    pub cols: u32,
    /// The matrices along the outer and the inner batch axis.
    pub outer: u32,
    pub inner: u32,
}

impl CopyArguments {
    fn new(
        [from, to]: [&Operand; 2],
        rows: [&Option<Operand>; 2],
        launch: &Launch<Region>,
    ) -> Self {
        let [order, scales] =
            rows.map(|it| it.map_or(0, |it| MatrixArguments::new(&it, launch).address));
        Self {
            from: MatrixArguments::new(from, launch),
            to: MatrixArguments::new(to, launch),
            scales,
            order,
            last: from.layout.cols().saturating_sub(1) as u32,
            rows: to.layout.rows() as u32,
            cols: rows[0].unwrap_or(*from).layout.cols() as u32,
            outer: to.layout.batches()[0] as u32,
            inner: to.layout.batches()[1] as u32,
        }
    }
}
