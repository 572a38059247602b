/** Matrix products, alone and as the two halves of attention. */
import type { Shape } from "../../../base/tensor.js";
import { axesOf, rowMajor, transposeView } from "../../../kernels/gpu/layout.js";
import type { View } from "../../../kernels/gpu/view.js";
import type { BoundNode, BoundNodeOf, BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import { acceptsAttention, attentionChoices } from "../gemm/attention.js";
import { supportsProduct } from "../gemm/index.js";
import type { Planner } from "../planner.js";
import { operandTypeOf } from "../precision.js";
import { always, type Lowering, onFloats } from "./lowering.js";
import {
  acceptsEpilogue,
  emitChoice,
  fits,
  laidOut,
  MATRICES,
  placeResult,
  planGemm,
  regular,
  withAnchor,
} from "./product.js";

const turn = (sizes: Shape): number[] => sizes.toSpliced(-2, 2, ...sizes.slice(-2).reverse());

/** The same product, of an input that is given transposed. */
function withTurnedInput(node: BoundNodeOf<"matmul">, index: number): BoundNodeOf<"matmul"> {
  const input = node.inputs[index];
  const flag = index === 0 ? "transposeA" : "transposeB";
  const inputs = node.inputs.with(index, { ...input, shape: turn(input.shape), optShape: turn(input.optShape) });
  return { ...node, inputs, attrs: { ...node.attrs, [flag]: !node.attrs[flag] } };
}

export const matmul: Lowering<"matmul"> = {
  supports: (node) => onFloats(node) && supportsProduct(node),
  accepts: (_node, step) => acceptsEpilogue(step),
  plan(planner, node, step) {
    const operandType = operandTypeOf(node);
    const views = new Map<BoundValue, View>();
    let anchor = { ...node, inputs: node.inputs.map((input) => ({ ...input })) } as BoundNodeOf<"matmul">;
    for (const [index, input] of node.inputs.entries()) {
      // A matrix that lies the other way round needs no copy.
      const turned = transposeView(planner.viewOf(input), turn(axesOf(input.shape)));
      const isTurned = !input.constant && turned.dtype === operandType && fits(turned, MATRICES);
      if (isTurned) anchor = withTurnedInput(anchor, index);
      views.set(
        anchor.inputs[index],
        isTurned ? regular(turned, MATRICES) : laidOut(planner, input, operandType, MATRICES),
      );
    }
    planGemm(planner, step, anchor, views, MATRICES);
  },
};

/** Three steps, each of which alone reads the result of the one before. */
export type Attention = readonly [scores: FusedStep, softmax: FusedStep, result: FusedStep];

export function isAttention(planner: Planner, [scores, softmax, result]: Attention): boolean {
  const [first, middle, last] = [scores.anchor, softmax.anchor, result.anchor];
  if (first?.op !== "matmul" || middle?.op !== "softmax" || last?.op !== "matmul") return false;
  const [shares] = middle.outputs;
  return (
    !softmax.epilogue &&
    !middle.attrs.log &&
    middle.attrs.axis === shares.shape.length - 1 &&
    middle.precision === "fp16" &&
    !last.attrs.transposeA &&
    last.inputs.lastIndexOf(shares) === 0 &&
    !result.epilogue?.operands.includes(shares) &&
    [first, last].every((product) => operandTypeOf(product) === "float16") &&
    acceptsAttention(withAnchor(scores, first), withAnchor(result, last), planner.facts)
  );
}

export function planAttention(planner: Planner, steps: Attention): void {
  const [scores, result] = [steps[0], steps[2]];
  const views = new Map((scores.epilogue?.operands.slice(1) ?? []).map((value) => [value, planner.viewOf(value)]));
  const asHalves = (value: BoundValue): BoundValue => {
    const own = { ...value };
    views.set(own, planner.conform(value, "float16", rowMajor(value.shape, true), always));
    return own;
  };
  const [first, last] = [scores.anchor, result.anchor] as BoundNode[];
  const output = placeResult(planner, result, views, MATRICES);
  const problem = {
    scores: withAnchor(scores, { ...first, inputs: first.inputs.map(asHalves) }),
    result: withAnchor(result, { ...last, inputs: [last.inputs[0], asHalves(last.inputs[1])] }),
    view: (value: BoundValue): View => views.get(value) as View,
    output,
  };
  const whole = { ...result, nodes: steps.flatMap((step) => step.nodes) };
  emitChoice(planner, whole, views.values(), output, attentionChoices(problem));
}
