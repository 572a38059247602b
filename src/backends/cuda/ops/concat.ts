/** Concat as one buffer that its parts' producers write into. Parts that lie elsewhere are copied. */
import { roundUp } from "../../../base/integers.js";
import { coincide, type Layout, paddedAxisOf, sliceAlong, viewOf } from "../../../kernels/gpu/layout.js";
import { clearPadding } from "../../../kernels/gpu/map.js";
import { lanesOf, type View } from "../../../kernels/gpu/view.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import { stepName } from "../../common/fusion.js";
import type { Planner } from "../planner.js";
import { always, type Lowering } from "./lowering.js";

/** Each part's place in the result. */
function slotsOf(planner: Planner, { inputs, outputs: [result], attrs: { axis } }: BoundNodeOf<"concat">): View[] {
  const whole = planner.viewOf(result);
  const hasGaps = planner.gaps.has(result);
  let start = 0;
  return inputs.map(({ shape }) => {
    const slot = sliceAlong(whole, axis, start, shape[axis]);
    start += hasGaps ? roundUp(shape[axis], lanesOf(whole.dtype)) : shape[axis];
    return hasGaps ? viewOf(slot.dtype, slot.pointer, slot.shape, slot.strides, axis) : slot;
  });
}

/**
 * Places the result, and offers each part its slot. Outer Concats come first, as an inner one may lie in them. If only
 * convolutions read the result, each part starts on a vector boundary, and their weights skip the gaps.
 */
export function reserveConcat(
  planner: Planner,
  node: BoundNodeOf<"concat">,
  layout: Layout,
  allowsGaps: boolean,
): void {
  const [result] = node.outputs;
  const dtype = planner.storageOf(result);
  const lanes = lanesOf(dtype);
  const sizes = node.inputs.map((input) => input.shape[node.attrs.axis]);
  if (allowsGaps && node.attrs.axis === 1 && sizes.slice(0, -1).some((size) => size % lanes !== 0)) {
    let next = 0;
    const channels = sizes.flatMap((size) =>
      Array.from({ length: roundUp(size, lanes) }, (_, channel) => (channel < size ? next++ : -1)),
    );
    planner.gaps.set(result, channels);
    // Pixels start on a 32-byte sector, as writes that straddle sectors are slow.
    const room = planner.allocate(dtype, result.shape.with(1, roundUp(channels.length, 2 * lanes)), layout);
    planner.place(result, sliceAlong(room, 1, 0, channels.length));
  } else {
    planner.result(result, layout);
  }
  for (const [index, slot] of slotsOf(planner, node).entries()) {
    const part = node.inputs[index];
    if (planner.storageOf(part) === slot.dtype) planner.homes.set(part, slot);
  }
}

export const concat: Lowering<"concat"> = {
  supports: always,
  plan(planner, node, step) {
    const slots = slotsOf(planner, node);
    const writesPadding = paddedAxisOf(slots[slots.length - 1]) !== undefined;
    const clearing = writesPadding ? [] : clearPadding(planner.tier, planner.viewOf(node.outputs[0]));
    if (clearing.length > 0) planner.emit(step, "clear padding", slots[0], clearing);
    for (const [index, slot] of slots.entries()) {
      const source = planner.viewOf(node.inputs[index]);
      if (!coincide(source, slot)) planner.copy(stepName(step.nodes), step.nodes, slot, source);
    }
  },
};
