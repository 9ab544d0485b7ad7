// An ONNX model with one product for each set of inputs. The numbers are those of the fields in onnx.proto.

const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);
const integer = (field, value) => [...varint(field * 8), ...varint(value)];
const message = (field, ...parts) => [...varint(field * 8 + 2), ...varint(parts.flat().length), ...parts.flat()];
const text = (field, value) => message(field, ...new TextEncoder().encode(value));

export function model({ dtype, m, n, k, transposed, sets }) {
  const tensor = (field, name, dims) => {
    const shape = message(2, ...dims.map((size) => message(1, integer(1, size))));
    return message(field, text(1, name), message(2, message(1, integer(1, { f32: 1, f16: 10 }[dtype]), shape)));
  };
  const transB = message(5, text(1, "transB"), integer(3, 1), integer(20, 2));
  const operator = transposed ? [text(4, "Gemm"), transB] : [text(4, "MatMul")];
  const parts = sets.flatMap((set) => [
    message(1, text(1, `a${set}`), text(1, `b${set}`), text(2, `d${set}`), ...operator),
    tensor(11, `a${set}`, [m, k]),
    tensor(11, `b${set}`, transposed ? [n, k] : [k, n]),
    tensor(12, `d${set}`, [m, n]),
  ]);
  return new Uint8Array([integer(1, 8), message(7, text(2, "products"), ...parts), message(8, integer(2, 17))].flat());
}
