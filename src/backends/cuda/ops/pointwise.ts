/** Maps, integer arithmetic and casts. */
import { sameItems } from "../../../base/tensor.js";
import { argument } from "../../../expr/expr.js";
import { canEmit } from "../../../kernels/gpu/expression.js";
import { INTEGER_RULES } from "../../../kernels/gpu/integer.js";
import { isVectorType, type Layout, layoutOf, rowMajor } from "../../../kernels/gpu/layout.js";
import { copyKernel, customMapKernel, type ElementRule, mapKernel } from "../../../kernels/gpu/map.js";
import type { Formula } from "../../../kernels/gpu/sweep.js";
import type { View } from "../../../kernels/gpu/view.js";
import { pointwiseExpr } from "../../../ops/pointwise.js";
import type { BoundNode, BoundNodeOf, BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import type { Planner } from "../planner.js";
import { isArithmetic, type Lowering } from "./lowering.js";

const LOGICAL = ["and", "or", "xor", "not", "where", "equal"];

/** Whether the node can be part of an expression over floats, in which truth is 1. */
export function canInline(node: BoundNode | BoundNodeOf<"pointwise">): boolean {
  if (node.op !== "pointwise") return false;
  const isLogical = LOGICAL.includes(node.attrs.fn);
  const expr = pointwiseExpr(
    node.attrs,
    node.inputs.map((_, index) => argument(index)),
  );
  const fits = node.inputs.every(
    ({ dtype }) => dtype === "float32" || dtype === "float16" || (isLogical && dtype === "bool"),
  );
  return fits && expr !== undefined && canEmit(expr);
}

/** A map writes what its readers want, and otherwise follows its largest operand. */
function placeMapResult(planner: Planner, step: FusedStep): { output: View; layout: Layout } {
  const [result] = step.outputs;
  const main = step.inputs.find((input) => !input.constant && sameItems(input.shape, result.shape));
  const layout = planner.wishes.get(result) ?? (main ? layoutOf(planner.viewOf(main)) : rowMajor(result.shape));
  return { output: planner.result(result, layout), layout };
}

export function planMap(planner: Planner, step: FusedStep): void {
  const { output, layout } = placeMapResult(planner, step);
  const { expr, operands } = planner.formula(step, output, layout) as Formula;
  planner.emit(step, "map", output, [mapKernel(planner.tier, output, expr, operands)]);
}

export function planCustomMap(
  planner: Planner,
  step: FusedStep,
  name: string,
  inputs: readonly BoundValue[],
  rule: ElementRule,
): void {
  const { output, layout } = placeMapResult(planner, step);
  const operands = inputs.map((input) => planner.operand(input, output, layout));
  planner.emit(step, name, output, [customMapKernel(planner.tier, output, operands, rule)]);
}

const isIntegral = ({ dtype }: BoundValue): boolean => isArithmetic(dtype) && !isVectorType(dtype);

/** A pointwise node is a step's anchor only where it cannot be inlined. */
export const pointwise: Lowering<"pointwise"> = {
  supports: (node) => canInline(node) || (node.attrs.fn in INTEGER_RULES && node.inputs.every(isIntegral)),
  plan: (planner, { attrs, inputs }, step) =>
    planCustomMap(planner, step, "integer map", inputs, INTEGER_RULES[attrs.fn] as ElementRule),
};

export const cast: Lowering<"cast"> = {
  supports: ({ inputs, attrs }) => isArithmetic(inputs[0].dtype) && isArithmetic(attrs.to),
  plan(planner, { inputs: [input], outputs: [result] }, step) {
    const source = planner.viewOf(input);
    // Kernels widen halves as they read them.
    if (source.dtype === result.dtype || (source.dtype === "float16" && isVectorType(result.dtype))) {
      planner.place(result, source);
      return;
    }
    const { output } = placeMapResult(planner, step);
    planner.emit(step, "cast", output, [copyKernel(planner.tier, output, planner.read(source))]);
  },
};
