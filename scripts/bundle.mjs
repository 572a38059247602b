// Joins dist/'s modules into the few files that Node loads. Loading hundreds, one by one, would take half a second.
// All entry points share chunks, so there is one logger and one plugin registry. Tests and browser bundlers use the
// modules themselves. The bundle lies one folder below dist/, which paths relative to `import.meta.url` rely on.
import { readFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const inProject = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const { dependencies } = JSON.parse(readFileSync(inProject("package.json"), "utf8"));
/** Every import needs two of its classes, and its own modules would take 35 ms to load. Its licence installs with it. */
const JOINED_IN = "@bufbuild/protobuf";
const ENTRY_POINTS = {
  index: "index",
  logging: "logging",
  tensorrt: "tensorrt/index",
  vision: "vision/index",
  kiln: "cli/main",
  "compile-worker": "host/cuda/compile-worker",
};

rmSync(inProject("dist/bundle"), { recursive: true, force: true });
await build({
  entryPoints: Object.entries(ENTRY_POINTS).map(([out, module]) => ({ out, in: inProject(`dist/${module}.js`) })),
  outdir: inProject("dist/bundle"),
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  external: Object.keys(dependencies).filter((name) => name !== JOINED_IN),
  // Less text, all of it ASCII, is quicker to parse and half the size in memory. Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  logLevel: "warning",
});
