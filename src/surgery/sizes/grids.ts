/**
 * Constants that have the exported size but can be continued to another: grids of cell positions, and tensors that are
 * the same all along an axis, such as anchors, strides and zero states. Learned tables are neither.
 */
import type { DType } from "../../base/dtype.js";
import { checkLimit } from "../../base/limits.js";
import { elementCount, numbersOf, type Shape, stridesOf, type Tensor, tensorFrom } from "../../base/tensor.js";
import { allNumbers } from "../../dims/dim.js";
import type { Size } from "../../formats/sizes.js";
import type { Value } from "../../graph/graph.js";
import { broadcastStrides, forEachOffset, stridedCopy } from "../../ops/indexing.js";
import { concatenate } from "../../ops/movement.js";
import { type Factor, fixed, type Layout, newSize, oldSize, varies } from "./axes.js";
import type { NodeContext } from "./context.js";

/** Over the factors as axes: `base`, plus for each varying factor its `slope` times the position along it. */
interface Patch {
  readonly layouts: readonly Layout[];
  readonly factors: readonly Factor[];
  /** The shape of `base` and the slopes: 1 for each varying factor. */
  readonly cell: Shape;
  readonly base: Float64Array;
  readonly slopes: ReadonlyMap<number, Float64Array>;
}

/** Patches that are joined along `axis`, one for each part of a concatenation. */
export interface Grid {
  readonly dtype: DType;
  readonly axis: number;
  readonly patches: readonly Patch[];
}

function valuesAt({ cell, base, slopes }: Patch, shape: Shape): Float64Array {
  const values = new Float64Array(elementCount(shape));
  const strides = stridesOf(shape);
  forEachOffset(shape, broadcastStrides(cell, cell.length), (at, offset) => {
    values[at] = base[offset];
    for (const [axis, slope] of slopes) values[at] += slope[offset] * (Math.floor(at / strides[axis]) % shape[axis]);
  });
  return values;
}

/**
 * Steps of a fraction, or a start outside the first cell, mean coordinates that were scaled or centred by the size. Any
 * two values lie on a line, so two cells count only as plain positions.
 */
function isGridStep(step: number, start: number, cells: number): boolean {
  return cells === 2 ? step === 1 && Math.abs(start) <= 0.5 : Number.isInteger(step) && Math.abs(start) <= step;
}

function fitPatch(values: Float64Array, layouts: readonly Layout[]): Patch | undefined {
  const factors = layouts.flat();
  const shape = factors.map(({ old }) => old);
  const cell = factors.map((factor) => (varies(factor) ? 1 : factor.old));
  const strides = stridesOf(shape);
  const base = picked(values, cell, strides, 0);
  const slopes = new Map<number, Float64Array>();
  for (const [axis, factor] of factors.entries()) {
    if (!varies(factor) || factor.old === 1) continue;
    const slope = picked(values, cell, strides, strides[axis]).map((value, at) =>
      value === base[at] ? 0 : value - base[at],
    );
    if (!slope.every((step, at) => step === 0 || isGridStep(step, base[at], factor.old))) return undefined;
    if (slope.some((step) => step !== 0)) slopes.set(axis, slope);
  }
  // One row shows no step. Next to an axis that has one, it may well be a grid's.
  const isRowUnknown =
    slopes.size > 0 && factors.some((factor, axis) => varies(factor) && factor.old === 1 && axis > 0);
  const patch = { layouts, factors, cell, base, slopes };
  return !isRowUnknown && valuesAt(patch, shape).every((value, at) => value === values[at]) ? patch : undefined;
}

/** The elements that `strides` reach from `start` on. */
function picked(data: Float64Array, shape: Shape, strides: readonly number[], start: number): Float64Array {
  return stridedCopy({ dtype: "float64", shape: [data.length], data }, shape, strides, start).data as Float64Array;
}

/** The rule that gives exactly this tensor at its old size, if there is one. `layouts` has an entry for each axis. */
export function fitGrid(tensor: Tensor, layouts: readonly Layout[]): Grid | undefined {
  const { dtype, shape } = tensor;
  const values = new Float64Array(numbersOf(tensor));
  const whole = fitPatch(values, layouts);
  const axis = layouts.findIndex((layout) => layout.length === 1 && layout[0].parts && varies(layout[0]));
  if (whole || axis < 0) return whole && { dtype, axis: 0, patches: [whole] };
  const strides = stridesOf(shape);
  let start = 0;
  const patches = (layouts[axis][0].parts ?? []).map((part) => {
    const own = picked(values, shape.with(axis, oldSize(part)), strides, start * strides[axis]);
    start += oldSize(part);
    return fitPatch(own, layouts.with(axis, part));
  });
  // A part of one cell shows no step, although the other parts show that it has one.
  const hasSteps = patches.some((patch) => patch && patch.slopes.size > 0);
  const isSound = (patch: Patch | undefined): patch is Patch =>
    patch !== undefined && !(hasSteps && patch.layouts[axis].some((factor) => varies(factor) && factor.old === 1));
  return patches.every(isSound) ? { dtype, axis, patches } : undefined;
}

/** For an operand that broadcasts: the same rule with size 1 on each varying axis along which nothing changes. */
export function shrinkGrid(grid: Grid): Grid {
  if (grid.patches.length > 1) return grid;
  const [patch] = grid.patches;
  let next = 0;
  const layouts = patch.layouts.map((layout) => {
    const places = layout.map(() => next++);
    const isFlat = places.every((place) => !patch.slopes.has(place) && patch.cell[place] === 1);
    return isFlat ? layout.map(() => fixed(1)) : layout;
  });
  return { ...grid, patches: [{ ...patch, layouts, factors: layouts.flat() }] };
}

function writePatch(context: NodeContext, patch: Patch, dtype: DType): Value {
  const { writer } = context;
  const { factors, layouts, cell } = patch;
  const sizeOf = (layout: Layout): Size => context.size(layout);
  let sum = writer.constant(tensorFrom(dtype, cell, patch.base));
  for (const [axis, slope] of patch.slopes) {
    const length = writer.reshape(context.vector([sizeOf([factors[axis]])]), context.vector([]));
    const positions = writer.cast(writer.count(length), dtype);
    const column = writer.reshape(positions, context.vector(factors.map((_, each) => (each === axis ? -1 : 1))));
    const steps = writer.arithmetic("mul", column, writer.constant(tensorFrom(dtype, cell, slope)));
    sum = writer.arithmetic("add", sum, steps);
  }
  const full = writer.expand(sum, context.vector(factors.map((factor) => sizeOf([factor]))));
  return factors.length === layouts.length ? full : writer.reshape(full, context.vector(layouts.map(sizeOf)));
}

/** A constant where the new sizes are numbers, and nodes that compute the grid otherwise. */
export function writeGrid(context: NodeContext, { dtype, axis, patches }: Grid): Value {
  if (patches.every(({ factors }) => allNumbers(factors.map(({ now }) => now)))) {
    const parts = patches.map((patch) => {
      const shape = patch.layouts.map(newSize) as number[];
      checkLimit("foldedBytes", 8 * elementCount(shape), "the size in bytes of a grid");
      return tensorFrom(
        dtype,
        shape,
        valuesAt(
          patch,
          patch.factors.map(({ now }) => now as number),
        ),
      );
    });
    return context.writer.constant(parts.length === 1 ? parts[0] : concatenate(parts, axis));
  }
  const parts = patches.map((patch) => writePatch(context, patch, dtype));
  return parts.length === 1 ? parts[0] : context.writer.concat(parts, axis);
}

export function describeGrid({ patches }: Grid): string {
  return patches.some(({ slopes }) => slopes.size > 0) ? "grid" : "repeated values";
}
