/** Reductions, softmax and norms, as folds over rows. */
import { elementCount } from "../../../base/tensor.js";
import { apply, argument, type Expr } from "../../../expr/expr.js";
import { type Fold, type FoldProblem, foldKernel, formTeams } from "../../../kernels/gpu/fold.js";
import type { Launch } from "../../../kernels/gpu/launch.js";
import {
  broadcastView,
  isVectorType,
  type Layout,
  layoutOf,
  paddedAxisOf,
  rearrange,
} from "../../../kernels/gpu/layout.js";
import { cumulativeKernel, integerReduceKernel } from "../../../kernels/gpu/scan.js";
import type { View } from "../../../kernels/gpu/view.js";
import type { Tensors } from "../../../kernels/gpu/window.js";
import { reducedShape } from "../../../ops/reduce.js";
import type { BoundAttributes } from "../../../ops/registry.js";
import type { BoundNodeOf, BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import type { Planner } from "../planner.js";
import { always, givesFloats, isArithmetic, type Lowering, onFloats } from "./lowering.js";

const [POSITION, ELEMENT, FIRST_TOTAL, SECOND_TOTAL] = [0, 1, 2, 3].map(argument);

/** A thread that would take more turns than this, on a card that is not full, shares its row with other blocks. */
const MOST_TURNS = 16;
const TURNS_WHEN_SPLIT = 4;

/** Positions are folded as float32, which counts exactly this far. */
const LONGEST_SEARCH = 2 ** 24;

/** Rows that one thread walks alone. Longer ones are left to the reference. */
const LONGEST_WALK = 4096;

type Program = Pick<FoldProblem, "axes" | "folds" | "result" | "isPerElement">;

/** Few long rows would leave the card idle, so then each fold is a launch over parts of rows, and one over the parts. */
function launchesOf(planner: Planner, problem: FoldProblem): Launch[] {
  const { facts } = planner;
  const teams = formTeams(problem, facts);
  const turns = teams.rowLength / teams.size;
  const parts = Math.floor(Math.min(turns / TURNS_WHEN_SPLIT, (4 * facts.multiprocessors) / teams.blocks));
  if (turns <= MOST_TURNS || parts < 2) return [foldKernel(problem, facts)];

  const { axes } = problem;
  const [main] = problem.inputs;
  const rowShape = reducedShape(main.shape, axes);
  const partShape = rowShape.with(axes[0], parts);
  const layout = { ...layoutOf(main), padded: main.packedAxis !== undefined && !axes.includes(main.packedAxis) };
  const order = [axes[0], ...layout.order.filter((axis) => axis !== axes[0])];
  const repeated = (view: View, shape: readonly number[]): View =>
    rearrange(
      view,
      shape,
      shape.map((_, axis) => (axes.includes(axis) ? undefined : axis)),
    );

  const inputs = [...problem.inputs];
  const launches = problem.folds.flatMap(({ kind, term, scale }) => {
    const partial = planner.allocate("float32", partShape, { ...layout, order });
    const totals = planner.allocate("float32", rowShape, layout);
    const reduction = (from: View[], fold: Fold, to: View): FoldProblem => ({
      inputs: from,
      axes,
      folds: [fold],
      result: argument(1 + from.length),
      isPerElement: false,
      output: repeated(to, from[0].shape),
    });
    const split = { parts, stride: partial.strides[axes[0]] };
    const first = foldKernel({ ...reduction(inputs, { kind, term }, partial), split }, facts);
    const second = foldKernel(reduction([partial], { kind, term: ELEMENT, scale }, totals), facts);
    inputs.push(repeated(totals, main.shape));
    return [first, second];
  });
  const split = problem.isPerElement ? { parts, stride: 0 } : undefined;
  return [...launches, foldKernel({ ...problem, inputs, folds: [], split }, facts)];
}

function planFolds(planner: Planner, step: FusedStep, name: string, x: BoundValue, program: Program): void {
  const input = planner.read(planner.viewOf(x));
  const { packedAxis } = input;
  const keepsLanes = packedAxis !== undefined && (program.isPerElement || !program.axes.includes(packedAxis));
  const wish = planner.wishes.get(step.outputs[0]);
  const layout: Layout = { order: layoutOf(input).order, padded: keepsLanes && wish?.padded !== false };
  const fits = (home: View): boolean =>
    paddedAxisOf(home) === undefined || (keepsLanes && home.packedAxis === packedAxis);
  const output = planner.result(step.outputs[0], layout, fits);
  const own = planner.formula(step, output, layout);
  const formula = own && { ...own, operands: own.operands.map((operand) => broadcastView(operand, x.shape)) };
  const problem = { ...program, inputs: [input], output: broadcastView(output, x.shape), formula };
  planner.emit(step, name, output, launchesOf(planner, problem));
}

const shareOf = (x: BoundValue, axes: readonly number[]): number => 1 / elementCount(axes.map((axis) => x.shape[axis]));

export function planReduction(
  planner: Planner,
  step: FusedStep,
  x: BoundValue,
  kind: BoundAttributes<"reduce">["kind"],
  axes: readonly number[],
): void {
  const fold: Fold =
    kind === "mean" ? { kind: "sum", term: ELEMENT, scale: shareOf(x, axes) } : { kind, term: ELEMENT };
  planFolds(planner, step, `reduce ${kind}`, x, { axes, folds: [fold], result: FIRST_TOTAL, isPerElement: false });
}

/** Whether one thread can walk each row in good time. */
function hasShortRows({ dtype, shape }: BoundValue, axes: readonly number[]): boolean {
  return isArithmetic(dtype) && elementCount(axes.map((axis) => shape[axis])) <= LONGEST_WALK;
}

/** A kernel that writes single elements into new memory. */
function planWalk(planner: Planner, step: FusedStep, name: string, kernel: (tensors: Tensors) => Launch): void {
  const input = planner.read(planner.viewOf(step.inputs[0]));
  const output = planner.result(step.outputs[0], { ...layoutOf(input), padded: false }, () => false);
  planner.emit(step, name, output, [kernel({ tier: planner.tier, input, output })]);
}

const foldsAsFloats = ({ inputs: [{ dtype }], attrs: { kind } }: BoundNodeOf<"reduce">): boolean =>
  isVectorType(dtype) || (dtype === "bool" && (kind === "max" || kind === "min"));

export const reduce: Lowering<"reduce"> = {
  supports: (node) => foldsAsFloats(node) || hasShortRows(node.inputs[0], node.attrs.axes),
  accepts: givesFloats,
  plan(planner, node, step) {
    const { inputs, attrs } = node;
    if (foldsAsFloats(node)) planReduction(planner, step, inputs[0], attrs.kind, attrs.axes);
    else planWalk(planner, step, `integer reduce ${attrs.kind}`, (tensors) => integerReduceKernel(tensors, attrs));
  },
};

export const cumulative: Lowering<"cumulative"> = {
  supports: ({ inputs, attrs }) => hasShortRows(inputs[0], [attrs.axis]),
  plan: (planner, { attrs }, step) =>
    planWalk(planner, step, "cumulative", (tensors) => cumulativeKernel(tensors, attrs)),
};

export const argReduce: Lowering<"argReduce"> = {
  supports: ({ inputs, attrs }) => onFloats({ inputs, outputs: [] }) && inputs[0].shape[attrs.axis] <= LONGEST_SEARCH,
  plan(planner, { inputs: [x], attrs: { kind, axis, last } }, step) {
    // As in a scan from the front, NaN wins in the first place alone.
    const loser = kind === "max" ? Number.NEGATIVE_INFINITY : Number.POSITIVE_INFINITY;
    const key = apply("select", apply("equal", ELEMENT, ELEMENT), ELEMENT, apply("select", POSITION, loser, ELEMENT));
    const place = apply("select", apply("equal", ELEMENT, FIRST_TOTAL), POSITION, last ? 0 : LONGEST_SEARCH);
    const folds: Fold[] = [
      { kind, term: key },
      { kind: last ? "max" : "min", term: place },
    ];
    const result = apply("select", apply("equal", FIRST_TOTAL, FIRST_TOTAL), SECOND_TOTAL, 0);
    planFolds(planner, step, `arg${kind}`, x, { axes: [axis], folds, result, isPerElement: false });
  },
};

export const softmax: Lowering<"softmax"> = {
  supports: onFloats,
  accepts: always,
  plan(planner, { inputs: [x], attrs: { axis, log } }, step) {
    const shifted = apply("sub", ELEMENT, FIRST_TOTAL);
    const power = apply("exp", shifted);
    const folds: Fold[] = [
      { kind: "max", term: ELEMENT },
      { kind: "sum", term: power },
    ];
    const result = log
      ? apply("sub", shifted, apply("log", SECOND_TOTAL))
      : apply("mul", power, apply("div", 1, SECOND_TOTAL));
    planFolds(planner, step, "softmax", x, { axes: [axis], folds, result, isPerElement: true });
  },
};

export const normalize: Lowering<"normalize"> = {
  supports: onFloats,
  accepts: always,
  plan(planner, { inputs: [x], attrs: { axes, epsilon, center } }, step) {
    const scale = shareOf(x, axes);
    const [deviation, variance]: Expr[] = center
      ? [apply("sub", ELEMENT, FIRST_TOTAL), SECOND_TOTAL]
      : [ELEMENT, FIRST_TOTAL];
    const terms = [...(center ? [ELEMENT] : []), apply("mul", deviation, deviation)];
    const folds = terms.map((term): Fold => ({ kind: "sum", term, scale }));
    const result = apply("mul", deviation, apply("div", 1, apply("sqrt", apply("add", variance, epsilon))));
    planFolds(planner, step, "normalize", x, { axes, folds, result, isPerElement: true });
  },
};
