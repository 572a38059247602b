import { isFloat } from "../base/dtype.js";
import { KilnError, located } from "../base/errors.js";
import { Level, log } from "../base/logger.js";
import { formatShape } from "../base/tensor.js";
import { fitsWildcard } from "../base/wildcard.js";
import type { Dim } from "../dims/dim.js";
import { explainViolation } from "../dims/explain.js";
import type { SourceModel } from "../formats/format.js";
import { type LowerOptions, labelOf, lowerModel } from "../formats/lower.js";
import { cloneGraph } from "../graph/clone.js";
import type { CoreGraph, Profile } from "../graph/graph.js";
import { allNodes } from "../graph/traverse.js";
import { removeDeadCoreNodes } from "../optimize/dead-nodes.js";
import { optimize, runPass } from "../optimize/optimize.js";
import { widenHalves } from "../optimize/widen-halves.js";
import type { PlanData, Precision } from "../plan/plan.js";
import { checkProfile, rangeIn } from "../plan/profiles.js";
import { storeWeights } from "../plan/store-weights.js";
import { unify } from "../runtime/bind.js";
import { reshapeModel } from "../surgery/reshape.js";
import { readOptions } from "./arguments.js";
import * as kinds from "./kinds.js";
import { type Model, sourceOf } from "./model.js";
import { Plan } from "./plan.js";
import { type Plugin, pluginList, pluginOverride } from "./plugins.js";
import { shapesForProfiles } from "./profile-shapes.js";

export interface BuildOptions {
  /** "fp16" permits half arithmetic where a device has it. By default "fp32". */
  readonly precision?: Precision;
  /** A profile frees the dims in which it varies. By default, the ranges saved with the model. */
  readonly profiles?: readonly Profile[];
  /** Pins precisions by node name, in which one `*` matches any text. Later entries win. */
  readonly layerPrecisions?: Readonly<Record<string, Precision>>;
  /** Lets fp32 convolutions and matrix products use TF32 on tensor cores. */
  readonly tf32?: boolean;
  /** Keeps the model's weights under their names, for `plan.withWeights`. Folding then happens when an engine is made. */
  readonly refittable?: boolean;
  /** In addition to the registered ones. */
  readonly plugins?: readonly Plugin[];
  /** Stored in the plan, over the model's own. */
  readonly metadata?: Readonly<Record<string, string>>;
}

const OPTIONS = {
  precision: kinds.precision,
  profiles: kinds.anything,
  layerPrecisions: kinds.byName(kinds.precision),
  tf32: kinds.flag,
  refittable: kinds.flag,
  plugins: pluginList,
  metadata: kinds.record,
};

function resolvePins(source: SourceModel, patterns: Readonly<Record<string, Precision>>): Map<string, Precision> {
  const pins = new Map<string, Precision>();
  const names = allNodes(source.graph).map(labelOf);
  for (const [pattern, precision] of Object.entries(patterns)) {
    const fitting = names.filter((name) => fitsWildcard(pattern, name));
    if (fitting.length === 0)
      throw new KilnError("UNKNOWN_NAME", `no layer is named ${JSON.stringify(pattern)}`, {
        hint: "kiln inspect lists the layers.",
      });
    for (const name of fitting) pins.set(name, precision);
  }
  return pins;
}

/**
 * A copy of the model with these input shapes, and with the sizes that were baked into it freed. A size may be baked
 * in although the input declares it as free, so only a shape that is the declared numbers needs nothing.
 */
function reshapedCopy(
  source: SourceModel,
  shapes: ReadonlyMap<string, readonly Dim[]>,
  override: LowerOptions["override"],
): SourceModel {
  let isChanged = false;
  for (const { name, shape } of source.graph.inputs) {
    const differing = shapes.get(name)?.flatMap((dim, axis) => (dim === shape?.[axis] ? [] : [shape?.[axis]])) ?? [];
    isChanged ||= differing.length > 0 || (shapes.has(name) && !shape);
    if (!shape || !differing.some((dim) => typeof dim === "number")) continue;
    log(Level.Info, `Reshaping input ${name} from ${formatShape(shape)} to ${formatShape(shapes.get(name) ?? [])}`);
  }
  if (!isChanged) return source;
  const copy = { ...source, graph: cloneGraph(source.graph), override };
  reshapeModel(copy, Object.fromEntries(shapes));
  return copy;
}

/** Refuses a profile at whose optimum the network cannot run. Its ends are only bounds, so they need not work. */
function checkOptimum(graph: CoreGraph, profile: Profile): void {
  const bindings = new Map<string, number>();
  for (const { name, shape } of graph.inputs) {
    const range = rangeIn(profile, name);
    if (range) unify(shape, range.opt, bindings);
  }
  const broken = explainViolation(graph.requirements, bindings);
  if (broken) throw broken;
}

/** `override` lets the `tensorrt` facade send layers that a format knows to a plugin. */
export function buildFromSource(
  original: SourceModel,
  options: BuildOptions,
  override: LowerOptions["override"] = pluginOverride(options.plugins),
): Plan {
  return located({ file: original.file }, () => {
    const precision = options.precision ?? "fp32";
    const { inputs, outputs, ranges, metadata } = original.graph;
    if (outputs.length === 0)
      throw new KilnError("INVALID_MODEL", "the model has no outputs", { hint: "Mark a tensor as one." });
    const given = options.profiles ?? (ranges ? [ranges] : []);
    if (!Array.isArray(given)) throw new KilnError("INVALID_PROFILE", "profiles must be a list");
    const { shapes, profiles } = shapesForProfiles(
      inputs,
      given.map((profile) => checkProfile(profile, inputs)),
    );
    const source = reshapedCopy(original, shapes, override);

    const { core: graph, values } = lowerModel(source, { inputShapes: shapes, override });
    runPass("lowering", graph, () => true);
    for (const profile of profiles) checkOptimum(graph, profile);
    const refittable = [...values].flatMap(([{ constant, name }, { dtype }]) =>
      options.refittable && constant && isFloat(dtype) ? [name] : [],
    );
    if (options.refittable) runPass("removing dead nodes", graph, removeDeadCoreNodes);
    else {
      runPass("widening halves", graph, widenHalves);
      optimize(graph);
    }

    const layerPrecisions = resolvePins(original, options.layerPrecisions ?? {});
    const data: PlanData = {
      graph,
      precision,
      layerPrecisions,
      tf32: Boolean(options.tf32),
      profiles,
      refittable,
      tuning: {},
      metadata,
    };
    storeWeights(data);
    return new Plan(data).withMetadata(options.metadata ?? {});
  });
}

export function buildPlanSync(model: Model, options: BuildOptions = {}): Plan {
  return buildFromSource(sourceOf(model), readOptions("buildPlan", options, OPTIONS));
}

/** Needs no GPU, and leaves the model as it is. */
export async function buildPlan(model: Model, options: BuildOptions = {}): Promise<Plan> {
  return buildPlanSync(model, options);
}
