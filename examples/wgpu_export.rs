//! Exports a launch as WGSL, bindings, parameters and grids, and runs that with wgpu alone.

use anygemm::wgpu::wgpu::util::{BufferInitDescriptor, DeviceExt};
use anygemm::wgpu::{Export, ExportedBuffer, ExportedPass, export, raw_buffer, raw_device, wgpu};
use anygemm::{Args, Backend, DType, Device, MatrixView, PlanOptions, Problem, Split};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // What is planned for a minimal device runs on any.
    let gpu = Device::builder().backend(Backend::Wgpu).minimal(true).open()?;
    let a = gpu.upload(MatrixView::row_major(&[0.5_f32; 2 * 4096], 2, 4096)?)?;
    let (b, d) = (a.transposed(), gpu.zeros(DType::F32, 2, 2)?);
    let problem = Problem::new(a.layout(), b.layout(), d.layout())?;
    let plan = gpu.plan_with(&problem, &PlanOptions::new().split(Split::Slices(4)))?;
    let exported = export(&plan, Args::new(&a, &b, &d))?;
    println!("{}", serde_json::to_string(&exported)?);

    let (device, queue) = raw_device(&gpu).ok_or("not a wgpu device")?;
    let (workspace, spare) =
        (gpu.allocate(exported.workspace_bytes)?, gpu.allocate(exported.spare_bytes)?);
    let buffer = |role| {
        let buffer = match role {
            ExportedBuffer::A | ExportedBuffer::B => a.buffer(),
            ExportedBuffer::D => d.buffer(),
            ExportedBuffer::Workspace => &workspace,
            _ => &spare,
        };
        raw_buffer(buffer).expect("a wgpu device has wgpu buffers")
    };
    let mut encoder = device.create_command_encoder(&Default::default());
    for pass in &exported.passes {
        record(device, &mut encoder, &exported, pass, buffer);
    }
    queue.submit([encoder.finish()]);
    assert_eq!(d.download::<f32>()?.as_slice(), [1024.0; 4]);
    Ok(())
}

/// All that a runner has to do for one pass.
fn record<'a>(
    device: &wgpu::Device,
    encoder: &mut wgpu::CommandEncoder,
    exported: &Export,
    pass: &ExportedPass,
    buffer: impl Fn(ExportedBuffer) -> &'a wgpu::Buffer,
) {
    let parameters = device.create_buffer_init(&BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&pass.parameters),
        usage: wgpu::BufferUsages::UNIFORM,
    });
    let mut bindings =
        vec![(0, wgpu::BufferBindingType::Uniform, parameters.as_entire_buffer_binding())];
    for it in &pass.bindings {
        let (offset, size) = (it.offset, it.size.try_into().ok());
        let ty = wgpu::BufferBindingType::Storage { read_only: it.read_only };
        bindings.push((
            it.binding,
            ty,
            wgpu::BufferBinding { buffer: buffer(it.buffer), offset, size },
        ));
    }
    let (types, entries): (Vec<_>, Vec<_>) = (bindings.into_iter())
        .map(|(binding, ty, range)| {
            let ty =
                wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            let visibility = wgpu::ShaderStages::COMPUTE;
            let entry =
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) };
            (wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None }, entry)
        })
        .unzip();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &types,
    });
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &layout,
        entries: &entries,
    });

    let source = wgpu::ShaderSource::Wgsl(exported.kernels[pass.kernel].source.as_str().into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        })),
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: Some("main"),
        compilation_options: Default::default(),
        cache: None,
    });

    let (mut compute, [x, y, z]) = (encoder.begin_compute_pass(&Default::default()), pass.grid);
    compute.set_pipeline(&pipeline);
    compute.set_bind_group(0, &group, &[]);
    compute.dispatch_workgroups(x, y, z);
}
