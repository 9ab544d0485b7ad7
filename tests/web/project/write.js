// `tensor.write`.

import { array, check, f32, fails, range } from "./reference.js";

const counted = (dtype, ...shape) => array(dtype, shape, (index) => index + 1);

export const write = {
  async "a write is copied and queued at the call"(gpu) {
    const [x, values] = [await gpu.zeros([1, 2]), Float32Array.of(1, 2)];
    const calls = [x.read(), x.write(values), gpu.matmul(f32([1, 1], 10), x), x.write(f32([1, 2], 3, 4)), x.read()];
    values.fill(9);
    const [before, , scaled, , after] = await Promise.all(calls);
    check(before, [0, 0]);
    check(scaled, [10, 20]);
    check(after, [3, 4]);
  },

  async "a write reaches the elements of a view, and no others"(gpu) {
    const views = [
      [{ shape: [2, 3], offset: 1 }, [0, 1, 2, 3, 4, 5, 6, 0]],
      [{ shape: [2, 3], strides: [4, 1], offset: 1 }, [0, 1, 2, 3, 0, 4, 5, 6]],
      [{ shape: [2, 3], strides: [1, 2] }, [1, 4, 2, 5, 3, 6, 0, 0]],
      [{ shape: [2, 2], strides: [-4, -2], offset: 7 }, [0, 4, 0, 3, 0, 2, 0, 1]],
      [{ shape: [1, 1], strides: [0, 0], offset: 2 }, [0, 0, 1, 0, 0, 0, 0, 0]],
      [{ shape: [0, 3] }, range(8, () => 0)],
    ];
    for (const [layout, expected] of views) {
      const all = await gpu.zeros([8]);
      await all.view(layout).write(counted("f32", ...layout.shape));
      check(await all.read(), expected);
    }
    const x = await gpu.zeros([2, 2]);
    await x.write({ ...counted("f32", 6), shape: [2, 2], strides: [0, -2], offset: 5 });
    check(await x.read(), [6, 4, 6, 4]);
    await x.write({ ...counted("f32", 6), shape: [2, 2], offset: 1 });
    check(await x.read(), [2, 3, 4, 5]);
  },

  async "narrow types are written at any place, and in order"(gpu) {
    for (const dtype of ["f16", "bf16", "fp8", "i8"]) {
      const x = await gpu.zeros([7], dtype);
      await x.write(counted(dtype, 7).data);
      await x.view({ shape: [3], offset: 4 }).write(counted(dtype, 3));
      const values = counted(dtype, 2);
      const calls = [x.read(), x.view({ shape: [2], offset: 3 }).write(values), x.view({ shape: [2], strides: [-5], offset: 6 }).write(values), x.read()];
      values.data.fill(0);
      const [before, , , after] = await Promise.all(calls);
      check(before, [1, 2, 3, 4, 1, 2, 3]);
      check(after, [1, 2, 3, 1, 2, 2, 1]);
    }
  },

  async "writes that are refused"(gpu) {
    const x = await gpu.zeros([2, 2]);
    await fails(() => x.write(new Float32Array(3)), "shape", /needs 4 elements/);
    await fails(() => x.write(counted("f32", 4, 1)), "shape", /is \[4, 1\], but the tensor is \[2, 2\]/);
    await fails(() => x.write(counted("i32", 2, 2)), "invalid-argument", /is i32, but the tensor is f32/);
    await fails(() => x.write(new Int32Array(4)), "invalid-argument", /Int32Array/);
    await fails(() => x.write(x), "invalid-argument", /expected a typed array/);
    await fails(() => x.view({ shape: [2, 2], strides: [1, 1] }).write(new Float32Array(4)), "invalid-argument", /overlap/);
    const readOnly = gpu.wrap(gpu.device.createBuffer({ size: 4, usage: 128 }), { dtype: "f32", shape: [1] });
    await fails(() => readOnly.write(Float32Array.of(1)), "invalid-argument", /COPY_DST/);
    x.buffer.destroy();
    await fails(() => x.write(new Float32Array(4)), "driver", /destroyed/);
    x.dispose();
    await fails(() => x.write(new Float32Array(4)), "invalid-argument", /disposed/);
  },

  async "a write repairs what a failed plan left"(gpu) {
    const x = await gpu.upload(f32([1, 1], 2));
    const plan = await gpu.plan(x, x);
    x.buffer.destroy();
    plan.submit();
    await fails(() => plan.out.read(), "driver", /destroyed/);
    await plan.out.write(Float32Array.of(5));
    check(await plan.out.read(), [5]);
  },
};
