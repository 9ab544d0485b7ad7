// A matrix X as the product of a tall matrix and a wide one, whose first columns and rows matter most.

import type { Gpu, Tensor } from "../../src/index.js";

/** Of subspace iteration. Further ones change nothing that can be seen. */
const ITERATIONS = 3;

/** Makes the rows orthonormal, each against those before it. Twice is enough (Kahan and Parlett). */
function orthonormalise(data: Float32Array, length: number): void {
  const dot = (x: number, y: number): number => {
    let sum = 0;
    for (let at = 0; at < length; at++) sum += data[x + at]! * data[y + at]!;
    return sum;
  };
  for (let row = 0; row < data.length; row += length) {
    for (let turn = 0; turn < 2; turn++) {
      for (let earlier = 0; earlier < row; earlier += length) {
        const share = dot(row, earlier);
        for (let at = 0; at < length; at++) data[row + at]! -= share * data[earlier + at]!;
      }
      const norm = Math.sqrt(dot(row, row));
      // A row that shrinks again held only rounding errors: the picture has a lower rank.
      const scale = norm > (turn === 0 ? 0 : 0.5) ? 1 / norm : 0;
      for (let at = 0; at < length; at++) data[row + at]! *= scale;
    }
  }
}

export class Factors {
  readonly #gpu: Gpu;
  /** Qᵀ, whose rows approach X's leading left singular vectors. */
  readonly #basis: Tensor<"f32">;
  /** Qᵀ·X. */
  readonly #weights: Tensor<"f32">;

  private constructor(gpu: Gpu, basis: Tensor<"f32">, weights: Tensor<"f32">) {
    this.#gpu = gpu;
    this.#basis = basis;
    this.#weights = weights;
  }

  static async of(gpu: Gpu, data: Float32Array, rows: number, mostRank: number): Promise<Factors> {
    const x = await gpu.upload({ data, shape: [rows, data.length / rows] });
    const basis = { data: new Float32Array(mostRank * rows).map(() => Math.random() - 0.5), shape: [mostRank, rows] };
    const weights = await gpu.zeros([mostRank, data.length / rows]);
    for (let iteration = 0; iteration < ITERATIONS; iteration++) {
      await gpu.matmul(basis, x, { out: weights });
      const next = await gpu.matmul(weights, x.transposed());
      basis.data = (await next.read()).data;
      next.dispose();
      orthonormalise(basis.data, rows);
    }
    const factors = new Factors(gpu, await gpu.upload(basis), await gpu.matmul(basis, x, { out: weights }));
    x.dispose();
    return factors;
  }

  /** The nearest matrix of this rank, from views of the first rows of both factors. */
  async product(rank: number): Promise<Float32Array> {
    const first = (factor: Tensor<"f32">): Tensor<"f32"> => factor.view({ shape: [rank, factor.shape[1]!] });
    const result = await this.#gpu.matmul(first(this.#basis).transposed(), first(this.#weights));
    return (await result.read().finally(() => result.dispose())).data;
  }

  dispose(): void {
    this.#basis.dispose();
    this.#weights.dispose();
  }
}
