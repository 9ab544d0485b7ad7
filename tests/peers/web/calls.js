import { emptyKernels } from "../../web/project/spies.js";

const query = new URLSearchParams(location.search);
const { openGpu } = await import(query.get("package") ?? "../../../web/dist/index.js");

const ROUNDS = 15;
/** Rounds before those, in which WebGPU and the JavaScript engine compile. */
const WARMING = 8;
/** Enough for a clock that counts in steps of 100 µs. */
const CALLS = 128;
const WIDTH = 32;

function say(line) {
  document.querySelector("pre").append(`${line}\n`);
  console.log(line);
}

/** The median and the least microseconds of a call. `round` makes `CALLS` of them, and may give a promise that isn't timed. */
async function time(gpu, name, round) {
  if (!name.includes(query.get("only") ?? "")) return;
  const rounds = [];
  for (let turn = -WARMING; turn < ROUNDS; turn++) {
    const start = performance.now();
    const { untimed } = (await round()) ?? {};
    if (turn >= 0) rounds.push((1000 * (performance.now() - start)) / CALLS);
    await untimed;
    await gpu.finish();
  }
  rounds.sort((x, y) => x - y);
  say(`${name}: ${rounds[ROUNDS >> 1].toFixed(0)} us, at best ${rounds[0].toFixed(0)}`);
}

const awaited = (call) => async () => {
  for (let index = 0; index < CALLS; index++) (await call(index))?.dispose();
};

const together = (call) => () => {
  const results = Array.from({ length: CALLS }, (_, index) => call(index));
  return { untimed: Promise.all(results).then((all) => all.forEach((it) => it.dispose())) };
};

/** The least that any library must do for a product: a bind group, a pass and a submission, and a wait after every 64. */
function bare(device) {
  const [COMPUTE, STORAGE] = [4, 128];
  const bindings = [0, 1, 2];
  const layout = device.createBindGroupLayout({ entries: bindings.map((binding) => ({ binding, visibility: COMPUTE, buffer: { type: "storage" } })) });
  const compute = { module: device.createShaderModule({ code: "@compute @workgroup_size(1) fn main() {}" }) };
  const pipeline = device.createComputePipeline({ layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }), compute });
  const entries = bindings.map((binding) => ({ binding, resource: { buffer: device.createBuffer({ size: 256, usage: STORAGE }) } }));
  return async (index) => {
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
    pass.dispatchWorkgroups(1);
    pass.end();
    device.queue.submit([encoder.finish()]);
    if (index % 64 < 63) return;
    device.pushErrorScope("validation");
    await device.popErrorScope();
  };
}

try {
  const gpu = await openGpu();
  emptyKernels(gpu.device);
  const { vendor, architecture, description } = gpu.device.adapterInfo;
  say(`${vendor} ${architecture} ${description}, ${navigator.userAgent}`);
  await time(gpu, "WebGPU alone", awaited(bare(gpu.device)));
  const [x, w, bias] = await Promise.all([[16, WIDTH], [WIDTH, WIDTH], [WIDTH]].map((shape) => gpu.zeros(shape)));
  const rows = Array.from({ length: 16 }, (_, index) => x.view({ shape: [index + 1, WIDTH] }));
  // The package remembers 1024 launches, so it has forgotten each of these when its turn comes again.
  const [tall, deep] = await Promise.all([[4096, WIDTH], [4096, WIDTH]].map((shape) => gpu.zeros(shape)));
  const inTurn = (view) => {
    const views = Array.from({ length: 2048 }, (_, index) => view(index));
    let next = 0;
    return () => views[next++ % views.length];
  };
  const atOffsets = inTurn((index) => tall.view({ shape: [16, WIDTH], offset: index * WIDTH }));
  const ofRows = inTurn((index) => tall.view({ shape: [2049 + index, WIDTH] }));
  const ofDepths = inTurn((index) => [
    tall.view({ shape: [16, 2049 + index], strides: [4096, 1] }),
    deep.view({ shape: [2049 + index, WIDTH] }),
  ]);
  let alpha = 1;
  const products = {
    "the same product": () => gpu.matmul(x, w),
    "with a bias and GELU, at 16 lengths": (index) => gpu.matmul(rows[index % 16], w, { bias, activation: "gelu" }),
    "with an alpha that is new each time": () => gpu.matmul(x, w, { alpha: ++alpha }),
    "at an offset that is new each time": () => gpu.matmul(atOffsets(), w),
    "with a k that is new each time": () => gpu.matmul(...ofDepths()),
    "with an m that is new each time": () => gpu.matmul(ofRows(), w),
  };
  for (const [name, call] of Object.entries(products)) {
    await time(gpu, `matmul, ${name}, each awaited and disposed`, awaited(call));
    await time(gpu, `matmul, ${name}, into new buffers, until the call returns`, together(call));
  }

  const plan = await gpu.plan(x, w);
  const recorded = (launch) => () => {
    const encoder = gpu.device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (let index = 0; index < CALLS; index++) launch(index).record(pass);
    pass.end();
    gpu.device.queue.submit([encoder.finish()]);
  };
  await time(gpu, "plan.record", recorded(() => plan));
  if (plan.with) {
    await time(gpu, "plan.with and record, at 16 lengths", recorded((index) => plan.with({ a: rows[index % 16] })));
    await time(gpu, "plan.with and record, with a new alpha", recorded(() => plan.with({ alpha: ++alpha })));
  }
  say("DONE 0");
} catch (failure) {
  say(failure.stack ?? failure);
  say("DONE 1");
}
