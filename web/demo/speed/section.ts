import type { Gpu } from "../../src/index.js";
import { find, messageOf } from "../dom.js";
import { drawChart, figure, fillTable, unitFor } from "./chart.js";
import { measure, perSecond, PRECISIONS, SIZES, type Timing } from "./measure.js";

/** A longer product would freeze the screen, or make the system reset the GPU. */
const MOST_SECONDS = 1;

const button = find("#speed button");
const progress = find<HTMLProgressElement>("#speed progress");
const status = find("#speed [role=status]");
let timings: Timing[] = [];

function show(): void {
  find("#speed figure").hidden = timings.length === 0;
  if (timings.length === 0) return;
  drawChart(find<SVGSVGElement>("#speed svg"), timings);
  fillTable(find("#speed table"), timings);
}

async function measureAll(gpu: Gpu, signal: AbortSignal): Promise<string> {
  timings = [];
  [progress.value, progress.max] = [0, SIZES.length * PRECISIONS.length];
  for (const size of SIZES) {
    for (const precision of PRECISIONS) {
      const last = timings.findLast((it) => it.precision === precision);
      if (!last || last.seconds * (size / last.size) ** 3 <= MOST_SECONDS) {
        status.textContent = `Checking and timing ${precision} at ${size}…`;
        timings.push(await measure(gpu, precision, size, signal));
        show();
      }
      progress.value += 1;
    }
  }
  const best = timings.reduce((x, y) => (perSecond(y) > perSecond(x) ? y : x));
  const unit = unitFor(timings);
  return `All ${timings.length} products were right. The best: ${figure(unit.of(best))} ${unit.name}, in ${best.precision} at ${best.size}.`;
}

export function startSpeed(gpu: Gpu): void {
  let running: AbortController | undefined;
  addEventListener("resize", show);
  // One button starts and stops, so that the keyboard's focus stays on it.
  button.addEventListener("click", async () => {
    if (running) {
      status.textContent = "Stopping…";
      return running.abort();
    }
    const { signal } = (running = new AbortController());
    button.textContent = "Stop";
    const failed = (error: unknown): string => (signal.aborted ? "Stopped." : `That failed: ${messageOf(error)}.`);
    status.textContent = await measureAll(gpu, signal).catch(failed);
    button.textContent = "Measure";
    running = undefined;
  });
}
