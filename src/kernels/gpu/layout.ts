/** Views of views: everything that rearranges a tensor without touching memory. */

import { bytesPerElement, type DType } from "../../base/dtype.js";
import { roundUp } from "../../base/integers.js";
import { elementCount, type Shape, stridesOf } from "../../base/tensor.js";
import { advance, type Pointer } from "./launch.js";
import { lanesOf, VECTOR_BYTES, type View } from "./view.js";

/** How to lay out a new tensor. */
export interface Layout {
  /** The axes, outermost first. */
  readonly order: readonly number[];
  /** Whether the innermost axis is packed, if the elements are floats. */
  readonly padded: boolean;
}

export const axesOf = (shape: Shape): number[] => [...shape.keys()];

export const rowMajor = (shape: Shape, padded = false): Layout => ({ order: axesOf(shape), padded });

export const channelsLast = (shape: Shape): Layout => ({ order: [0, ...axesOf(shape).slice(2), 1], padded: true });

/** Whether kernels hold elements of this type as float32, and move them as vectors. */
export const isVectorType = (dtype: DType): boolean => dtype === "float16" || dtype === "float32";

/** `paddedAxis` names an axis whose rows own zeros up to the next vector boundary. Whole rows need not be named. */
export function viewOf(
  dtype: DType,
  pointer: Pointer,
  shape: Shape,
  strides: readonly number[],
  paddedAxis?: number,
): View {
  const lanes = lanesOf(dtype);
  const axis = paddedAxis ?? shape.findIndex((size, each) => strides[each] === 1 && size % lanes === 0);
  const isAligned =
    pointer.byteOffset % VECTOR_BYTES === 0 &&
    strides.every((stride, each) => each === axis || shape[each] === 1 || stride % lanes === 0);
  return {
    dtype,
    pointer,
    shape,
    strides,
    packedAxis: axis >= 0 && isAligned && isVectorType(dtype) ? axis : undefined,
  };
}

/** The packed axis, if its rows end in padding. */
export function paddedAxisOf({ dtype, shape, packedAxis }: View): number | undefined {
  return packedAxis !== undefined && shape[packedAxis] % lanesOf(dtype) !== 0 ? packedAxis : undefined;
}

/** A view of new memory, which `allocate` gives for a number of elements. */
export function layOut(dtype: DType, shape: Shape, layout: Layout, allocate: (cells: number) => Pointer): View {
  const paddedAxis = layout.padded && isVectorType(dtype) ? layout.order.at(-1) : undefined;
  const strides = new Array<number>(shape.length);
  let cells = 1;
  for (const axis of layout.order.toReversed()) {
    strides[axis] = cells;
    cells *= axis === paddedAxis ? roundUp(shape[axis], lanesOf(dtype)) : shape[axis];
  }
  return viewOf(dtype, allocate(cells), shape, strides, paddedAxis);
}

/** The layout that a view resembles. */
export function layoutOf({ shape, strides, packedAxis }: View): Layout {
  const step = (axis: number): number => {
    if (axis === packedAxis) return 0;
    return shape[axis] === 1 || strides[axis] === 0 ? Number.MAX_SAFE_INTEGER : Math.abs(strides[axis]);
  };
  return { order: axesOf(shape).sort((a, b) => step(b) - step(a)), padded: packedAxis !== undefined };
}

export function isDense({ shape, strides }: View): boolean {
  return stridesOf(shape).every((stride, axis) => shape[axis] === 1 || strides[axis] === stride);
}

/** Whether writing one view, with its padding, writes the other. Both have one shape. */
export function coincide(a: View, b: View): boolean {
  return (
    a.dtype === b.dtype &&
    a.pointer.allocation === b.pointer.allocation &&
    a.pointer.byteOffset === b.pointer.byteOffset &&
    paddedAxisOf(a) === paddedAxisOf(b) &&
    a.shape.every((size, axis) => size === 1 || a.strides[axis] === b.strides[axis])
  );
}

/** Axis i of the result is axis `axes[i]` of the view, or a repetition of it where that is `undefined`. */
export function rearrange(view: View, shape: Shape, axes: readonly (number | undefined)[]): View {
  const isKept = (axis: number | undefined, at: number): axis is number =>
    axis !== undefined && view.shape[axis] === shape[at];
  const strides = axes.map((axis, at) => (isKept(axis, at) ? view.strides[axis] : 0));
  const packedAxis = axes.findIndex((axis, at) => isKept(axis, at) && axis === view.packedAxis);
  return viewOf(view.dtype, view.pointer, shape, strides, packedAxis < 0 ? undefined : packedAxis);
}

export function transposeView(view: View, perm: readonly number[]): View {
  return rearrange(
    view,
    perm.map((axis) => view.shape[axis]),
    perm,
  );
}

export function broadcastView(view: View, shape: Shape): View {
  const added = shape.length - view.shape.length;
  return rearrange(
    view,
    shape,
    shape.map((_, axis) => (axis < added ? undefined : axis - added)),
  );
}

export function sliceView(view: View, starts: readonly number[], sizes: Shape, steps?: readonly number[]): View {
  const skipped = starts.reduce((cells, start, axis) => cells + start * view.strides[axis], 0);
  const strides = view.strides.map((stride, axis) => (sizes[axis] === 1 ? stride : stride * (steps?.[axis] ?? 1)));
  const axis = paddedAxisOf(view);
  const keepsPadding = axis !== undefined && strides[axis] === 1 && starts[axis] + sizes[axis] === view.shape[axis];
  const pointer = advance(view.pointer, skipped * bytesPerElement(view.dtype));
  return viewOf(view.dtype, pointer, sizes, strides, keepsPadding ? axis : undefined);
}

/** `size` positions of one axis. */
export function sliceAlong(view: View, axis: number, start: number, size: number): View {
  return sliceView(view, view.shape.map(() => 0).with(axis, start), view.shape.with(axis, size));
}

/** `undefined` where no strides give the new shape. */
export function reshapeView(view: View, shape: Shape): View | undefined {
  const old = axesOf(view.shape).filter((axis) => view.shape[axis] > 1);
  const strides = shape.map(() => 0);
  // The part of a run of old axes, dense among themselves, that new axes have not taken yet.
  let [cellsLeft, stride] = [1, 0];
  for (const axis of axesOf(shape).reverse()) {
    while (cellsLeft % shape[axis] !== 0) {
      const next = old.pop() as number;
      if (cellsLeft === 1) stride = view.strides[next];
      else if (view.strides[next] !== stride * cellsLeft) return undefined;
      cellsLeft *= view.shape[next];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    cellsLeft /= shape[axis];
  }
  const padded = paddedAxisOf(view);
  const rowLength = padded === undefined ? 0 : view.shape[padded];
  const kept = shape.findIndex((size, axis) => size === rowLength && size > 1 && strides[axis] === 1);
  return viewOf(view.dtype, view.pointer, shape, strides, kept < 0 ? undefined : kept);
}

/**
 * Describes views of one shape with as few axes as possible. Each of `groups` lists axes, outermost first, that may
 * merge with their neighbours, and becomes at least `least` axes. A `fixed` axis stays, even if its size is 1.
 */
export function mergeAxes(
  views: readonly View[],
  groups: readonly (readonly number[])[],
  least: number,
  fixed?: number,
): { views: View[]; groups: number[][] } {
  const { shape } = views[0];
  const runs: number[][] = [];
  const merged = groups.map((group) => {
    const own: number[][] = [];
    for (const axis of group.filter((each) => shape[each] > 1 || each === fixed)) {
      const outer = own.at(-1)?.at(-1);
      const follows = (view: View): boolean => view.strides[outer as number] === view.strides[axis] * shape[axis];
      if (outer !== undefined && outer !== fixed && axis !== fixed && views.every(follows)) own.at(-1)?.push(axis);
      else own.push([axis]);
    }
    while (own.length < least) own.unshift([]);
    return own.map((run) => runs.push(run) - 1);
  });
  const sizes = runs.map((run) => elementCount(run.map((axis) => shape[axis])));
  const describe = (view: View): View => {
    const strides = runs.map((run) => (run.length > 0 ? view.strides[run[run.length - 1]] : 0));
    const padded = runs.findIndex((run) => run.length === 1 && run[0] === paddedAxisOf(view));
    return viewOf(view.dtype, view.pointer, sizes, strides, padded < 0 ? undefined : padded);
  };
  return { views: views.map(describe), groups: merged };
}
