// It asks the planner itself, which needs no GPU and no data.

import type { Gpu, Kernel } from "../../src/index.js";
import { type Explanation, explain, load, place, print } from "../../src/planner.js";
import type { DType } from "../../src/arrays.js";
import { find, html, messageOf } from "../dom.js";
import { drawBanks } from "./banks.js";
import { DEVICES } from "./devices.js";

const ABOUT_BANKS = `Each cell is four bytes, with the number of its bank. Threads that reach one bank at different
  addresses must take turns. Grey padding shifts each line, so that a column spreads over the banks.`;
const NO_TILES = "This kernel stages no tiles: each element goes straight into registers. Only partial sums meet here.";

const form = find<HTMLFormElement>("#explorer form");

function field(name: string): string {
  return String(new FormData(form).get(name));
}

function request(): string {
  const operand = (role: string, space: number, ...axes: string[]): object => {
    const layout = place({ dtype: field("dtype") as DType, shape: axes.map((axis) => Number(field(axis))) });
    return { role, layout, space, bytes: layout.span[1] };
  };
  return print({ operands: [operand("a", 0, "m", "k"), operand("b", 1, "k", "n")], schedule: field("schedule") || undefined });
}

function facts({ name, schedule, instruction, tile, threads, stages, smem, swapped, split }: Kernel): Record<string, string> {
  return {
    Name: name,
    Schedule: schedule,
    Instruction: instruction,
    Tile: `${tile.join(" × ")}, by ${threads} threads${swapped ? ", of the transposed product" : ""}`,
    Stages: `${stages}, in ${smem.size} bytes of shared memory`,
    "Sum over k": split === "none" ? "in one piece" : `in ${split.slices} slices, added in a second pass`,
  };
}

function show({ kernel, tiles, source }: Explanation): void {
  const rows = Object.entries(facts(kernel)).flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
  find("#kernel dl").replaceChildren(...rows);
  find("#about-banks").textContent = kernel.stages > 0 ? ABOUT_BANKS : NO_TILES;
  find("#tiles").replaceChildren(...tiles.map(drawBanks));
  find("#kernel pre").textContent = source;
}

export async function startExplorer(gpu: Gpu | undefined): Promise<void> {
  const devices: typeof DEVICES = { ...(gpu && { "this GPU": gpu.facts }), ...DEVICES };
  find("select[name=device]").replaceChildren(...Object.keys(devices).map((name) => html("option", {}, name)));
  const update = (): void => {
    let problem = form.checkValidity() ? "" : "Each size must be a whole number from 1 to 2147483647.";
    try {
      if (!problem) show(explain(devices[field("device")]!, request()));
    } catch (error) {
      problem = `No kernel: ${messageOf(error)}.`;
    }
    find("#explorer [role=status]").textContent = problem;
    find("#kernel").hidden = problem !== "";
  };
  await load();
  form.addEventListener("input", update);
  update();
}
