/** Where tensors lie: strided views of buffers. Offsets and strides count floats. */
import type { Shape } from "../../base/tensor.js";
import { times } from "../../kernels/cpu/machine.js";

/** Storage that kernels address. One without an address gets a place in the arena for as long as calls use it. */
export interface Buffer {
  readonly floats: number;
  readonly address?: number;
}

export interface Ref {
  readonly buffer: Buffer;
  readonly offset: number;
}

/** A stride may be negative, or zero where the view is broadcast. That of an axis of size 1 means nothing. */
export interface View extends Ref {
  readonly shape: Shape;
  readonly strides: readonly number[];
}

/** A tensor as a matrix: one axis is contiguous, and the others, in their order, flatten to rows `stride` apart. */
export interface Rows extends Ref {
  readonly stride: number;
}

/** The running thread's own memory, whose contents last for one task. Ask for its size with `WorkBuilder.scratch`. */
export const SCRATCH: Buffer = { floats: 0 };

export function advance({ buffer, offset }: Ref, floats: number): Ref {
  return { buffer, offset: offset + floats };
}

export function viewAt({ buffer, offset }: Ref, shape: Shape, strides: readonly number[]): View {
  return { buffer, offset, shape, strides };
}

export const rowMajor = (rank: number): number[] => times(rank, (axis) => axis);

/** Row-major order with one axis moved innermost. For axis 1 that is channels-last. */
export function withInnermost(rank: number, inner: number): number[] {
  return times(rank, (depth) => (depth === rank - 1 ? inner : depth < inner ? depth : depth + 1));
}

/** A view of a new buffer. `order` lists the axes from the outermost in; the innermost takes `innerExtent` floats. */
export function newView(shape: Shape, order: readonly number[], innerExtent?: number): View {
  const strides = shape.map(() => 0);
  let floats = 1;
  for (let depth = order.length - 1; depth >= 0; depth--) {
    const axis = order[depth];
    strides[axis] = floats;
    floats *= depth === order.length - 1 ? (innerExtent ?? shape[axis]) : shape[axis];
  }
  return { buffer: { floats }, offset: 0, shape, strides };
}

/** The axes from the largest stride to the smallest, after those that do not move. */
export function orderOf({ shape, strides }: View): number[] {
  const reach = (axis: number): number => (shape[axis] > 1 && Math.abs(strides[axis])) || Number.MAX_SAFE_INTEGER;
  return rowMajor(shape.length).sort((a, b) => reach(b) - reach(a));
}

export function transposed(view: View, perm: readonly number[]): View {
  return viewAt(
    view,
    perm.map((axis) => view.shape[axis]),
    perm.map((axis) => view.strides[axis]),
  );
}

/** `size` positions of one axis, from `start` on and `step` apart. */
export function sliced(view: View, axis: number, start: number, size: number, step = 1): View {
  const stride = view.strides[axis];
  return viewAt(advance(view, start * stride), view.shape.with(axis, size), view.strides.with(axis, stride * step));
}

/** By NumPy's rules. */
export function broadcast(view: View, shape: Shape): View {
  const added = shape.length - view.shape.length;
  const strides = shape.map((_, axis) => (view.shape[axis - added] > 1 ? view.strides[axis - added] : 0));
  return viewAt(view, shape, strides);
}

/** The same elements, in row-major order, under another shape; `undefined` if strides cannot express that. */
export function reshaped(view: View, shape: Shape): View | undefined {
  const runs = mergeAxes(view.shape, [view.strides]);
  const strides = shape.map(() => 0);
  let [left, stride] = [1, 1];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (shape[axis] === 1) continue;
    if (left === 1) {
      const run = runs.pop() as LoopAxis;
      [left, stride] = [run.size, run.strides[0]];
    }
    if (left % shape[axis] !== 0) return undefined;
    strides[axis] = stride;
    left /= shape[axis];
    stride *= shape[axis];
  }
  return viewAt(view, shape, strides);
}

/** The one stride at which the axes other than `inner` flatten, if there is one. With a single row it is 0. */
export function rowStrideOf({ shape, strides }: View, inner: number): number | undefined {
  let rowStride: number | undefined;
  let rows = 1;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (axis === inner || shape[axis] === 1) continue;
    rowStride ??= strides[axis];
    if (strides[axis] !== rows * rowStride) return undefined;
    rows *= shape[axis];
  }
  return rowStride ?? 0;
}

export function asRows(view: View, inner: number): Rows | undefined {
  const stride = rowStrideOf(view, inner);
  if (stride === undefined || (view.shape[inner] > 1 && view.strides[inner] !== 1)) return undefined;
  const isSingleRow = view.shape.every((size, axis) => size === 1 || axis === inner);
  return { buffer: view.buffer, offset: view.offset, stride: isSingleRow ? view.shape[inner] : stride };
}

export function sameElements(a: View, b: View): boolean {
  const isSameAxis = (size: number, axis: number): boolean => size === 1 || a.strides[axis] === b.strides[axis];
  return a.buffer === b.buffer && a.offset === b.offset && a.shape.every(isSameAxis);
}

/** One level of a loop over several views, with a stride for each. */
export interface LoopAxis {
  readonly size: number;
  readonly strides: readonly number[];
}

/** Drops the axes of size 1, and joins neighbours that every list of strides walks as one. */
export function mergeAxes(shape: Shape, strideLists: readonly (readonly number[])[]): LoopAxis[] {
  const axes: LoopAxis[] = [];
  for (let axis = 0; axis < shape.length; axis++) {
    const size = shape[axis];
    if (size === 1) continue;
    const strides = strideLists.map((list) => list[axis]);
    const outer = axes.at(-1);
    if (outer?.strides.every((stride, index) => stride === strides[index] * size)) {
      axes[axes.length - 1] = { size: outer.size * size, strides };
    } else {
      axes.push({ size, strides });
    }
  }
  return axes;
}

/** Calls `visit` at each position of the axes, with `starts` moved there. */
export function forEachPosition(
  axes: readonly LoopAxis[],
  starts: readonly Ref[],
  visit: (refs: readonly Ref[]) => void,
): void {
  if (axes.length === 0) {
    visit(starts);
    return;
  }
  const [{ size, strides }, ...inner] = axes;
  for (let position = 0; position < size; position++) {
    const moved = starts.map((start, index) => advance(start, position * strides[index]));
    forEachPosition(inner, moved, visit);
  }
}
