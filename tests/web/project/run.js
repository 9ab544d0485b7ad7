import * as anygemm from "anygemm";
import { browserOnly, errors, products, resources } from "./cases.js";

let opening;

export async function runCase(name) {
  await { ...products, ...resources, ...errors, ...browserOnly }[name](await (opening ??= anygemm.openGpu()), anygemm);
}
