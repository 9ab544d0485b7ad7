// The libraries, behind one interface. `prepare` puts every set of a product's inputs on the GPU, and gives:
//   queue()   queues one product for each set, without waiting for it
//   finish()  waits for all that was queued
//   read()    the result of the first set
//   dispose()
// It gives nothing if the library lacks the type. Beside quantised weights, each may quantise A to i8.

import { openGpu, wanted } from "../../../web/dist/index.js";
import { model } from "./onnx.js";

const { tf } = globalThis;

/** With `matrices` false, it has only the features that stable browsers ship. */
export async function anygemm(matrices) {
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  const { requiredFeatures, requiredLimits } = wanted(adapter);
  const allowed = requiredFeatures.filter((name) => matrices || !name.includes("experimental"));
  const gpu = await openGpu(await adapter.requestDevice({ requiredFeatures: allowed, requiredLimits }));
  return {
    name: matrices ? "anygemm with subgroup matrices" : "anygemm",
    isOurs: true,
    async prepare({ dtype, m, n, k, transposed, a, b, weights, sets }) {
      if (matrices && !(dtype === "f16" && gpu.features.subgroupMatrices)) return;
      const upload = ({ codes, scales, group }) => gpu.uploadWeights({ codes, scales, format: { bits: 4, group }, shape: [k, n] });
      const packed = weights ? await Promise.all(sets.map(() => upload(weights))) : [];
      const dense = { data: b, shape: [k, n], strides: transposed ? [1, k] : [n, 1] };
      const options = { minRows: m, compute: weights ? "i8" : "exact" };
      const plans = await Promise.all(sets.map((set) => gpu.plan({ data: a, shape: [m, k] }, packed[set] ?? dense, options)));
      return {
        detail: plans[0].kernel.name,
        queue() {
          const encoder = gpu.device.createCommandEncoder();
          const pass = encoder.beginComputePass();
          for (const plan of plans) plan.record(pass);
          pass.end();
          gpu.device.queue.submit([encoder.finish()]);
        },
        finish: () => gpu.device.queue.onSubmittedWorkDone(),
        read: async () => (await plans[0].out.read()).data,
        dispose: () => [...plans, ...packed].forEach((it) => it.dispose()),
      };
    },
  };
}

export async function tensorflow() {
  tf.env().set("WEBGPU_CPU_FORWARD", false);
  await tf.setBackend("webgpu");
  const backend = tf.backend();
  return {
    name: `TensorFlow.js ${tf.version_core}`,
    prepare({ dtype, m, n, k, transposed, a, b, weights, sets }) {
      if (dtype !== "f32" || weights) return;
      const inputs = sets.map(() => [tf.tensor(a, [m, k]), tf.tensor(b, transposed ? [n, k] : [k, n])]);
      let results = [];
      return {
        queue() {
          tf.dispose(results);
          results = inputs.map(([left, right]) => tf.matMul(left, right, false, transposed));
        },
        finish() {
          // It holds back its last dispatches until something is read.
          backend.ensureCommandEncoderReady();
          backend.endComputePassEncoder();
          backend.submitQueue();
          return backend.queue.onSubmittedWorkDone();
        },
        read: () => results[0].data(),
        dispose: () => tf.dispose([inputs, results]),
      };
    },
  };
}

/** It has two WebGPU back ends: `ort.min.mjs` has the one in JavaScript, and `ort.webgpu.min.mjs` the one in C++. */
export async function onnxruntime(file) {
  const ort = await import(`./node_modules/onnxruntime-web/dist/${file}`);
  ort.env.webgpu.powerPreference = "high-performance";
  const options = { executionProviders: ["webgpu"], preferredOutputLocation: "gpu-buffer" };
  // Its device lives as long as a session does.
  await ort.InferenceSession.create(model({ dtype: "f32", m: 1, n: 1, k: 1, sets: [0] }), options);
  const device = await ort.env.webgpu.device;
  return {
    name: `ONNX Runtime Web ${ort.env.versions.web}, ${file}`,
    async prepare(product) {
      const { dtype, m, n, k, transposed, a, b, weights, sets } = product;
      if (dtype === "f16" && !device.features.has("shader-f16")) return;
      const session = await ort.InferenceSession.create(model(product), options);
      const upload = (data, dims, dataType = { f32: "float32", f16: "float16" }[dtype]) => {
        const size = Math.ceil(data.byteLength / 16) * 16;
        const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
        const buffer = device.createBuffer({ size, usage, mappedAtCreation: true });
        new data.constructor(buffer.getMappedRange()).set(data);
        buffer.unmap();
        return ort.Tensor.fromGpuBuffer(buffer, { dataType, dims });
      };
      const feeds = {};
      for (const set of sets) {
        feeds[`a${set}`] = upload(a, [m, k]);
        if (weights) {
          feeds[`b${set}`] = upload(weights.codes, [n, k / weights.group, weights.group / 2], "uint8");
          feeds[`scales${set}`] = upload(a.constructor.from(weights.scales), [weights.scales.length]);
        } else {
          feeds[`b${set}`] = upload(b, transposed ? [n, k] : [k, n]);
        }
      }
      let results = {};
      const release = () => Object.values(results).forEach((tensor) => tensor.dispose());
      return {
        async queue() {
          release();
          results = await session.run(feeds);
        },
        finish: () => device.queue.onSubmittedWorkDone(),
        async read() {
          const { buffer, byteOffset } = await results.d0.getData();
          return new a.constructor(buffer, byteOffset, m * n);
        },
        async dispose() {
          release();
          await session.release();
          for (const tensor of Object.values(feeds)) tensor.gpuBuffer.destroy();
        },
      };
    },
  };
}
