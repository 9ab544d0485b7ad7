//! Records products over the program's own buffers into its own encoder and pass.

use anygemm::wgpu::wgpu::util::{BufferInitDescriptor, DeviceExt};
use anygemm::wgpu::{bind, on_device, wgpu, wrap};
use anygemm::{Args, DType, DeviceMatrix, Layout, Problem};
use pollster::block_on;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = block_on(adapter.request_device(&Default::default()))?;
    let [x, sum] = [[1.0_f32, 2.0, 3.0, 4.0], [0.0; 4]].map(|values| {
        device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(&values),
            usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
        })
    });

    // Once: plan, and bind each launch. Here sum += alpha · X·X.
    let gpu = on_device(&adapter, &device, &queue)?;
    let square = Layout::row_major(DType::F32, 2, 2);
    let x = DeviceMatrix::new(&wrap(&gpu, &x)?, square)?;
    let sum = DeviceMatrix::new(&wrap(&gpu, &sum)?, square)?;
    let plan = gpu.plan(&Problem::new(square, square, square)?.with_c(square)?)?;
    let workspace = gpu.allocate(plan.workspace())?;
    let args = Args::new(&x, &x, &sum).c(&sum).workspace(&workspace);
    let (once, tenfold) = (bind(&plan, args)?, bind(&plan, args.alpha(10.0))?);

    // Each frame: record, among the program's other work, and submit.
    for _ in 0..2 {
        let mut encoder = device.create_command_encoder(&Default::default());
        once.record(&mut encoder);
        tenfold.record_in_pass(&mut encoder.begin_compute_pass(&Default::default()));
        queue.submit([encoder.finish()]);
    }

    let sum = sum.download::<f32>()?;
    println!("22 · X·X = {:?}", sum.as_slice());
    assert_eq!(sum.as_slice(), [154.0, 220.0, 330.0, 484.0]);
    Ok(())
}
