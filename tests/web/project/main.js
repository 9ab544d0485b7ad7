import { runCase } from "./run.js";

const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });

function runInWorker(name) {
  return new Promise((resolve, reject) => {
    worker.addEventListener("message", ({ data }) => (data ? reject(new Error(data)) : resolve()), { once: true });
    worker.addEventListener("error", ({ message }) => reject(new Error(message)));
    worker.postMessage(name, []);
  });
}

Object.assign(globalThis, { runCase, runInWorker });
