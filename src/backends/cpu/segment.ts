/** Plans a segment: fuses its nodes into steps, and has each step's planner add its work. */
import { elementCount, stridesOf } from "../../base/tensor.js";
import { argument, type Expr } from "../../expr/expr.js";
import type { VectorUnit } from "../../kernels/cpu/machine.js";
import { MOST_MAP_OPERANDS } from "../../kernels/cpu/map.js";
import { formulaOf, MOST_SINK_OPERANDS } from "../../kernels/cpu/sink.js";
import type { CoreOp } from "../../ops/registry.js";
import type { BoundNode, BoundValue, Segment, StepInfo } from "../../runtime/backend.js";
import { type FusedStep, fuse, stepName } from "../common/fusion.js";
import type { ConstantStore } from "./constants.js";
import { expressionOf } from "./elementwise.js";
import { planMap } from "./ops/map.js";
import { PLANNERS } from "./planners.js";
import { type Planner, Planning } from "./planning.js";
import { newView, type Ref, rowMajor, sameElements, type View, viewAt } from "./view.js";
import type { WorkBuilder } from "./work.js";

/** Offsets are 32-bit. This leaves room for padding. */
const MOST_ELEMENTS = 2 ** 28;

const plannerOf = (node: BoundNode): Planner<CoreOp> | undefined => PLANNERS[node.op] as Planner<CoreOp> | undefined;

const ARGUMENTS = [0, 1, 2].map(argument);
const ownExpression = (node: BoundNode): Expr | undefined => expressionOf(node, ARGUMENTS);

export function isSupported(node: BoundNode): boolean {
  const values = node.inputs.concat(node.outputs);
  if (values.some(({ shape }) => elementCount(shape) > MOST_ELEMENTS)) return false;
  const expr = ownExpression(node);
  if (expr) return formulaOf(expr, ["lanes", "lanes", "lanes"]) !== undefined;
  const planner = plannerOf(node);
  return planner !== undefined && (planner.supports?.(node) ?? values.every(({ dtype }) => dtype === "float32"));
}

function hasKernel({ anchor, epilogue }: FusedStep, { registers }: VectorUnit): boolean {
  if (!epilogue || (anchor && !plannerOf(anchor)?.takesEpilogue)) return false;
  const { expr, operands } = epilogue;
  if (operands.length > (anchor ? MOST_SINK_OPERANDS + 1 : MOST_MAP_OPERANDS)) return false;
  // Splats need the most registers. A kernel keeps a few for itself.
  const formula = formulaOf(
    expr,
    operands.map(() => "splat"),
  );
  return formula !== undefined && formula.registers <= registers - 4;
}

export interface PlannedStep extends StepInfo {
  /** The step's phases end here, and begin where those of the one before end. */
  readonly endPhase: number;
}

export interface PlannedSegment {
  readonly steps: readonly PlannedStep[];
  /** Row-major floats. */
  readonly inputs: readonly Ref[];
  readonly outputs: readonly Ref[];
}

export function planSegment(
  segment: Segment,
  work: WorkBuilder,
  stores: { weights: ConstantStore; tables: ConstantStore },
): PlannedSegment {
  const inlinable = new Set(segment.nodes.filter(ownExpression));
  const fused = fuse(segment, {
    canInline: (node) => inlinable.has(node),
    expressionOf,
    accepts: (step) => hasKernel(step, work.target),
  });
  const p = new Planning(segment, fused, work, stores.weights, stores.tables);
  const dense = ({ shape }: BoundValue): View => newView(shape, rowMajor(shape.length));
  const denseOutput = (value: BoundValue): View =>
    p.arranged(
      value,
      (view) =>
        view.buffer.address === undefined && sameElements(view, viewAt(view, value.shape, stridesOf(value.shape))),
      () => dense(value),
    );

  const inputs = segment.inputs.map((value) => {
    const view = dense(value);
    p.bind(value, view);
    work.use(view.buffer, 0);
    return view;
  });

  const steps: PlannedStep[] = [];
  const outputs = new Map<BoundValue, View | undefined>(segment.outputs.map((value) => [value, undefined]));
  const done = new Set<FusedStep>();
  for (const step of fused) {
    if (done.has(step)) continue;
    const kernel = step.anchor
      ? (plannerOf(step.anchor) as Planner<CoreOp>).plan(p, step.anchor, step)
      : planMap(p, step);
    const nodes: BoundNode[] = [];
    for (const covered of [step, ...p.absorbed]) {
      done.add(covered);
      nodes.push(...covered.nodes);
      for (const value of covered.outputs) if (outputs.has(value)) outputs.set(value, denseOutput(value));
    }
    p.absorbed.clear();
    steps.push({ name: stepName(nodes), nodes, kernel, endPhase: work.phaseCount });
  }

  const results = segment.outputs.map((value) => outputs.get(value) as View);
  for (const { buffer } of results) work.use(buffer);
  return { steps, inputs, outputs: results };
}
