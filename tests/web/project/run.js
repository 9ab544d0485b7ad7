import * as anygemm from "anygemm";
import { inBrowsers } from "./all.js";

let opening;

export async function runCase(name) {
  await inBrowsers[name](await (opening ??= anygemm.openGpu()), anygemm);
}
