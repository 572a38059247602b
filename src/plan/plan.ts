import type { CoreGraph, Profile } from "../graph/graph.js";

export type Precision = "fp32" | "fp16";

/** Kernel choices that were timed, by a key that describes the layer. From a file, so never trust a choice. */
export type TuningTable = Record<string, string>;

/** Tables by the `tuningKey` of the kind of device that they were timed on. */
export type Tuning = Readonly<Record<string, TuningTable>>;

/** All that a plan holds. Nothing in it is particular to a device, except the advice in `tuning`. */
export interface PlanData {
  readonly graph: CoreGraph;
  readonly precision: Precision;
  /** Pinned precisions, by the name of the model's node. */
  readonly layerPrecisions: ReadonlyMap<string, Precision>;
  readonly tf32: boolean;
  /** An input that a profile leaves out may have any size that the graph allows; with no profiles, all may. */
  readonly profiles: readonly Profile[];
  /** The names of the constants that a refit may replace. Empty unless folding was deferred for that. */
  readonly refittable: readonly string[];
  readonly tuning: Tuning;
  readonly metadata: ReadonlyMap<string, string>;
}

/** The precision of a core node: fp32 wins where the layers behind it are pinned differently. */
export function precisionOf(
  plan: Pick<PlanData, "precision" | "layerPrecisions">,
  sources: readonly string[],
): { precision: Precision; pinned: boolean } {
  const pins = plan.layerPrecisions.size === 0 ? [] : sources.flatMap((name) => plan.layerPrecisions.get(name) ?? []);
  if (pins.length === 0) return { precision: plan.precision, pinned: false };
  return { precision: pins.includes("fp32") ? "fp32" : "fp16", pinned: true };
}
