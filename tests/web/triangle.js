// What examples/wasm must say. The powers of a triangle of ones hold binomial coefficients.

const choose = (n, k) => (k === 0 ? 1 : (choose(n - 1, k - 1) * n) / k);

export function sentences(backend) {
  return [
    `On ${backend}: the corners are ${choose(200, 1)} and ${choose(201, 2)}, and the sum is ${choose(203, 4)}.`,
    `On ${backend}, in f16: the square's sum is ${choose(202, 3)}, and half of it is ${choose(202, 3) / 2}.`,
  ];
}
