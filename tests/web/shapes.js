// Stands in for a device whose subgroup matrices aren't square, by building each from Mesa's 8×8 ones.

import { range } from "./project/reference.js";

const SIDE = 8;
/** Elements in each entry of the tiles of A and B. */
const RUN = 4;

const blocks = (rows, cols, make) => range(rows / SIDE, (row) => range(cols / SIDE, (col) => make(row, col))).flat();

/** The same kernel, with each matrix as an array of blocks. A type's arguments are its columns, and then its rows. */
export function inBlocks(code) {
  const types = {};
  const blocked = code.replaceAll(/alias (\w+) = (\w+)<(\w+), (\d+), (\d+)>;/g, (_, name, kind, dtype, cols, rows) => {
    types[name] = { rows: Number(rows), cols: Number(cols) };
    return `alias ${name}Block = ${kind}<${dtype}, 8, 8>; alias ${name} = array<${name}Block, ${(rows * cols) / SIDE ** 2}>;`;
  });
  if (!types.Sums) return code;
  const { Rows: { cols: k }, Sums: { rows: m, cols: n } } = types;
  const sum = (row, col) =>
    range(k / SIDE, (deep) => deep).reduce(
      (before, deep) => `subgroupMatrixMultiplyAccumulate(a[${(row * k) / SIDE + deep}], b[${(deep * n) / SIDE + col}], ${before})`,
      `sums[${(row * n) / SIDE + col}]`,
    );
  const load = (_, name, order, tile, at, pitch) => {
    const block = (row, col) => {
      const [line, along] = order === "row_major" ? [row, col] : [col, row];
      return `subgroupMatrixLoad<${name}Block, ${order}>(${tile}, ${at} + ${SIDE * (line * pitch + along / RUN)}u, ${pitch}u)`;
    };
    return `${name}(${blocks(types[name].rows, types[name].cols, block)});`;
  };
  const store = (row, col) =>
    `subgroupMatrixStore<row_major>(&staging, index + ${SIDE * row}u * pitch + ${SIDE * col}u, sums[${(row * n) / SIDE + col}], pitch);`;
  const kernel = blocked
    .replaceAll(/subgroupMatrixLoad<(\w+), (\w+)>\((&\w+), (.*), (\d+)u\);/g, load)
    .replaceAll("subgroupMatrixStore<row_major>(&staging, index, sums, pitch);", blocks(m, n, store).join(" "))
    .replaceAll("subgroupMatrixMultiplyAccumulate(", "multiply_blocks(");
  return `${kernel}\nfn multiply_blocks(a: Rows, b: Cols, sums: Sums) -> Sums { return Sums(${blocks(m, n, sum)}); }`;
}
