/** Brings the tensors of convolutions and matrix products into the layouts that the GEMM kernels take. */

import type { DType } from "../../../base/dtype.js";
import { roundUp } from "../../../base/integers.js";
import { type Shape, sameItems } from "../../../base/tensor.js";
import { channelsLast, type Layout, rowMajor, viewOf } from "../../../kernels/gpu/layout.js";
import { lanesOf, type View } from "../../../kernels/gpu/view.js";
import type { BoundNode, BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import { gemmChoices, hasRoomForEpilogue } from "../gemm/index.js";
import type { Planner } from "../planner.js";
import { operandTypeOf } from "../precision.js";
import type { Choices } from "../step.js";
import { onFloats } from "./lowering.js";

/** What a kernel asks of a tensor. */
export interface Form {
  layout(shape: Shape): Layout;
  /** Whether there may be no gaps but those between neighbouring rows. */
  readonly isDense: boolean;
}

export const PIXELS: Form = { layout: channelsLast, isDense: true };
export const MATRICES: Form = { layout: (shape) => rowMajor(shape, true), isDense: false };

/** The same view with the strides that dense axes would have where the size is 1, since kernels may use them. */
export function regular(view: View, form: Form): View {
  const [packedAxis, ...outer] = form.layout(view.shape).order.toReversed();
  const strides = [...view.strides];
  const pixelAxis = outer.find((axis) => view.shape[axis] > 1);
  let extent = pixelAxis === undefined ? roundUp(view.shape[packedAxis], lanesOf(view.dtype)) : strides[pixelAxis];
  for (const axis of outer) {
    if (view.shape[axis] === 1) strides[axis] = extent;
    extent = strides[axis] * view.shape[axis];
  }
  return viewOf(view.dtype, view.pointer, view.shape, strides, view.packedAxis);
}

/** Whether the kernels can take the view as it lies. */
export function fits(view: View, form: Form): boolean {
  const { shape, strides } = regular(view, form);
  const [packedAxis, ...outer] = form.layout(shape).order.toReversed();
  return (
    view.packedAxis === packedAxis &&
    outer.every((axis, at) => {
      if (strides[axis] < shape[packedAxis]) return false;
      return !form.isDense || at === 0 || strides[axis] === strides[outer[at - 1]] * shape[outer[at - 1]];
    })
  );
}

/** The value in this type and form: a view that there is, or else a copy. */
export function laidOut(planner: Planner, value: BoundValue, dtype: DType, form: Form): View {
  return regular(
    planner.conform(value, dtype, form.layout(value.shape), (view) => fits(view, form)),
    form,
  );
}

/** The step with another anchor, whose inputs are new objects, as an epilogue may read the same value in another form. */
export function withAnchor(step: FusedStep, anchor: BoundNode): FusedStep & { anchor: BoundNode } {
  return { ...step, anchor, inputs: [...new Set([...anchor.inputs, ...(step.epilogue?.operands.slice(1) ?? [])])] };
}

/** Places the step's result, and adds its epilogue's operands to `views`. */
export function placeResult(planner: Planner, step: FusedStep, views: Map<BoundValue, View>, form: Form): View {
  const [own, ...operands] = step.epilogue?.operands ?? [];
  for (const operand of operands) {
    const view = planner.viewOf(operand);
    views.set(operand, sameItems(operand.shape, own.shape) ? laidOut(planner, operand, view.dtype, form) : view);
  }
  const [result] = step.outputs;
  return regular(
    planner.result(result, form.layout(result.shape), (home) => fits(home, form)),
    form,
  );
}

/** Emits the candidate that tuning chose, or else the cost model's. */
export function emitChoice(
  planner: Planner,
  step: FusedStep,
  reads: Iterable<View>,
  output: View,
  choices: Choices,
): void {
  for (const view of reads) planner.read(view);
  const tuned = planner.settings.tuning[choices.layer];
  const chosen = choices.candidates.find(({ name }) => name === tuned) ?? choices.candidates[0];
  planner.emit(step, chosen.name, output, chosen.launches(planner), choices);
}

/** `views` holds the inputs of `anchor`. */
export function planGemm(
  planner: Planner,
  step: FusedStep,
  anchor: BoundNode,
  views: Map<BoundValue, View>,
  form: Form,
  inputChannels?: readonly number[],
): void {
  const output = placeResult(planner, step, views, form);
  const problem = {
    ...{ step: withAnchor(step, anchor), operandType: operandTypeOf(anchor), output, inputChannels },
    view: (value: BoundValue): View => views.get(value) as View,
    pooled: step.nodes[step.nodes.length - 1].op === "pool",
  };
  emitChoice(planner, step, views.values(), output, gemmChoices(problem, planner.facts, planner.settings.tf32));
}

export const acceptsEpilogue = (step: FusedStep): boolean => onFloats(step) && hasRoomForEpilogue(step);
