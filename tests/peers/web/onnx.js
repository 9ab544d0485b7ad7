// An ONNX model with one product for each set of inputs. The numbers are those of the fields in onnx.proto.

const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);
const integer = (field, value) => [...varint(field * 8), ...varint(value)];
const message = (field, ...parts) => [...varint(field * 8 + 2), ...varint(parts.flat().length), ...parts.flat()];
const text = (field, value) => message(field, ...new TextEncoder().encode(value));
const attribute = (name, value) => message(5, text(1, name), integer(3, value), integer(20, 2));

const ELEMENT_TYPES = { f32: 1, u8: 2, f16: 10 };
const EXTENSIONS = "com.microsoft";
/** The accuracy level of MatMulNBits that quantises A. */
const IN_I8 = 4;

export function model({ dtype, m, n, k, transposed, weights, sets }) {
  const tensor = (field, name, dims, type = dtype) => {
    const shape = message(2, ...dims.map((size) => message(1, integer(1, size))));
    return message(field, text(1, name), message(2, message(1, integer(1, ELEMENT_TYPES[type]), shape)));
  };
  // The operator, and the name, the shape and any other type of each input after A.
  let [operator, inputs] = transposed ? [[text(4, "Gemm"), attribute("transB", 1)], [["b", [n, k]]]] : [[text(4, "MatMul")], [["b", [k, n]]]];
  if (weights) {
    const attributes = Object.entries({ K: k, N: n, bits: 4, block_size: weights.group, accuracy_level: IN_I8 });
    operator = [text(4, "MatMulNBits"), text(7, EXTENSIONS), ...attributes.map((it) => attribute(...it))];
    inputs = [["b", [n, k / weights.group, weights.group / 2], "u8"], ["scales", [weights.scales.length]]];
  }
  inputs.unshift(["a", [m, k]]);
  const parts = sets.flatMap((set) => [
    message(1, ...inputs.map(([name]) => text(1, name + set)), text(2, `d${set}`), ...operator),
    ...inputs.map(([name, ...rest]) => tensor(11, name + set, ...rest)),
    tensor(12, `d${set}`, [m, n]),
  ]);
  const versions = [message(8, integer(2, 17)), message(8, text(1, EXTENSIONS), integer(2, 1))];
  return new Uint8Array([integer(1, 8), message(7, text(2, "products"), ...parts), ...versions].flat());
}
