import type { Format } from "../format.js";
import { loweringOf } from "./ops/index.js";
import { readIr } from "./read.js";
import { writeIr } from "./write.js";

export { supportedOldIrLayers } from "./legacy/upgrades.js";
export { supportedIrOperations } from "./ops/index.js";

export const irFormat: Format = { read: readIr, loweringOf, write: writeIr };
