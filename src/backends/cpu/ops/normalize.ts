/** Softmax and the norms. Contiguous rows have kernels of their own; other layouts are reductions and a map. */

import { roundUp } from "../../../base/integers.js";
import { elementCount } from "../../../base/tensor.js";
import { apply, argument, type Expr, literal, postOrder } from "../../../expr/expr.js";
import { blocksOf } from "../../../kernels/cpu/fold.js";
import { FLOAT_BYTES, type KernelGenerator, times } from "../../../kernels/cpu/machine.js";
import { MOST_MAP_OPERANDS } from "../../../kernels/cpu/map.js";
import { normalizeKernel, softmaxKernel } from "../../../kernels/cpu/row-norms.js";
import type { SinkSpec } from "../../../kernels/cpu/sink.js";
import { reducedShape } from "../../../ops/reduce.js";
import type { BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import { planSink } from "../epilogue.js";
import { addReduction, type Reduction } from "../folds.js";
import { addMap, splitLoops } from "../loops.js";
import type { Planner, Planning } from "../planning.js";
import {
  broadcast,
  type LoopAxis,
  mergeAxes,
  newView,
  orderOf,
  sliced,
  type View,
  viewAt,
  withInnermost,
} from "../view.js";
import type { Arguments } from "../work.js";
import { alongside } from "./map.js";

/** A longer row would leave the cache between passes, and would be summed in too long a chain. */
export const LONGEST_ROW = 2 ** 14;
/** For one vector. */
export const SOFTMAX_CYCLES = 10;
/** Rows that do not lie evenly are copied together if they would take more calls than this. */
const MOST_CALLS = 256;

const [X, FIRST, SECOND] = times(3, argument);

function isRowAxis({ shape, strides }: View, axis: number): boolean {
  return shape[axis] > 1 && shape[axis] <= LONGEST_ROW && strides[axis] === 1;
}

/** Adds a phase for a kernel of row-norms.ts. `cost` is the cycles for one vector. */
function addRows<Spec>(
  p: Planning,
  step: FusedStep,
  [input, axis]: readonly [BoundValue, number],
  generator: KernelGenerator<Spec & { hasBlocks: boolean; rest: number; sink: SinkSpec }>,
  { spec, args, cost }: { spec: Spec; args: Arguments; cost: number },
): void {
  const { work, target } = p;
  const { shape } = input;
  const places = newView(shape.with(axis, 1), withInnermost(shape.length, axis));
  const loopsOf = (view: View): LoopAxis[] => mergeAxes(places.shape, [view.strides, places.strides]);
  const source = p.arranged(
    input,
    (view) =>
      view.strides[axis] === 1 &&
      elementCount(
        loopsOf(view)
          .slice(0, -1)
          .map(({ size }) => size),
      ) <= MOST_CALLS,
    () => newView(shape, withInnermost(shape.length, axis), p.padded(shape[axis])),
  );
  const sink = planSink(p, step, axis);
  const { blocks, ...blockSpec } = blocksOf(target.lanes, shape[axis]);
  const kernel = work.kernel(generator, { ...spec, ...blockSpec, sink: sink.spec });
  const shared = { ...sink.args, ...args, blocks };
  const cycles = elementCount(places.shape) * (30 + cost * Math.ceil(shape[axis] / target.lanes));
  const loops = [{ size: 1, strides: [0, 0] }, ...loopsOf(source)];
  splitLoops(work, loops, [1], [source, places], cycles, ([{ size, strides }], [start, place]) => {
    work.call(kernel, { input: start, inputStride: strides[0] * FLOAT_BYTES, rows: size, row: place.offset }, shared);
  });
}

/** The reduction over `axes` of the operands, broadcast back to their shape. */
function statistic(p: Planning, axes: readonly number[], reduction: Reduction, operands: readonly View[]): View {
  const [source] = operands;
  const totals = newView(reducedShape(source.shape, axes), orderOf(source));
  addReduction(p, reduction, operands, totals);
  return broadcast(totals, source.shape);
}

/** A new view that holds the expression of one statistic. */
function derived(p: Planning, axes: readonly number[], expr: Expr, totals: View): View {
  const compact = viewAt(totals, reducedShape(totals.shape, axes), totals.strides);
  const result = newView(compact.shape, orderOf(compact));
  addMap(p.work, expr, [compact], result);
  return broadcast(result, totals.shape);
}

/** Sets the step's output, laid out like the first view, to its epilogue of the expression of the views. */
function finish(p: Planning, { epilogue, outputs: [output] }: FusedStep, expr: Expr, views: readonly View[]): void {
  const { shape } = output;
  const order = orderOf(views[0]);
  const inner = order[order.length - 1];
  const operands = (epilogue?.operands.slice(1) ?? []).map((operand) => alongside(p, operand, shape, order));
  const composed = new Map<Expr, Expr>();
  for (const part of postOrder(epilogue?.expr ?? X)) {
    if (part.kind === "argument") composed.set(part, part.index === 0 ? expr : argument(views.length + part.index - 1));
    else if (part.kind === "literal") composed.set(part, part);
    else composed.set(part, apply(part.primitive, ...part.operands.map((operand) => composed.get(operand) as Expr)));
  }
  const target = p.create(output, order, inner === 1 && shape.length > 2);
  addMap(p.work, composed.get(epilogue?.expr ?? X) as Expr, [...views, ...operands], target);
}

export const softmax: Planner<"softmax"> = {
  takesEpilogue: true,
  plan(p, { inputs: [input], attrs: { axis, log } }, step) {
    const source = p.view(input);
    if (isRowAxis(source, axis)) {
      const scratch = p.work.scratch(roundUp(input.shape[axis], p.target.lanes));
      addRows(p, step, [input, axis], softmaxKernel, { spec: { log }, args: { scratch }, cost: SOFTMAX_CYCLES });
      return "softmax rows";
    }
    const top = statistic(p, [axis], { kind: "max" }, [source]);
    const excess = apply("sub", X, FIRST);
    const sum = statistic(p, [axis], { kind: "sum", expr: apply("exp", excess) }, [source, top]);
    if (log) finish(p, step, apply("sub", excess, SECOND), [source, top, derived(p, [axis], apply("log", X), sum)]);
    else finish(p, step, apply("div", apply("exp", excess), SECOND), [source, top, sum]);
    return "softmax";
  },
};

export const normalize: Planner<"normalize"> = {
  takesEpilogue: true,
  plan(p, { inputs: [input], attrs: { axes, epsilon, center } }, step) {
    const source = p.view(input);
    const [axis, ...others] = axes.filter((each) => input.shape[each] > 1);
    if (others.length === 0 && isRowAxis(source, axis)) {
      const length = input.shape[axis];
      const constants = p.table(`norm ${length} ${epsilon}`, () => Float32Array.of(length, epsilon));
      addRows(p, step, [input, axis], normalizeKernel, { spec: { center }, args: { constants }, cost: 5 });
      return "normalize rows";
    }
    const views = center ? [source, statistic(p, axes, { kind: "mean" }, [source])] : [source];
    const deviation = center ? apply("sub", X, FIRST) : X;
    const variance = statistic(p, axes, { kind: "mean", expr: apply("mul", deviation, deviation) }, views);
    const scale = derived(p, axes, apply("div", 1, apply("sqrt", apply("add", X, epsilon))), variance);
    finish(p, step, apply("mul", deviation, argument(views.length)), [...views, scale]);
    return "normalize";
  },
};

/** 1 / x^beta. The usual exponent needs only square roots. */
function inversePower(x: Expr, beta: number): Expr {
  if (beta !== 0.75) return apply("pow", x, -beta);
  const root = apply("sqrt", x);
  return apply("div", 1, apply("mul", root, apply("sqrt", root)));
}

/** Copies the input between zero channels, and reads each neighbour as a shifted view of that. */
export const lrn: Planner<"lrn"> = {
  supports: ({ inputs, attrs }) => inputs[0].dtype === "float32" && attrs.size <= MOST_MAP_OPERANDS,
  plan(p, { inputs: [input], outputs: [output], attrs: { size, alpha, beta, bias } }) {
    const source = p.view(input);
    const { shape } = input;
    const order = orderOf(source);
    const [channels, before] = [shape[1], Math.floor((size - 1) / 2)];
    const wide = newView(shape.with(1, channels + size - 1), order);
    for (const margin of [sliced(wide, 1, 0, before), sliced(wide, 1, before + channels, size - 1 - before)]) {
      if (margin.shape[1] > 0) addMap(p.work, literal(0), [], margin);
    }
    addMap(p.work, X, [source], sliced(wide, 1, before, channels));
    const neighbours = times(size, argument);
    const squares = neighbours.map((each) => apply("mul", each, each)).reduce((a, b) => apply("add", a, b));
    const factor = inversePower(apply("add", apply("mul", squares, alpha / size), bias), beta);
    const views = times(size, (first) => sliced(wide, 1, first, channels));
    addMap(p.work, apply("mul", neighbours[before], factor), views, p.create(output, order, order.at(-1) === 1));
    return "lrn";
  },
};
