/** Pooling, depthwise convolution and LRN. */
import { elementCount, type Shape, sameItems } from "../../../base/tensor.js";
import type { Weights } from "../../../base/weights.js";
import { depthwiseKernel } from "../../../kernels/gpu/depthwise.js";
import { axesOf, channelsLast, isVectorType, rearrange } from "../../../kernels/gpu/layout.js";
import { lrnKernel, poolIndicesKernel, poolKernel } from "../../../kernels/gpu/window.js";
import type { BoundWindow } from "../../../ops/window.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import type { Convolution } from "../gemm/convolution.js";
import type { Planner } from "../planner.js";
import { planReduction } from "./fold.js";
import { always, type Lowering, onFloats, tensorsOf } from "./lowering.js";

const RESULTS_TO_FILL_MULTIPROCESSOR = 8192;

/** Kernels compute positions in 32 bits. */
const LONGEST_DISTANCE = 2 ** 20;

/** Taps beyond twice the input lie on padding, which the reference skips and a kernel would walk. */
const MOST_IDLE_TAPS = 64;

/** Whether the window's numbers are those of a real layer. Others are left to the reference. */
export function isModest({ strides, dilations, padsBegin, padsEnd }: BoundWindow, kernel: Shape): boolean {
  const spans = kernel.map((size, axis) => size * dilations[axis]);
  return [...strides, ...spans, ...padsBegin, ...padsEnd].every((distance) => Math.abs(distance) <= LONGEST_DISTANCE);
}

function canPool({ inputs: [{ dtype, shape }], attrs }: BoundNodeOf<"pool"> | BoundNodeOf<"maxPoolIndices">): boolean {
  const isShort = attrs.kernel.every((size, axis) => size <= 2 * shape[axis + 2] + MOST_IDLE_TAPS);
  return isVectorType(dtype) && isShort && isModest(attrs, attrs.kernel);
}

/** Whether each channel has one filter of its own, in a form that the depthwise kernel takes. */
export function isDepthwise({ op, attrs, inputs: [x, weights], outputs: [result] }: Convolution): boolean {
  const isPlain =
    op === "conv" || attrs.dilations.every((dilation, axis) => dilation === 1 && attrs.padsBegin[axis] >= 0);
  return isPlain && weights.constant !== undefined && attrs.groups === x.shape[1] && attrs.groups === result.shape[1];
}

export function planDepthwise(planner: Planner, node: Convolution, step: FusedStep): void {
  const [x, filters, offsets] = node.inputs;
  const tensors = tensorsOf(planner, step, planner.viewOf(x), channelsLast(x.shape));
  const shape = [1, x.shape[1], ...filters.shape.slice(2)];
  const weights = planner.constantView(filters.constant as Weights, "float32", shape, channelsLast(shape));
  const onChannels = shape.map((_, axis) => (axis === 1 ? 0 : undefined));
  const row = offsets && planner.read(planner.viewOf(offsets, { order: [0], padded: true }));
  const bias = row && rearrange(row, tensors.output.shape, onChannels);
  const isLarge =
    elementCount(node.outputs[0].optShape) >= planner.facts.multiprocessors * RESULTS_TO_FILL_MULTIPROCESSOR;
  const layer = { weights, bias, window: node.attrs, isTransposed: node.op === "convTranspose", isLarge };
  planner.emit(step, "depthwise", tensors.output, [depthwiseKernel(tensors, layer)]);
}

export const pool: Lowering<"pool"> = {
  supports: canPool,
  accepts: always,
  plan(planner, { inputs: [x], attrs }, step) {
    const isGlobal =
      sameItems(attrs.kernel, x.shape.slice(2)) &&
      attrs.dilations.every((dilation, axis) => dilation === 1 && attrs.padsBegin[axis] + attrs.padsEnd[axis] === 0);
    if (isGlobal) {
      planReduction(planner, step, x, attrs.kind === "max" ? "max" : "mean", axesOf(x.shape).slice(2));
      return;
    }
    const tensors = tensorsOf(planner, step, planner.viewOf(x), channelsLast(x.shape));
    planner.emit(step, `${attrs.kind} pool`, tensors.output, [poolKernel(tensors, attrs)]);
  },
};

export const maxPoolIndices: Lowering<"maxPoolIndices"> = {
  supports: canPool,
  plan(planner, { inputs: [x], attrs }, step) {
    const tensors = tensorsOf(planner, step, planner.viewOf(x), channelsLast(x.shape));
    planner.emit(step, "pool indices", tensors.output, [poolIndicesKernel(tensors, attrs)]);
  },
};

export const lrn: Lowering<"lrn"> = {
  supports: onFloats,
  accepts: always,
  plan(planner, { inputs: [x], attrs }, step) {
    const tensors = tensorsOf(planner, step, planner.viewOf(x), channelsLast(x.shape));
    planner.emit(step, "lrn", tensors.output, [lrnKernel(tensors, attrs)]);
  },
};
