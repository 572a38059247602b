/** Chooses how each convolution is computed. */
import { elementCount } from "../../../base/tensor.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import { planSink } from "../epilogue.js";
import type { Planner } from "../planning.js";
import { isDepthwise, planDepthwise } from "./conv-depthwise.js";
import { planDirect } from "./conv-direct.js";
import { convLayer } from "./conv-layer.js";
import { planSeparable } from "./conv-separable.js";
import { planTransposed } from "./conv-transposed.js";
import { planWinograd } from "./conv-winograd.js";
import { winogradPays } from "./winograd-cost.js";

const MOST_SPATIAL_AXES = 3;
/** A transposed convolution is planned once for each remainder by its strides, and lists every tap of every edge. */
const MOST_REMAINDERS = 2 ** 12;
const MOST_TRANSPOSED_TAPS = 2 ** 14;

function supports({ inputs: [input] }: BoundNodeOf<"conv" | "convTranspose">): boolean {
  return input.dtype === "float32" && input.shape.length <= 2 + MOST_SPATIAL_AXES;
}

export const conv: Planner<"conv"> = {
  supports,
  takesEpilogue: true,
  plan(p, node, step) {
    const layer = convLayer(node);
    if (isDepthwise(layer)) {
      return planSeparable(p, layer, step) ? "conv depthwise + 1x1" : planDepthwise(p, layer, planSink(p, step, 1));
    }
    return winogradPays(p.target, layer) ? planWinograd(p, layer, step) : planDirect(p, layer, planSink(p, step, 1));
  },
};

export const convTranspose: Planner<"convTranspose"> = {
  supports: (node) =>
    supports(node) &&
    elementCount(node.attrs.strides) <= MOST_REMAINDERS &&
    elementCount(node.inputs[1].shape.slice(2)) <= MOST_TRANSPOSED_TAPS,
  takesEpilogue: true,
  plan: (p, node, step) => planTransposed(p, node, planSink(p, step, 1)),
};
