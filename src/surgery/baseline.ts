/** Finds the input shapes that a model's constants were made for, which are not always the ones that it declares. */
import type { KilnError } from "../base/errors.js";
import { asSymbol, type Bindings, type Dim } from "../dims/dim.js";
import { holds, symbolsOfRequirement } from "../dims/requirement.js";
import type { SourceModel } from "../formats/format.js";
import { type Diagnostic, type Lowered, lowerModel } from "../formats/lower.js";
import { liveNodes } from "../graph/traverse.js";
import { ROUND_SIZE } from "./declare.js";

export type InputShapes = ReadonlyMap<string, readonly Dim[]>;

export const shapesOf = ({ core }: Lowered): InputShapes =>
  new Map(core.inputs.map(({ name, shape }) => [name, shape]));

/** The first of the failures that an output depends on. */
export function firstLiveFault({ graph }: SourceModel, diagnostics: readonly Diagnostic[]): KilnError | undefined {
  const live = diagnostics.some(({ node }) => node) ? liveNodes(graph) : undefined;
  return diagnostics.find(({ node }) => !node || live?.has(node))?.error;
}

export const isMisfit = ({ error }: Diagnostic): boolean => error.code === "SHAPE_MISMATCH";

function fitsItsSizes(model: SourceModel, { core, diagnostics }: Lowered): boolean {
  return core.inputs.length === model.graph.inputs.length && !firstLiveFault(model, diagnostics.filter(isMisfit));
}

/** Whether a leading size has a name although only 1 works, as after an edit of the input alone. */
function hasFrozenBatch({ core }: Lowered): boolean {
  const batches = new Set(core.inputs.flatMap(({ shape }) => asSymbol(shape[0] ?? 0)?.name ?? []));
  return core.requirements.some((requirement) => {
    const names = [...symbolsOfRequirement(requirement).keys()];
    const at = (batch: number): Bindings =>
      new Map(names.map((name) => [name, batches.has(name) ? batch : ROUND_SIZE]));
    return holds(requirement, at(1)) && !holds(requirement, at(2)) && !holds(requirement, at(ROUND_SIZE));
  });
}

const withBatchOfOne = (shapes: InputShapes): InputShapes =>
  new Map([...shapes].map(([name, shape]) => [name, shape.length > 1 ? shape.with(0, 1) : shape]));

/**
 * The lowering at the declared shapes if they fit, or else with a batch of 1. Where the declared sizes are mere
 * placeholders, the wanted ones stand in. `undefined` if none of these fits.
 */
export function findBaseline(model: SourceModel, declared: Lowered, wanted: InputShapes): Lowered | undefined {
  if (fitsItsSizes(model, declared) && !hasFrozenBatch(declared)) return declared;
  const own = shapesOf(declared);
  for (const shapes of [own, new Map([...own, ...wanted])]) {
    const lowered = lowerModel(model, { diagnose: true, inputShapes: withBatchOfOne(shapes) });
    if (fitsItsSizes(model, lowered)) return lowered;
  }
  return undefined;
}
