import type { Gpu } from "../../src/index.js";
import { find, messageOf } from "../dom.js";
import { Factors } from "./factors.js";
import { drawScene } from "./scene.js";

/** Larger pictures are scaled down to this many pixels a side. */
const MOST_SIDE = 768;
const MOST_RANK = 128;

const slider = find<HTMLInputElement>("#picture [type=range]");
const chooser = find<HTMLInputElement>("#picture [type=file]");
const status = find("#picture [role=status]");
const [original, compressed] = [find<HTMLCanvasElement>("#original"), find<HTMLCanvasElement>("#compressed")];

/** Each row of the matrix has the red, green and blue of a row of pixels. */
interface Picture {
  readonly matrix: Float32Array;
  readonly factors: Factors;
}

/** The place in RGBA data of an element of the matrix. */
const channel = (index: number): number => index + Math.floor(index / 3);

async function decode(file: File): Promise<HTMLImageElement> {
  const image = Object.assign(new Image(), { src: URL.createObjectURL(file) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

async function open(gpu: Gpu, source: File | OffscreenCanvas): Promise<Picture> {
  const bitmap = source instanceof File ? await decode(source) : source;
  const scale = Math.min(1, MOST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale)];
  for (const canvas of [original, compressed]) Object.assign(canvas, { width, height });
  const pen = original.getContext("2d", { willReadFrequently: true })!;
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, width, height);
  const pixels = pen.getImageData(0, 0, width, height).data;
  const matrix = new Float32Array(3 * width * height).map((_, index) => pixels[channel(index)]!);
  const mostRank = Math.min(MOST_RANK, height, 3 * width);
  slider.max = String(mostRank);
  return { matrix, factors: await Factors.of(gpu, matrix, height, mostRank) };
}

async function show({ matrix, factors }: Picture, rank: number): Promise<void> {
  const { width, height } = compressed;
  const start = performance.now();
  const product = await factors.product(rank);
  const milliseconds = Math.ceil(performance.now() - start);
  const image = new ImageData(width, height);
  image.data.fill(255);
  let squares = 0;
  product.forEach((value, index) => {
    image.data[channel(index)] = value;
    squares += (value - matrix[index]!) ** 2;
  });
  compressed.getContext("2d")!.putImageData(image, 0, 0);
  const share = ((100 * rank * (height + 3 * width)) / matrix.length).toFixed(1);
  const error = Math.sqrt(squares / matrix.length).toFixed(1);
  status.textContent = `Rank ${rank} keeps ${share}% of the numbers, with an RMS error of ${error} in 255. It took ${milliseconds} ms.`;
  find("#picture .pair").hidden = false;
}

export function startPicture(gpu: Gpu): void {
  let picture: Picture | undefined;
  let shownRank = 0;
  /** Changes wait for each other, and the slider's positions in between are skipped. */
  let queue = Promise.resolve();
  const update = (source?: File | OffscreenCanvas): void => {
    const change = async (): Promise<void> => {
      if (source) {
        status.textContent = "Factoring the picture…";
        const opened = await open(gpu, source);
        picture?.factors.dispose();
        [picture, shownRank] = [opened, 0];
      }
      if (picture && shownRank !== slider.valueAsNumber) await show(picture, (shownRank = slider.valueAsNumber));
    };
    queue = queue.then(change).catch((error: unknown) => {
      status.textContent = `That picture can't be used: ${messageOf(error)}`;
    });
  };
  slider.addEventListener("input", () => update());
  chooser.addEventListener("change", () => update(chooser.files?.[0]));
  update(drawScene());
}
