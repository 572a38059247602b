/** Resize and Pad. */
import { broadcastView, layoutOf } from "../../../kernels/gpu/layout.js";
import { copyKernel, mapKernel } from "../../../kernels/gpu/map.js";
import { type AxisTable, resampleKernel } from "../../../kernels/gpu/resample.js";
import type { View } from "../../../kernels/gpu/view.js";
import { paddedSource } from "../../../ops/movement.js";
import { resizeTaps } from "../../../ops/resize.js";
import type { BoundValue } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import type { Planner } from "../planner.js";
import { givesFloats, type Lowering, onFloats, tensorsOf } from "./lowering.js";

function planResampling(planner: Planner, step: FusedStep, x: BoundValue, tables: AxisTable[], fill?: View): void {
  const input = planner.viewOf(x);
  const tensors = tensorsOf(planner, step, input, planner.wishes.get(step.outputs[0]) ?? layoutOf(input));
  const { tier, output, formula } = tensors;
  const unchanged = (): ReturnType<typeof copyKernel> =>
    formula ? mapKernel(tier, output, formula.expr, [input, ...formula.operands]) : copyKernel(tier, output, input);
  const filling = fill && broadcastView(planner.read(fill), output.shape);
  planner.emit(step, "resample", output, [tables.length > 0 ? resampleKernel(tensors, tables, filling) : unchanged()]);
}

export const resize: Lowering<"resize"> = {
  supports: onFloats,
  accepts: givesFloats,
  plan(planner, { inputs: [x], attrs }, step) {
    const tables = x.shape.flatMap((size, axis): AxisTable[] => {
      const taps = resizeTaps(attrs, axis, size);
      if (!taps) return [];
      const { count, outside } = taps;
      const indices = taps.indices.slice();
      for (const at of outside) indices.fill(-1, at * count, (at + 1) * count);
      const shape = [attrs.sizes[axis], count];
      const weights =
        attrs.mode === "nearest" ? undefined : planner.table("float32", shape, new Float32Array(taps.weights));
      return [{ axis, indices: planner.table("int32", shape, indices), weights }];
    });
    const { extrapolation } = attrs;
    const fill =
      attrs.coordinates === "crop" ? planner.table("float32", [], Float32Array.of(extrapolation ?? 0)) : undefined;
    planResampling(planner, step, x, tables, fill);
  },
};

export const pad: Lowering<"pad"> = {
  supports: () => true,
  accepts: givesFloats,
  plan(planner, { inputs: [x, constant], outputs: [{ shape }], attrs: { mode, begin, end } }, step) {
    const tables = x.shape.flatMap((size, axis): AxisTable[] => {
      if (begin[axis] === 0 && end[axis] === 0) return [];
      const indices = new Int32Array(shape[axis]).map((_, at) => paddedSource(mode, at - begin[axis], size));
      return [{ axis, indices: planner.table("int32", [shape[axis], 1], indices) }];
    });
    planResampling(planner, step, x, tables, constant && planner.viewOf(constant));
  },
};
