/** From a segment to tasks: fusion, then precision, then layouts, then each step's kernels. */
import { located } from "../../base/errors.js";
import { isDense, rowMajor } from "../../kernels/gpu/layout.js";
import type { View } from "../../kernels/gpu/view.js";
import type { BoundValue, Segment } from "../../runtime/backend.js";
import { type FusedStep, fuse, stepName } from "../common/fusion.js";
import { absorbsPool, roundsOperands } from "./ops/convolution.js";
import { loweringOf } from "./ops/index.js";
import { type Attention, isAttention, planAttention } from "./ops/matmul.js";
import { canInline, planMap } from "./ops/pointwise.js";
import { gatherWishes, offerHomes, readersOf } from "./placement.js";
import { Planner, type PlannerSettings } from "./planner.js";
import { chooseHalves } from "./precision.js";

export interface SegmentPlan {
  readonly planner: Planner;
  /** Dense, and of the segment's dtypes. */
  readonly inputs: readonly View[];
  readonly outputs: readonly View[];
}

/** For each step, the one that alone needs its result. */
function successorsOf(steps: readonly FusedStep[], outputs: readonly BoundValue[]): Map<FusedStep, FusedStep> {
  const readers = readersOf(steps);
  return new Map(
    steps.flatMap((step) => {
      const [reader, other] = readers.get(step.outputs[0]) ?? [];
      return reader && !other && !outputs.includes(step.outputs[0]) ? [[step, reader]] : [];
    }),
  );
}

function fuseSteps(planner: Planner, segment: Segment): FusedStep[] {
  const steps = fuse(segment, {
    canInline,
    accepts(step) {
      const { anchor, nodes } = step;
      const isUniform = nodes.every((node) => node.precision === nodes[0].precision);
      return isUniform && (!anchor || (loweringOf(anchor)?.accepts?.(anchor, step) ?? false));
    },
  });
  const successors = successorsOf(steps, segment.outputs);
  const absorbed = new Set<FusedStep>();
  return steps.flatMap((step) => {
    if (absorbed.has(step)) return [];
    const pool = successors.get(step);
    if (!pool || !absorbsPool(planner, step, pool)) return [step];
    absorbed.add(pool);
    return [{ ...step, nodes: [...step.nodes, ...pool.nodes], outputs: pool.outputs }];
  });
}

/** For each step of an attention, all three. */
function findAttentions(
  planner: Planner,
  steps: readonly FusedStep[],
  outputs: readonly BoundValue[],
): Map<FusedStep, Attention> {
  const successors = successorsOf(steps, outputs);
  const attentions = new Map<FusedStep, Attention>();
  for (const [scores, softmax] of successors) {
    const result = successors.get(softmax);
    if (!result || attentions.has(scores) || !isAttention(planner, [scores, softmax, result])) continue;
    for (const step of [scores, softmax, result]) attentions.set(step, [scores, softmax, result]);
  }
  return attentions;
}

/** Needs no device: addresses stay symbolic, and constants are only named. */
export function planSegment(segment: Segment, settings: PlannerSettings): SegmentPlan {
  const planner = new Planner(settings);
  for (const { constant, varies } of segment.nodes.flatMap((node) => node.inputs)) {
    if (constant && varies) planner.varying.add(constant);
  }
  const steps = fuseSteps(planner, segment);
  for (const value of chooseHalves(steps, segment.outputs, roundsOperands)) planner.halves.add(value);
  gatherWishes(planner, steps, segment.outputs);
  offerHomes(planner, steps, segment.outputs);

  const inputs = segment.inputs.map((input) =>
    planner.place(input, planner.allocate(input.dtype, input.shape, rowMajor(input.shape))),
  );
  const attentions = findAttentions(planner, steps, segment.outputs);
  for (const step of steps) {
    const [{ anchor }, attention] = [step, attentions.get(step)];
    located({ node: stepName(step.nodes) }, () => {
      if (!anchor) planMap(planner, step);
      else if (!attention) loweringOf(anchor)?.plan(planner, anchor, step);
      else if (step === attention[2]) planAttention(planner, attention);
    });
  }
  const outputs = segment.outputs.map((output) =>
    planner.conform(output, output.dtype, rowMajor(output.shape), isDense),
  );
  return { planner, inputs, outputs };
}
