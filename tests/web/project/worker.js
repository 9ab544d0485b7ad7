import { runCase } from "./run.js";

addEventListener("message", async ({ data }) => postMessage(await runCase(data).catch((error) => error.stack), []));
