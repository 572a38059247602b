/** Ops that rearrange elements. Most only make a new view, and leave any copy to the kernel that needs a layout. */
import { elementCount } from "../../../base/tensor.js";
import type { BoundValue } from "../../../runtime/backend.js";
import { isExactAsFloat } from "../elementwise.js";
import { addCopy } from "../loops.js";
import type { Planner, Planning } from "../planning.js";
import {
  broadcast,
  newView,
  orderOf,
  reshaped,
  rowMajor,
  sameElements,
  sliced,
  transposed,
  type View,
  withInnermost,
} from "../view.js";

const supports = ({ outputs }: { outputs: readonly BoundValue[] }): boolean => isExactAsFloat(outputs[0].dtype);

function bindView(p: Planning, [output]: readonly BoundValue[], view: View): string {
  p.bind(output, view);
  return "view";
}

export const transpose: Planner<"transpose"> = {
  supports,
  plan: (p, { inputs, outputs, attrs }) => bindView(p, outputs, transposed(p.view(inputs[0]), attrs.perm)),
};

export const expand: Planner<"expand"> = {
  supports,
  plan: (p, { inputs, outputs, attrs }) => bindView(p, outputs, broadcast(p.view(inputs[0]), attrs.shape)),
};

export const slice: Planner<"slice"> = {
  supports,
  plan(p, { inputs, outputs, attrs: { starts, sizes, steps } }) {
    // A step is unbounded where only one element is taken.
    const cut = (view: View, size: number, axis: number): View =>
      sliced(view, axis, starts[axis], size, size > 1 ? steps[axis] : 1);
    return bindView(p, outputs, sizes.reduce(cut, p.view(inputs[0])));
  },
};

export const reshape: Planner<"reshape"> = {
  supports,
  plan(p, { inputs: [input], outputs }) {
    const source = p.view(input);
    const { shape } = outputs[0];
    const view = reshaped(source, shape);
    if (view) return bindView(p, outputs, view);
    // An image that is channels-last, as in a channel shuffle, stays so if the copy can be written that way.
    const isImage = shape.length === 4 && orderOf(source).at(-1) !== input.shape.length - 1;
    const orders = [...(isImage ? [withInnermost(4, 1)] : []), rowMajor(shape.length)];
    const target = orders.map((order) => newView(shape, order)).find((each) => reshaped(each, input.shape)) as View;
    addCopy(p.work, source, reshaped(target, input.shape) as View);
    p.bind(outputs[0], target);
    return "copy";
  },
};

export const concat: Planner<"concat"> = {
  supports,
  plan(p, { inputs, outputs: [output], attrs: { axis } }) {
    const parts = inputs.map((input) => p.view(input));
    const largest = parts.reduce((a, b) => (elementCount(b.shape) > elementCount(a.shape) ? b : a));
    const order = orderOf(largest);
    const whole = p.create(output, order, order.at(-1) === 1);
    const firstPhase = p.work.phaseCount;
    let start = 0;
    for (const part of parts) {
      const place = sliced(whole, axis, start, part.shape[axis]);
      if (elementCount(part.shape) > 0 && !sameElements(part, place)) addCopy(p.work, part, place);
      start += part.shape[axis];
    }
    return p.work.phaseCount > firstPhase ? "copy" : "view";
  },
};
