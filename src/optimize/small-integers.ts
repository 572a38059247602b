import { type DType, integerRange, isFloat } from "../base/dtype.js";
import { largestMagnitude } from "../base/half.js";
import { elementCount, numbersOf } from "../base/tensor.js";
import { allNumbers } from "../dims/dim.js";
import type { CoreGraph, CoreNode, CoreValue } from "../graph/graph.js";
import { allGraphs } from "../graph/traverse.js";
import type { CoreBuilder } from "../ops/builder.js";
import { isOp } from "../ops/infer.js";
import type { CoreOp } from "../ops/registry.js";
import { applyRules, type Rule } from "./rule.js";

/** A float32 holds every integer up to this. */
const MOST_EXACT = 2 ** 24;
const UNKNOWN = Number.POSITIVE_INFINITY;
const MOVES = ["reshape", "transpose", "slice", "expand", "concat", "pad", "cast"];
const SELECTIONS = ["max", "min", "abs", "where", "equal", "less", "lessOrEqual"];

const isWide = (dtype: DType): boolean => dtype === "int32" || dtype === "int64";

function countOver({ shape }: CoreValue, axes: readonly number[]): number {
  const sizes = axes.map((axis) => shape[axis]);
  return allNumbers(sizes) && !sizes.includes(0) ? elementCount(sizes) : UNKNOWN;
}

/** The largest magnitude in a value that no rewritten node made. */
function ownBound({ constant, producer }: CoreValue): number {
  if (constant) return largestMagnitude(numbersOf(constant.tensor()));
  if (isOp(producer, "argReduce")) return countOver(producer.inputs[0], [producer.attrs.axis]);
  const source = isOp(producer, "cast") ? producer.inputs[0].dtype : undefined;
  return source && !isFloat(source) ? Number(integerRange(source)[1]) + 1 : UNKNOWN;
}

/** The largest magnitude that the node computes, given those of its wide inputs. */
function boundAfter(node: CoreNode, bounds: readonly number[]): number {
  const most = bounds.reduce((a, b) => Math.max(a, b));
  const [x] = node.inputs;
  if (MOVES.includes(node.op)) return most;
  if (isOp(node, "scatterElements")) return node.attrs.reduction === "none" ? most : UNKNOWN;
  if (isOp(node, "cumulative")) return node.attrs.kind === "sum" ? most * countOver(x, [node.attrs.axis]) : UNKNOWN;
  if (isOp(node, "reduce")) return node.attrs.kind === "sum" ? most * countOver(x, node.attrs.axes) : UNKNOWN;
  if (!isOp(node, "pointwise")) return UNKNOWN;
  if (node.attrs.fn === "add" || node.attrs.fn === "sub") return bounds[0] + bounds[1];
  return SELECTIONS.includes(node.attrs.fn) ? most : UNKNOWN;
}

/**
 * Computes in float32 what follows from an argmax or a mask, as long as it is sure to be exact there. It suits a device
 * that has kernels for floats alone, and that does not narrow them.
 */
export function floatSmallIntegers(root: CoreGraph): boolean {
  const rewritten = new Map<CoreValue, { readonly float: CoreValue; readonly bound: number }>();
  const boundOf = (value: CoreValue): number => rewritten.get(value)?.bound ?? ownBound(value);
  const floatOf = (b: CoreBuilder, value: CoreValue): CoreValue =>
    rewritten.get(value)?.float ??
    (value.constant ? b.constant(value.constant.as("float32"), value.name) : b.cast(value, "float32"));

  const rule: Rule = {
    name: "compute small integers in float32",
    root: "any",
    apply(node, b) {
      const isData = (input: CoreValue, index: number): boolean =>
        isWide(input.dtype) && !(node.op === "scatterElements" && index === 1);
      const wide = node.inputs.filter(isData);
      const computed = wide.filter((input) => !input.constant);
      if (computed.length === 0 || computed.some((input) => boundOf(input) > MOST_EXACT)) return "no input is small";
      if (isOp(node, "cast") && node.attrs.to === "float32" && !rewritten.has(wide[0])) return "it is the way in";
      const bound = boundAfter(node, wide.map(boundOf));
      if (!(bound <= MOST_EXACT)) return "a float may not hold its result";
      const inputs = node.inputs.map((input, index) => (isData(input, index) ? floatOf(b, input) : input));
      const { dtype } = node.outputs[0];
      const float = node.op === "cast" ? inputs[0] : b.node(node.op as CoreOp, inputs, node.attrs).outputs[0];
      const result = b.cast(float, dtype);
      if (isWide(dtype)) rewritten.set(result, { float, bound });
      return { results: [result] };
    },
  };
  return allGraphs(root).filter((graph) => applyRules(graph, [rule])).length > 0;
}
