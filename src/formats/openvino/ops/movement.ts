/** Operations that rearrange elements by their positions alone. */
import type { Dim } from "../../../dims/index.js";
import * as dims from "../../../dims/index.js";
import type { CoreValue } from "../../../graph/graph.js";
import { shuffleChannels } from "../../../ops/composite/layers.js";
import {
  axisRange,
  depthToSpace,
  type SliceRange,
  spaceToDepth,
  split,
  stridedSlice,
} from "../../../ops/composite/shapes.js";
import { invalid } from "../../../ops/definition.js";
import { allInputs, axesAt, axisAt, axisIn, type Layer, type Operations, since } from "./operation.js";

const BLOCKS_FIRST = { blocks_first: true, depth_first: false };

function transpose(layer: Layer): CoreValue {
  const { b, x } = layer;
  const order = axesAt(layer, 1);
  return b.transpose(x, order.length > 0 ? order : [...x.shape.keys()].reverse());
}

function evenSplit(layer: Layer): CoreValue[] {
  const { b, x, attrs, node } = layer;
  const [axis, parts] = [axisAt(layer, 1), attrs.positive("num_splits")];
  b.check.lengths(parts, { "the list of output ports": node.outputs });
  return split(
    b,
    x,
    axis,
    node.outputs.map(() => dims.floorDiv(x.shape[axis], parts)),
  );
}

function variadicSplit(layer: Layer): CoreValue[] {
  const { b, x, input } = layer;
  const [axis, lengths] = [axisAt(layer, 1), b.readDims(input(2), 0)];
  const rest = dims.sub(x.shape[axis], dims.add(dims.sum(lengths), 1));
  return split(
    b,
    x,
    axis,
    lengths.map((length) => (length === -1 ? rest : length)),
  );
}

/** Slice's and SliceScatter's start, stop, step and axes, from input `first` on. */
export function sliceRanges(layer: Layer, first: number): SliceRange[] {
  const { b, inputs, input } = layer;
  const [starts, ends] = [b.readDims(input(first)), b.readDims(input(first + 1))];
  const steps = b.numbers(input(first + 2), "the steps");
  const axes = inputs[first + 3] ? axesAt(layer, first + 3) : [...starts.keys()];
  b.check.lengths(starts.length, { stop: ends, step: steps, axes });
  return axes.map((axis, i) => ({ axis, start: starts[i], end: ends[i], step: steps[i] }));
}

function maskedSlice({ b, x, attrs, inputs, input }: Layer): CoreValue {
  const [starts, ends] = [b.readDims(input(1)), b.readDims(input(2))];
  const steps = inputs[3] ? b.numbers(inputs[3], "the strides") : starts.map(() => 1);
  b.check.lengths(starts.length, { end: ends, strides: steps });
  const [fromStart, toEnd, isNew, isShrunk, isEllipsis] = ["begin", "end", "new_axis", "shrink_axis", "ellipsis"].map(
    (name) => attrs.integers(`${name}_mask`, []),
  );
  const named = starts.filter((_, i) => !isNew[i] && !isEllipsis[i]).length;
  if (named > x.shape.length) invalid(`${named} axes are sliced, but the input has ${x.shape.length}`);
  const ranges: SliceRange[] = [];
  /** For each axis of the result, the axis of the input that it is, or -1 for a new one. */
  const kept: number[] = [];
  let axis = 0;
  for (const [i, start] of starts.entries()) {
    if (isEllipsis[i]) {
      for (const end = axis + x.shape.length - named; axis < end; ) kept.push(axis++);
    } else if (isNew[i]) {
      kept.push(-1);
    } else if (isShrunk[i]) {
      const index = fromStart[i] ? 0 : dims.add(start, dims.mul(dims.lessThan(start, 0), x.shape[axis] ?? 0));
      ranges.push({ axis: axis++, start: index, end: dims.add(index, 1) });
    } else {
      ranges.push({
        axis,
        start: fromStart[i] ? undefined : start,
        end: toEnd[i] ? undefined : ends[i],
        step: steps[i],
      });
      kept.push(axis++);
    }
  }
  const sliced = stridedSlice(b, x, ranges);
  return b.reshape(
    sliced,
    [...kept, ...axisRange(axis, x.shape.length)].map((from) => sliced.shape[from] ?? 1),
  );
}

function pad({ b, x, attrs, inputs, input }: Layer): CoreValue {
  const mode = attrs.oneOf("pad_mode", ["constant", "edge", "reflect", "symmetric"]);
  // Model Optimizer repeated the fourth input here.
  attrs.ignore("pad_value");
  const value = mode === "constant" && inputs[3] ? [b.reshape(b.cast(inputs[3], x.dtype), [])] : [];
  return b.op("pad", [x, ...value], { mode, begin: b.readDims(input(1)), end: b.readDims(input(2)) });
}

function reverse(layer: Layer): CoreValue {
  const { b, x, attrs, input } = layer;
  const isMask = attrs.choice("mode", { index: false, mask: true });
  const axes = isMask ? b.numbers(input(1), "the mask").flatMap((flag, axis) => (flag ? axis : [])) : axesAt(layer, 1);
  return stridedSlice(
    b,
    x,
    axes.map((axis) => ({ axis, step: -1 })),
  );
}

function roll(layer: Layer): CoreValue {
  const { b, x, input } = layer;
  const shifts = b.readDims(input(1));
  const axes = axesAt(layer, 2);
  if (shifts.length !== 1) b.check.lengths(axes.length, { "the list of shifts": shifts });
  return axes.reduce((rolled, axis, i) => {
    const tail = dims.mod(shifts[i] ?? shifts[0], x.shape[axis]);
    return tail === 0
      ? rolled
      : b.concat(split(b, rolled, axis, [dims.sub(x.shape[axis], tail), tail]).reverse(), axis);
  }, x);
}

function blockInputs({ b, x, input }: Layer): { blocks: number[]; begin: Dim[]; end: Dim[] } {
  const [blocks, begin, end] = [
    b.numbers(input(1), "the block shape"),
    b.readDims(input(2), 0),
    b.readDims(input(3), 0),
  ];
  b.check.lengths(x.shape.length, { "the block shape": blocks, "the first margins": begin, "the last margins": end });
  if (blocks[0] !== 1 || blocks.some((size) => size < 1)) invalid("the block shape must be positive, and start with 1");
  return { blocks: blocks.slice(1), begin, end };
}

function spaceToBatch(layer: Layer): CoreValue {
  const { b, x } = layer;
  const { blocks, begin, end } = blockInputs(layer);
  const padded = b.op("pad", [x], { mode: "constant", begin, end });
  const sizes = blocks.map((block, i) => dims.floorDiv(padded.shape[i + 1], block));
  const parted = b.reshape(padded, [x.shape[0], ...blocks.flatMap((block, i) => [sizes[i], block])]);
  const moved = b.transpose(parted, [...blocks.map((_, i) => 2 * i + 2), 0, ...blocks.map((_, i) => 2 * i + 1)]);
  return b.reshape(moved, [dims.product([x.shape[0], ...blocks]), ...sizes]);
}

function batchToSpace(layer: Layer): CoreValue {
  const { b, x } = layer;
  const { blocks, begin, end } = blockInputs(layer);
  const [batch, sizes] = [dims.floorDiv(x.shape[0], dims.product(blocks)), x.shape.slice(1)];
  const parted = b.reshape(x, [...blocks, batch, ...sizes]);
  const moved = b.transpose(parted, [blocks.length, ...blocks.flatMap((_, i) => [blocks.length + 1 + i, i])]);
  const whole = b.reshape(moved, [batch, ...sizes.map((size, i) => dims.mul(size, blocks[i]))]);
  const kept = whole.shape.map((size, axis) => dims.sub(size, dims.add(begin[axis], end[axis])));
  return b.op("slice", [whole], { starts: begin, sizes: kept, steps: kept.map(() => 1) });
}

export const MOVEMENT: Operations = {
  Transpose: since(1, transpose),
  Concat: since(1, (layer) => layer.b.concat(allInputs(layer), axisIn(layer, "axis"))),
  Split: since(1, evenSplit),
  VariadicSplit: since(1, variadicSplit),
  Slice: since(8, (layer) => stridedSlice(layer.b, layer.x, sliceRanges(layer, 1))),
  StridedSlice: since(1, maskedSlice),
  Pad: since(1, pad),
  Reverse: since(1, reverse),
  Roll: since(7, roll),
  DepthToSpace: since(1, ({ b, x, attrs }) =>
    depthToSpace(b, x, attrs.positive("block_size", 1), attrs.choice("mode", BLOCKS_FIRST)),
  ),
  SpaceToDepth: since(1, ({ b, x, attrs }) =>
    spaceToDepth(b, x, attrs.positive("block_size", 1), attrs.choice("mode", BLOCKS_FIRST)),
  ),
  SpaceToBatch: since(2, spaceToBatch),
  BatchToSpace: since(2, batchToSpace),
  ShuffleChannels: since(3, (layer) =>
    shuffleChannels(layer.b, layer.x, axisIn(layer, "axis", 1), layer.attrs.positive("group", 1)),
  ),
};
