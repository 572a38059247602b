// Loads, checks, inspects, builds and makes an engine of the named files, or all, and prints each one's refusal.
import { buildPlanSync, createEngineSync, inspect, KilnError, loadModelSync, setLimits } from "../../dist/index.js";
import { GREEDY_FILES } from "./greedy-files.mjs";

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GREEDY_FILES);
// The default takes seconds to reach.
if (process.argv.length === 2) setLimits({ expandedNodes: 5000 });
for (const label of names) {
  const [name, bytes, bin] = GREEDY_FILES[label][1]();
  let refusal;
  try {
    const model = loadModelSync(bytes, { name, files: bin && { "model.bin": bin } });
    model.check();
    inspect(model);
    createEngineSync(buildPlanSync(model), { device: "reference" }).dispose();
  } catch (error) {
    if (!(error instanceof KilnError)) throw error;
    refusal = error.message;
  }
  console.log(JSON.stringify({ label, refusal, megabytes: process.resourceUsage().maxRSS >> 10 }));
}
