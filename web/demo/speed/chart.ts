// The timings, as lines and as a table that is also their legend.

import { html, svg } from "../dom.js";
import { perSecond, type Precision, PRECISIONS, SIZES, type Timing } from "./measure.js";

/** Okabe and Ito's colours, which most colour-blind readers can tell apart. */
const COLOURS: Record<Precision, string> = { f32: "#56b4e9", f16: "#e69f00", bf16: "#009e73", fp8: "#cc79a7", i8: "#d55e00" };
const MARGIN = { left: 40, right: 20, top: 28, bottom: 40 };

/** The unit that suits the fastest timing, and a timing's speed in it. */
export function unitFor(timings: readonly Timing[]): { name: string; of: (timing: Timing) => number } {
  const [name, scale] = timings.some((it) => perSecond(it) >= 1e12) ? ["TFLOP/s", 1e12] : ["GFLOP/s", 1e9];
  return { name, of: (timing) => perSecond(timing) / scale };
}

export function figure(value: number): string {
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

/** Round values from zero to at least `most`. */
function ticks(most: number): number[] {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= most / 5)!;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

export function drawChart(chart: SVGSVGElement, timings: readonly Timing[]): void {
  const unit = unitFor(timings);
  const levels = ticks(Math.max(...timings.map(unit.of)));
  const [right, bottom] = [chart.clientWidth - MARGIN.right, chart.clientHeight - MARGIN.bottom];
  const x = (size: number): number => MARGIN.left + ((right - MARGIN.left) * Math.log2(size / SIZES[0])) / (SIZES.length - 1);
  const y = (speed: number): number => bottom - ((bottom - MARGIN.top) * speed) / levels.at(-1)!;
  const line = (precision: Precision): SVGElement => {
    const points = timings.filter((it) => it.precision === precision).map((it) => ({ cx: x(it.size), cy: y(unit.of(it)) }));
    const path = { points: points.map(({ cx, cy }) => `${cx},${cy}`).join(" "), fill: "none", "stroke-width": 2 };
    const dots = points.map((point) => svg("circle", { ...point, r: 3 }));
    return svg("g", { stroke: COLOURS[precision], fill: COLOURS[precision] }, svg("polyline", path), ...dots);
  };
  chart.replaceChildren(
    svg("text", { x: 0, y: 12 }, unit.name),
    svg("text", { x: (MARGIN.left + right) / 2, y: bottom + 34, "text-anchor": "middle" }, "m = n = k"),
    ...levels.map((it) => svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(it), y2: y(it) })),
    ...levels.map((it) => svg("text", { x: MARGIN.left - 8, y: y(it) + 4, "text-anchor": "end" }, figure(it))),
    ...SIZES.map((it) => svg("text", { x: x(it), y: bottom + 18, "text-anchor": "middle" }, String(it))),
    ...PRECISIONS.map(line),
  );
}

export function fillTable(table: Element, timings: readonly Timing[]): void {
  const unit = unitFor(timings);
  const row = (precision: Precision): HTMLElement => {
    const swatch = html("span", { style: `color: ${COLOURS[precision]}`, "aria-hidden": "true" }, "● ");
    const found = SIZES.map((size) => timings.find((it) => it.precision === precision && it.size === size));
    const cells = found.map((it) => html("td", {}, it ? figure(unit.of(it)) : "–"));
    return html("tr", {}, html("th", { scope: "row" }, swatch, precision), ...cells);
  };
  const heads = [unit.name, ...SIZES].map((it) => html("th", { scope: "col" }, String(it)));
  table.replaceChildren(html("tr", {}, ...heads), ...PRECISIONS.map(row));
}
