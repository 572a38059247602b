/** Convolutions and transposed convolutions. */
import { elementCount, sameItems } from "../../../base/tensor.js";
import type { View } from "../../../kernels/gpu/view.js";
import type { BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import type { Convolution } from "../gemm/convolution.js";
import { acceptsPool, isFirstLayer, supportsProduct } from "../gemm/index.js";
import type { Planner } from "../planner.js";
import { operandTypeOf } from "../precision.js";
import { onFloats } from "./lowering.js";
import { acceptsEpilogue, laidOut, PIXELS, planGemm } from "./product.js";
import { isDepthwise, isModest, planDepthwise } from "./window.js";

function planConvolution(planner: Planner, node: Convolution, step: FusedStep): void {
  if (isDepthwise(node)) {
    planDepthwise(planner, node, step);
    return;
  }
  const operandType = operandTypeOf(node);
  const views = new Map<BoundValue, View>();
  const inputs = node.inputs.map((input, index) => {
    const own = { ...input };
    const isTakenAsItLies = index === 2 || (index === 0 && isFirstLayer(node));
    views.set(own, isTakenAsItLies ? planner.viewOf(input) : laidOut(planner, input, operandType, PIXELS));
    return own;
  });
  planGemm(planner, step, { ...node, inputs }, views, PIXELS, planner.gaps.get(node.inputs[0]));
}

/** Whether the node reads its first input through `GemmStep.inputChannels`. */
export function skipsGaps({ anchor, epilogue }: FusedStep, value: BoundValue): boolean {
  if (anchor?.op !== "conv" || anchor.attrs.groups !== 1 || isDepthwise(anchor)) return false;
  const isReadOnce = anchor.inputs.lastIndexOf(value) === 0 && !epilogue?.operands.includes(value);
  const hasWeights = anchor.inputs[1].constant !== undefined;
  return isReadOnce && hasWeights && !isFirstLayer(anchor);
}

/** Whether a step's kernel multiplies halves. */
export function roundsOperands({ anchor }: FusedStep): boolean {
  const isGemm =
    anchor?.op === "matmul" || ((anchor?.op === "conv" || anchor?.op === "convTranspose") && !isDepthwise(anchor));
  return isGemm && operandTypeOf(anchor) === "float16";
}

/** Whether a convolution step can take over the pool that alone reads its result. */
export function absorbsPool(planner: Planner, step: FusedStep, { anchor: pool, epilogue }: FusedStep): boolean {
  const { anchor } = step;
  if (anchor?.op !== "conv" || isDepthwise(anchor) || pool?.op !== "pool" || epilogue) return false;
  const { kind, kernel, strides, dilations, padsBegin, padsEnd } = pool.attrs;
  const { shape, optShape } = pool.inputs[0];
  const leftOver = [shape, optShape].flatMap((each) => each.slice(2).map((size) => size % 2));
  const isPlain =
    kind === "max" &&
    pool.precision === anchor.precision &&
    [kernel, strides].every((each) => sameItems(each, [2, 2])) &&
    elementCount(dilations) === 1 &&
    [...padsBegin, ...padsEnd, ...leftOver].every((each) => each === 0);
  return isPlain && acceptsPool(step, operandTypeOf(anchor), planner.facts);
}

export const convolution = {
  supports: (node: Convolution): boolean =>
    onFloats(node) &&
    isModest(node.attrs, node.inputs[1].shape.slice(2)) &&
    (isDepthwise(node) || supportsProduct(node)),
  accepts: (node: Convolution, step: FusedStep): boolean => isDepthwise(node) || acceptsEpilogue(step),
  plan: planConvolution,
};
