/** Settings in a plan's metadata: JSON under one key. Every later release must read each version ever written. */

import { checkArgument, expectArgument } from "../api/arguments.js";
import * as kinds from "../api/kinds.js";
import { Plan } from "../api/plan.js";
import { KilnError } from "../base/errors.js";
import { checkSettings, type Settings } from "./settings.js";

const KEY = "tensorkiln.vision";
const VERSION = 1;

export function storedSettings(metadata: Readonly<Record<string, string>>): Settings {
  if (!Object.hasOwn(metadata, KEY)) return {};
  try {
    const { version, meanImage, ...settings } = JSON.parse(metadata[KEY]);
    if (version > VERSION)
      throw new KilnError(
        "PLAN_TOO_NEW",
        `its picture settings have version ${version}, and this release reads ${VERSION}`,
        {
          hint: "Upgrade tensorkiln.",
        },
      );
    if (version !== VERSION) throw new Error("they have no version");
    if (!meanImage) return checkSettings(settings);
    if (!Array.isArray(meanImage.values)) throw new Error("the mean image has no values");
    const mean = { dtype: "float32", shape: meanImage.shape, data: Float32Array.from(meanImage.values) };
    return checkSettings({ ...settings, mean });
  } catch (cause) {
    if (cause instanceof KilnError && cause.code === "PLAN_TOO_NEW") throw cause;
    throw new KilnError("INVALID_PLAN", `the settings in metadata ${KEY} are damaged: ${(cause as Error).message}`, {
      hint: "Build the plan again.",
      cause,
    });
  }
}

/** Later layers win. A task or a decoder replaces both, since each implies the other. */
export function layered(...layers: readonly Settings[]): Settings {
  let merged: Settings = {};
  for (const layer of layers) {
    const { task, decoder: _, ...rest } = merged;
    const keepsChoice = !layer.decoder && (!layer.task || layer.task === task);
    merged = { ...(keepsChoice ? merged : rest), ...layer };
  }
  return merged;
}

/** A plan that carries these settings, over any that it had. */
export function withSettings(plan: Plan, settings: Settings): Plan {
  expectArgument(plan instanceof Plan, "withSettings needs what loadPlan or buildPlan gives, once awaited");
  checkArgument(settings, kinds.record, "the settings");
  const { mean, ...rest } = layered(storedSettings(plan.metadata), checkSettings(settings));
  const means =
    mean && "shape" in mean
      ? { meanImage: { shape: mean.shape, values: Array.from(mean.data as Float32Array) } }
      : { mean };
  return plan.withMetadata({ [KEY]: JSON.stringify({ version: VERSION, ...rest, ...means }) });
}
