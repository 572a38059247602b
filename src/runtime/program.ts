import { KilnError } from "../base/errors.js";
import { checkLimit } from "../base/limits.js";
import { byteSize, formatShape, type Shape, type Tensor } from "../base/tensor.js";
import { asSymbol, type Bindings } from "../dims/dim.js";
import type { CoreGraph, CoreNode, Profile } from "../graph/graph.js";
import type { PlanData } from "../plan/plan.js";
import { rangeIn, selectProfile } from "../plan/profiles.js";
import type { Backend } from "./backend.js";
import { unify } from "./bind.js";
import { storedWeightBytes } from "./run-budget.js";
import { type Stage, stagesOf } from "./stages.js";

export type PluginRunner = (node: CoreNode, inputs: readonly Tensor[]) => Tensor[];

/** The values of the input symbols. Refuses shapes that the plan does not serve. */
export function bindInputs(
  plan: PlanData,
  shapes: readonly Shape[],
  profileIndex?: number,
): { bindings: Map<string, number>; profile?: Profile } {
  const { inputs } = plan.graph;
  const refuse = (i: number, misfit: string): never => {
    const { name, shape } = inputs[i];
    throw new KilnError(
      "SHAPE_OUT_OF_PROFILE",
      `input ${JSON.stringify(name)} is ${formatShape(shapes[i])}: ${misfit}`,
      {
        hint: `The plan takes ${formatShape(shape)}; build it with a profile for other sizes.`,
      },
    );
  };
  for (const [i, { shape }] of inputs.entries())
    if (shape.length !== shapes[i].length) refuse(i, `its rank must be ${shape.length}`);
  const profile =
    plan.profiles.length > 0
      ? selectProfile(plan.profiles, new Map(inputs.map(({ name }, i) => [name, shapes[i]])), profileIndex)
      : undefined;
  const bindings = new Map<string, number>();
  for (const [i, { name, dtype, shape }] of inputs.entries()) {
    const misfit = unify(shape, shapes[i], bindings);
    if (misfit) refuse(i, misfit);
    checkLimit("tensorBytes", byteSize({ dtype, shape: shapes[i] }), `the size in bytes of input ${name}`);
  }
  return { bindings, profile };
}

/** A plan on one backend: what the contexts of an engine share. */
export class Program {
  readonly weightBytes: number;
  private readonly stages = new Map<CoreGraph, readonly Stage[]>();
  private readonly optima = new Map<Profile | undefined, Bindings>();

  constructor(
    readonly plan: PlanData,
    readonly backend: Backend,
    readonly runPlugin: PluginRunner,
  ) {
    this.weightBytes = storedWeightBytes(plan.graph);
  }

  stagesOf(graph: CoreGraph): readonly Stage[] {
    const stages = this.stages.get(graph) ?? stagesOf(graph);
    this.stages.set(graph, stages);
    return stages;
  }

  /** The input symbols at the profile's optimum. Where it has none, the first sizes that were run stand in. */
  optimumOf(profile: Profile | undefined, current: Bindings): Bindings {
    const known = this.optima.get(profile);
    if (known) return known;
    const optimum = new Map(current);
    for (const { name, shape } of this.plan.graph.inputs) {
      for (const [axis, size] of (profile && rangeIn(profile, name))?.opt.entries() ?? []) {
        const symbol = asSymbol(shape[axis]);
        if (symbol) optimum.set(symbol.name, size);
      }
    }
    this.optima.set(profile, optimum);
    return optimum;
  }
}
