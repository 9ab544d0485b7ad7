// Builds the package: the planner's wasm and its glue into wasm/, and the TypeScript into dist/.

import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { gzipAsync } from "@gfx/zopfli";

const TARGET = "wasm32-unknown-unknown";

function run(program, ...args) {
  return execFileSync(program, args, { stdio: ["ignore", "pipe", "inherit"], encoding: "utf8" });
}

// Every browser that has WebGPU has wasm's vectors. With them, the packing of weights is both smaller and faster.
const vectors = `target.${TARGET}.rustflags=["-Ctarget-feature=+simd128"]`;
run("cargo", "build", "--locked", "--profile", "web", "--target", TARGET, "--config", vectors);
const built = JSON.parse(run("cargo", "metadata", "--no-deps", "--format-version", "1")).target_directory;

// The tool must have the version of the crate. Cargo installs it once.
const version = run("cargo", "pkgid", "wasm-bindgen").trim().split("@").at(-1);
const only = ["--no-default-features", "--debug", "--bin", "wasm-bindgen"];
run("cargo", "install", "--quiet", "--root", `${built}/tools`, "wasm-bindgen-cli", "--version", version, ...only);

for (const folder of ["wasm", "dist"]) rmSync(folder, { recursive: true, force: true });
const glue = ["--target", "web", "--out-dir", "wasm", "--out-name", "planner", "--omit-default-module-path"];
const smaller = ["--remove-name-section", "--remove-producers-section"];
run(`${built}/tools/bin/wasm-bindgen`, `${built}/${TARGET}/web/anygemm_web.wasm`, ...glue, ...smaller);
// The glue has its types in comments, which nobody who installs it reads.
writeFileSync("wasm/planner.js", readFileSync("wasm/planner.js", "utf8").replace(/^ *\/\*\*$.*?\*\/\n/gms, ""));

// Zopfli's gzip is 5% smaller than zlib's.
const compressed = Buffer.from(await gzipAsync(readFileSync("wasm/planner_bg.wasm"), { numiterations: 5 }));
writeFileSync("wasm/binary.js", `export default "${compressed.toString("base64")}";\n`);
writeFileSync("wasm/binary.d.ts", "declare const base64: string;\nexport default base64;\n");
for (const licence of ["LICENSE-MIT", "LICENSE-APACHE"]) copyFileSync(`../${licence}`, licence);
copyFileSync("../core/src/weights/codebook/LICENSE", "LICENSE-GGML");
