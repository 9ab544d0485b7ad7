import { emptyKernels } from "../../web/project/spies.js";

const { openGpu } = await import(new URLSearchParams(location.search).get("package") ?? "../../../web/dist/index.js");

const ROUNDS = 15;
/** Enough for a clock that counts in steps of 100 µs. */
const CALLS = 128;
const WIDTH = 32;

function say(line) {
  document.querySelector("pre").append(`${line}\n`);
  console.log(line);
}

/** The median and the least microseconds of a call. `round` makes `CALLS` of them, and may give a promise that isn't timed. */
async function time(gpu, name, round) {
  const rounds = [];
  // The first two compile and warm up.
  for (let turn = -2; turn < ROUNDS; turn++) {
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
  for (let index = 0; index < CALLS; index++) (await call(index)).dispose?.();
};

const together = (call) => () => {
  const results = Array.from({ length: CALLS }, (_, index) => call(index));
  return { untimed: Promise.all(results).then((all) => all.forEach((it) => it.dispose())) };
};

try {
  const gpu = await openGpu();
  emptyKernels(gpu.device);
  const { vendor, architecture, description } = gpu.device.adapterInfo;
  say(`${vendor} ${architecture} ${description}, ${navigator.userAgent}`);
  const [x, w, bias] = await Promise.all([[16, WIDTH], [WIDTH, WIDTH], [WIDTH]].map((shape) => gpu.zeros(shape)));
  const rows = Array.from({ length: 16 }, (_, index) => x.view({ shape: [index + 1, WIDTH] }));
  let alpha = 1;
  const products = {
    "the same product": () => gpu.matmul(x, w),
    "with a bias and GELU, at 16 lengths": (index) => gpu.matmul(rows[index % 16], w, { bias, activation: "gelu" }),
    "with an alpha that is new each time": () => gpu.matmul(x, w, { alpha: ++alpha }),
  };
  for (const [name, call] of Object.entries(products)) {
    await time(gpu, `matmul, ${name}, each awaited and disposed`, awaited(call));
    await time(gpu, `matmul, ${name}, until the call returns`, together(call));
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
