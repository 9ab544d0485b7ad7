import { type Gpu, openGpu } from "../src/index.js";
import { find, messageOf } from "./dom.js";
import { startExplorer } from "./explorer/section.js";
import { startPicture } from "./picture/section.js";
import { startSpeed } from "./speed/section.js";

function describe({ device, features }: Gpu): string {
  const { vendor, architecture, description, isFallbackAdapter } = device.adapterInfo;
  const name = description || `${vendor} ${architecture}`.trim() || "your GPU";
  const optional = { f16: features.f16, subgroups: features.subgroups, "subgroup matrices": features.subgroupMatrices };
  const present = Object.entries(optional).flatMap(([feature, has]) => (has ? [feature] : []));
  const warning = isFallbackAdapter ? " That is software, and far slower than a GPU." : "";
  return `Running on ${name}, with ${new Intl.ListFormat("en").format(present) || "no optional feature"}.${warning}`;
}

function advise(problem: string): undefined {
  find("#device").hidden = true;
  find("#advice strong").textContent = problem;
  find("#advice").hidden = false;
  for (const controls of document.querySelectorAll("fieldset")) controls.disabled = true;
}

const gpu = await openGpu().catch((error: unknown) => advise(`There is no GPU to use: ${messageOf(error)}.`));
if (gpu) {
  find("#device").textContent = describe(gpu);
  void gpu.device.lost.then(() => advise("The browser took the GPU away. Reload the page. If that doesn't help:"));
  for (const controls of document.querySelectorAll("fieldset")) controls.disabled = false;
  startSpeed(gpu);
  startPicture(gpu);
}
await startExplorer(gpu);
