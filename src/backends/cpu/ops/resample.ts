/** Ops that read at positions that are known when they are planned: resize, pad, and gather with constant indices. */
import { elementCount, numbersOf, type Shape } from "../../../base/tensor.js";
import { argument, literal } from "../../../expr/expr.js";
import { blocksOf } from "../../../kernels/cpu/fold.js";
import { FLOAT_BYTES, times } from "../../../kernels/cpu/machine.js";
import { resampleKernel, TAP_BYTES } from "../../../kernels/cpu/resample.js";
import { paddedSource } from "../../../ops/movement.js";
import { type ResizeTaps, resizeTaps } from "../../../ops/resize.js";
import type { BoundNodeOf, BoundValue } from "../../../runtime/backend.js";
import { isExactAsFloat } from "../elementwise.js";
import { planSink, SinkPlan } from "../epilogue.js";
import { addCopy, addMap } from "../loops.js";
import type { Planner, Planning } from "../planning.js";
import {
  advance,
  broadcast,
  newView,
  orderOf,
  type Ref,
  reshaped,
  sliced,
  transposed,
  type View,
  viewAt,
  withInnermost,
} from "../view.js";

/** For each position of an axis, `count` cells of the input and their weights. */
type Taps = Pick<ResizeTaps, "count" | "indices" | "weights">;

/** Beyond this, a table would cost more than it saves. */
const MOST_TABLE_TAPS = 2 ** 22;

function picking(indices: ArrayLike<number>): Taps {
  return { count: 1, indices: Int32Array.from(indices), weights: new Float64Array(indices.length).fill(1) };
}

/** A tap without weight would turn an infinite cell into NaN, so it shares the cell and weight of the heaviest. */
function withoutIdleTaps({ count, indices, weights }: Taps): Taps {
  for (let first = 0; first < indices.length; first += count) {
    for (let tap = first; tap < first + count; tap++) {
      if (weights[tap] !== 0) continue;
      let heaviest = first;
      for (let other = first; other < first + count; other++) if (weights[other] > weights[heaviest]) heaviest = other;
      weights[heaviest] /= 2;
      [indices[tap], weights[tap]] = [indices[heaviest], weights[heaviest]];
    }
  }
  return { count, indices, weights };
}

/** The taps of two axes as those of one, whose indices are offsets. */
function joined(outer: Taps, inner: Taps, stride: number): Taps {
  const length = outer.indices.length * inner.indices.length;
  const [indices, weights] = [new Int32Array(length), new Float64Array(length)];
  let at = 0;
  for (let row = 0; row < outer.indices.length; row += outer.count) {
    for (let cell = 0; cell < inner.indices.length; cell += inner.count) {
      for (let a = row; a < row + outer.count; a++) {
        for (let b = cell; b < cell + inner.count; b++, at++) {
          indices[at] = outer.indices[a] + inner.indices[b] * stride;
          weights[at] = outer.weights[a] * inner.weights[b];
        }
      }
    }
  }
  return { count: outer.count * inner.count, indices, weights };
}

function tableOf(p: Planning, key: string, { indices, weights }: Taps): Ref {
  return p.table(key, () => {
    const words = new Int32Array(2 * indices.length);
    const floats = new Float32Array(words.buffer);
    for (let tap = 0; tap < indices.length; tap++) {
      words[2 * tap] = indices[tap] * FLOAT_BYTES;
      floats[2 * tap + 1] = weights[tap];
    }
    return words;
  });
}

/** Adds a phase that resamples `source`, whose last axis is contiguous and stays as it is, into the sink's rows. */
function addResample(p: Planning, source: View, taps: readonly (Taps | undefined)[], sink: SinkPlan): void {
  const { work, target } = p;
  const { shape, strides } = source;
  const last = shape.length - 1;
  const over = (axes: readonly number[]): Taps =>
    axes.reduce(
      (all, axis) => joined(all, taps[axis] ?? picking(times(shape[axis], Number)), strides[axis]),
      picking([0]),
    );
  const axes = times(last, Number);
  const [lineTaps, cellTaps] = [over(axes.slice(0, -1)), over(axes.slice(-1))];
  const [lines, cells] = [lineTaps, cellTaps].map(({ indices, count }) => indices.length / count);
  const { blocks, ...spec } = blocksOf(target.lanes, shape[last]);
  const kernel = work.kernel(resampleKernel, {
    ...spec,
    lineTaps: lineTaps.count,
    cellTaps: cellTaps.count,
    sink: sink.spec,
  });
  const lineTable = tableOf(p, `lines of phase ${work.phaseCount}`, lineTaps);
  const cellTable = tableOf(p, `cells of phase ${work.phaseCount}`, cellTaps);
  const shared = { ...sink.args, input: source, cells, cellTable, blocks };
  const cycles = lines * cells * (2 + lineTaps.count * cellTaps.count) * Math.ceil(shape[last] / target.lanes);
  work.split(lines, cycles, (first, end) => {
    const table = advance(lineTable, (first * lineTaps.count * TAP_BYTES) / FLOAT_BYTES);
    work.call(kernel, { lines: end - first, lineTable: table, row: first * cells }, shared);
  });
}

/** A new view of the given shape, laid out like `source`, that holds its cells at the taps. */
function picked(p: Planning, source: View, shape: Shape, taps: readonly (Taps | undefined)[]): View {
  const order = orderOf(source);
  const inner = order[order.length - 1];
  const turned = transposed(source, order);
  const turnedTaps = order.map((axis) => taps[axis]);
  const isVector = !taps[inner] && source.strides[inner] === 1;
  const result = newView(shape, order);
  const sink = SinkPlan.plain({ buffer: result.buffer, offset: 0, stride: isVector ? shape[inner] : 1 });
  addResample(p, isVector ? turned : viewAt(turned, [...turned.shape, 1], [...turned.strides, 1]), turnedTaps, sink);
  return result;
}

function tapsOf({ inputs: [{ shape }], attrs }: BoundNodeOf<"resize">): (ResizeTaps | undefined)[] {
  return shape.map((size, axis) => resizeTaps(attrs, axis, size));
}

export const resize: Planner<"resize"> = {
  supports(node) {
    if (node.inputs[0].dtype !== "float32") return false;
    const taps = tapsOf(node);
    const lengths = node.outputs[0].shape.map((size, axis) => taps[axis]?.indices.length ?? size);
    const lineTaps = elementCount(lengths) / Math.max(1, ...lengths.filter((_, axis) => !taps[axis]));
    const isTabular = lineTaps / lengths[lengths.length - 1] <= MOST_TABLE_TAPS;
    return isTabular && taps.includes(undefined) && taps.every((each) => !each?.outside.length);
  },
  takesEpilogue: true,
  plan(p, node, step) {
    const [input] = node.inputs;
    const { shape } = input;
    const taps = tapsOf(node).map((each) => each && withoutIdleTaps(each));
    const { strides } = p.view(input);
    // Vectors run along the contiguous axis if that stays as it is, and otherwise along the longest one that does.
    const merit = (axis: number): number => (taps[axis] ? -1 : shape[axis] * (strides[axis] === 1 ? 2 ** 32 : 1));
    const axis = times(shape.length, Number).reduce((best, each) => (merit(each) >= merit(best) ? each : best));
    const order = withInnermost(shape.length, axis);
    const source = p.arranged(
      input,
      (view) => shape[axis] === 1 || view.strides[axis] === 1,
      () => newView(shape, order, p.padded(shape[axis])),
    );
    addResample(
      p,
      transposed(source, order),
      order.map((each) => taps[each]),
      planSink(p, step, axis),
    );
    return `resize ${node.attrs.mode}`;
  },
};

/** The indices from 0 up, if they are constant and inside the axis. The reference reports those that are not. */
function positionsOf({ constant }: BoundValue, size: number): number[] | undefined {
  const indices = constant && [...numbersOf(constant.tensor())];
  if (!indices?.every((index) => index >= -size && index < size)) return undefined;
  return indices.map((index) => (index < 0 ? index + size : index));
}

export const gather: Planner<"gather"> = {
  supports: ({ inputs: [data, indices], attrs }) =>
    isExactAsFloat(data.dtype) && !attrs.batchDims && positionsOf(indices, data.shape[attrs.axis]) !== undefined,
  plan(p, { inputs: [data, indices], outputs: [output], attrs: { axis } }) {
    const source = p.view(data);
    const positions = positionsOf(indices, data.shape[axis]) as number[];
    const [first, second = first + 1] = positions;
    const isSlice = second !== first && positions.every((position, i) => position === first + i * (second - first));
    const taps = data.shape.map((_, each) => (each === axis ? picking(positions) : undefined));
    const flat = isSlice
      ? sliced(source, axis, first, positions.length, second - first)
      : picked(p, source, data.shape.with(axis, positions.length), taps);
    p.bind(output, reshaped(flat, output.shape) as View);
    return isSlice ? "view" : "gather";
  },
};

/** Copies what is not cropped, and fills the margins of each axis in turn. */
function padWithConstant(p: Planning, { inputs: [input, filler], outputs: [output], attrs }: BoundNodeOf<"pad">): void {
  let source = p.view(input);
  const order = orderOf(source);
  let rest = p.create(output, order, order.at(-1) === 1);
  for (const [axis, size] of output.shape.entries()) {
    const within = (position: number): number => Math.min(Math.max(position, 0), size);
    const [start, end] = [within(attrs.begin[axis]), within(attrs.begin[axis] + input.shape[axis])];
    for (const margin of [sliced(rest, axis, 0, start), sliced(rest, axis, end, size - end)]) {
      if (elementCount(margin.shape) === 0) continue;
      if (filler) addMap(p.work, argument(0), [broadcast(p.view(filler), margin.shape)], margin);
      else addMap(p.work, literal(0), [], margin);
    }
    rest = sliced(rest, axis, start, end - start);
    source = sliced(source, axis, start - attrs.begin[axis], end - start);
  }
  if (elementCount(rest.shape) > 0) addCopy(p.work, source, rest);
}

export const pad: Planner<"pad"> = {
  supports: ({ outputs: [{ dtype, shape }], attrs }) =>
    isExactAsFloat(dtype) && shape.length > 0 && (attrs.mode === "constant" || Math.max(...shape) <= MOST_TABLE_TAPS),
  plan(p, node) {
    const { inputs, outputs, attrs } = node;
    if (attrs.mode === "constant") {
      padWithConstant(p, node);
    } else {
      const taps = outputs[0].shape.map((size, axis) =>
        attrs.begin[axis] === 0 && attrs.end[axis] === 0
          ? undefined
          : picking(times(size, (at) => paddedSource(attrs.mode, at - attrs.begin[axis], inputs[0].shape[axis]))),
      );
      p.bind(outputs[0], picked(p, p.view(inputs[0]), outputs[0].shape, taps));
    }
    return "pad";
  },
};
