// Copies an array of the host over the elements of a tensor, with a `writeBuffer` for each run of neighbours.
// That takes whole words, so other runs go through the copy kernel.

import { type AnyDType, bytesOf, count, gather, type HostInput, unpack, type WideIndices } from "./arrays.js";
import { Usage, WORD } from "./context.js";
import { AnygemmError } from "./errors.js";
import { noteWrite, report } from "./failures.js";
import { overlapsItself, place, type Placed } from "./planner.js";
import type { Tensor } from "./tensor.js";

/** One axis of the tensor and of the array, with the stride of each. */
interface Axis {
  readonly size: number;
  readonly to: number;
  readonly from: number;
}

/** The axes in the order of the tensor's memory, each walked forwards there, and the array's element that then comes first. */
function inMemoryOrder(target: Placed, source: Placed): [Axis[], number] {
  let first = source.offset;
  const axes = target.shape.map((size, axis) => {
    const [to, from] = [target.strides[axis]!, source.strides[axis]!];
    if (to < 0) first += (size - 1) * from;
    return to < 0 ? { size, to: -to, from: -from } : { size, to, from };
  });
  return [axes.filter((it) => it.size > 1).toSorted((x, y) => y.to - x.to), first];
}

/** The elements of a run, and where each starts. */
function runsOf(axes: readonly Axis[]): [number, number[]] {
  const outer = [...axes];
  let length = 1;
  while (outer.at(-1)?.to === length) length *= outer.pop()!.size;
  const along = (starts: number[], { size, to }: Axis): number[] => starts.flatMap((start) => Array.from({ length: size }, (_, index) => start + index * to));
  return [length, outer.reduce(along, [0])];
}

/** @internal */
export async function write(tensor: Tensor<AnyDType>, input: HostInput | WideIndices | Uint16Array | Uint8Array): Promise<void> {
  const { storage, region } = tensor;
  const [{ context }, { buffer, layout: target }] = [storage, region];
  const { dtype, shape, span } = target;
  const { data, layout } = unpack((ArrayBuffer.isView(input) ? { data: input, dtype, shape } : input) as HostInput, "the array to write");
  const source = place(layout);
  if (source.dtype !== dtype) throw new AnygemmError("invalid-argument", `the array to write is ${source.dtype}, but the tensor is ${dtype}`);
  if (source.shape.join() !== shape.join()) {
    throw new AnygemmError("shape", `the array to write is [${source.shape.join(", ")}], but the tensor is [${shape.join(", ")}]`);
  }
  if (!(buffer.usage & Usage.COPY_DST)) throw new AnygemmError("invalid-argument", "writing a buffer needs the COPY_DST usage");
  if (overlapsItself(target)) throw new AnygemmError("invalid-argument", "the elements of the tensor to write overlap each other");
  if (count(shape) === 0) return context.check();

  const [axes, offset] = inMemoryOrder(target, source);
  const [length, starts] = runsOf(axes);
  const size = data.BYTES_PER_ELEMENT;
  const runBytes = length * size;
  // What follows the last element of a buffer that anygemm made is padding.
  const endsWell = runBytes % WORD === 0 || (starts.length === 1 && span[1] === storage.ownBytes);
  if (!endsWell || starts.some((start) => (span[0] + start * size) % WORD !== 0)) {
    return context.copy!({ data: gather(data, source), dtype, shape } as HostInput, tensor);
  }
  const bytes = bytesOf(gather(data, { shape: axes.map((it) => it.size), strides: axes.map((it) => it.from), offset }));
  const { verdict } = context.watch(() => {
    starts.forEach((start, run) => context.write(buffer, span[0] + start * size, bytes.subarray(run * runBytes, (run + 1) * runBytes)));
  });
  noteWrite(region, { own: verdict, inherited: undefined }, true);
  const error = await verdict;
  context.check();
  if (error) report(error);
}
