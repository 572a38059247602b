/**
 * Decides which float32 values an fp16 plan keeps as halves. Arithmetic is float32 throughout, so only storage and the
 * operands of products are rounded. docs/gpu.md states the rules.
 */
import { isFloat } from "../../base/dtype.js";
import { HALF_MAX, HALF_MIN_NORMAL } from "../../base/half.js";
import type { Weights } from "../../base/weights.js";
import { evaluator, postOrder } from "../../expr/expr.js";
import type { BoundNode, BoundValue } from "../../runtime/backend.js";
import type { Epilogue, FusedStep } from "../common/fusion.js";
import type { GemmStep } from "./step.js";

/** Where a value's elements are expected to lie. */
type Range = readonly [low: number, high: number];

/** A generous span for a layer's activations: sums and scalings of it fit a half, and its square does not. */
const ACTIVATION: Range = [-256, 256];
const UNKNOWN: Range = [Number.NEGATIVE_INFINITY, Number.POSITIVE_INFINITY];

/** Under this, a range of activations has been scaled so far down that its typical values would lose their digits. */
const SMALLEST_SPAN = 0.25;
const MOST_SAMPLES = 1024;

const magnitude = ([low, high]: Range): number => Math.max(Math.abs(low), Math.abs(high));
const isTame = (range: Range): boolean => magnitude(range) <= HALF_MAX && magnitude(range) >= SMALLEST_SPAN;
const fitsHalf = (size: number): boolean => size === 0 || (size >= HALF_MIN_NORMAL && size <= HALF_MAX);

const knownRanges = new WeakMap<Weights, Range>();

function rangeOf(values: ArrayLike<number>): Range {
  let [low, high] = [values[0], values[0]];
  for (let i = 1; i < values.length; i++) {
    const value = values[i];
    if (value < low) low = value;
    else if (value > high) high = value;
  }
  return [low, high];
}

function rangeOfConstant(weights: Weights): Range {
  const range = knownRanges.get(weights) ?? rangeOf(weights.floats());
  knownRanges.set(weights, range);
  return range;
}

function isProduct(node: BoundNode | undefined): boolean {
  return node?.op === "conv" || node?.op === "convTranspose" || node?.op === "matmul";
}

/** Halves, if the layer's precision allows them and its weights fit. */
export function operandTypeOf(node: BoundNode): GemmStep["operandType"] {
  const fits = ({ constant }: BoundValue): boolean =>
    !constant || constant.storedDType === "float16" || fitsHalf(magnitude(rangeOfConstant(constant)));
  return node.precision === "fp16" && (node.pinned || node.inputs.slice(0, 2).every(fits)) ? "float16" : "float32";
}

/** Whether each result is one of the elements of the inputs, so that rounding before and after comes to the same. */
function selectsElements({ anchor, epilogue }: FusedStep): boolean {
  if (!anchor || epilogue) return false;
  if (anchor.op === "pool") return anchor.attrs.kind === "max";
  if (anchor.op === "resize") return anchor.attrs.mode === "nearest";
  return ["reshape", "transpose", "slice", "expand", "concat", "pad", "gather"].includes(anchor.op);
}

/** Whether the step reads the value as coordinates, which a half would blur. */
function isPlace({ anchor }: FusedStep, value: BoundValue): boolean {
  return ["gridSample", "roiPool", "roiAlign"].includes(anchor?.op ?? "") && anchor?.inputs[1] === value;
}

/** Tries the expression at the ends of its operands' ranges, and near zero, where quotients and logarithms blow up. */
function rangeOfFormula({ expr }: Epilogue, ranges: readonly Range[]): Range {
  const isLost = (value: number): boolean => Number.isFinite(value) && !fitsHalf(Math.abs(value));
  if (postOrder(expr).some((each) => each.kind === "literal" && isLost(each.value))) return UNKNOWN;
  if (ranges.some((range) => !Number.isFinite(magnitude(range)))) return UNKNOWN;
  const samples = ranges.map(([low, high]) => [low, high, ...(low < 0 && high > 0 ? [0] : [])]);
  if (samples.reduce((count, each) => count * each.length, 1) > MOST_SAMPLES) return UNKNOWN;
  const points = samples.reduce<number[][]>(
    (partial, choices) => partial.flatMap((point) => choices.map((choice) => [...point, choice])),
    [[]],
  );
  const results = points.map(evaluator(expr));
  return results.every(Number.isFinite) ? rangeOf(results) : UNKNOWN;
}

function rangeOfAnchor(node: BoundNode, known: (value: BoundValue) => Range): Range {
  switch (node.op) {
    case "conv":
    case "convTranspose":
    case "matmul":
      // A product of two activations, such as attention's scores, is a large sum.
      return node.inputs.slice(0, 2).some((input) => input.constant) ? ACTIVATION : UNKNOWN;
    case "softmax":
      return node.attrs.log ? UNKNOWN : [0, 1];
    case "normalize":
    case "recurrent":
      return ACTIVATION;
    case "reduce":
      return node.attrs.kind === "sum" || node.attrs.kind === "prod" ? UNKNOWN : known(node.inputs[0]);
    case "concat":
    case "pad":
      return rangeOf(node.inputs.flatMap(known));
    case "pool":
    case "resize":
    case "lrn":
    case "gridSample":
    case "roiPool":
    case "roiAlign":
    case "reshape":
    case "transpose":
    case "slice":
    case "expand":
    case "gather":
      return node.inputs[0].constant ? UNKNOWN : known(node.inputs[0]);
    default:
      return UNKNOWN;
  }
}

/** The results of `steps` that are to be stored as halves. `roundsOperands` tells the products that read halves. */
export function chooseHalves(
  steps: readonly FusedStep[],
  outputs: readonly BoundValue[],
  roundsOperands: (step: FusedStep) => boolean,
): Set<BoundValue> {
  const halves = new Set<BoundValue>();
  const allowsHalf = (step: FusedStep): boolean => step.nodes.every((node) => node.precision === "fp16");
  if (!steps.some(allowsHalf)) return halves;

  const leadsToProduct = new Set<BoundValue>();
  const places = new Set<BoundValue>();
  const readInFull = new Set(outputs);
  for (const step of steps.toReversed()) {
    const [output] = step.outputs;
    const isHalfProduct = isProduct(step.anchor) && step.anchor?.precision === "fp16";
    const passesOn = selectsElements(step) && allowsHalf(step) && !readInFull.has(output);
    const rounded = roundsOperands(step) ? (step.anchor?.inputs.slice(0, 2) ?? []) : [];
    // What becomes an integer is an index or a level, and its rounding would show.
    const leadsOn = step.outputs.some((each) => leadsToProduct.has(each) && isFloat(each.dtype));
    for (const input of step.inputs) {
      if (isHalfProduct || leadsOn) leadsToProduct.add(input);
      if (isPlace(step, input) || step.outputs.some((each) => places.has(each) && !isProduct(step.anchor)))
        places.add(input);
      if (!passesOn && (!rounded.includes(input) || step.epilogue?.operands.includes(input))) readInFull.add(input);
    }
  }

  const ranges = new Map<BoundValue, Range>();
  const known = (value: BoundValue): Range => {
    if (value.dtype === "bool") return [0, 1];
    return value.constant ? rangeOfConstant(value.constant) : (ranges.get(value) ?? UNKNOWN);
  };
  for (const step of steps) {
    const { anchor, epilogue, outputs: results } = step;
    if (anchor) ranges.set(anchor.outputs[0], rangeOfAnchor(anchor, known));
    const range = epilogue ? rangeOfFormula(epilogue, epilogue.operands.map(known)) : known(step.nodes[0].outputs[0]);
    const [output] = results;
    ranges.set(output, range);
    const isChosen = step.nodes.some((node) => node.pinned) || !readInFull.has(output);
    const isHarmless = leadsToProduct.has(output) && !places.has(output) && isTame(range);
    if (output.dtype === "float32" && allowsHalf(step) && (isChosen || isHarmless)) halves.add(output);
  }
  return halves;
}
