/** Outputs with a value for each place: semantic masks and pictures. */
import { isFloat, type NumberArray } from "../../base/dtype.js";
import type { Box, Mask, Region, Segment } from "../answer.js";
import type { Size } from "../frame.js";
import type { Placement } from "../placement.js";
import {
  best,
  type Decoder,
  isProbability,
  labelled,
  type Network,
  type Run,
  rowOf,
  sigmoid,
  soleOutput,
} from "./decoder.js";

/** Channel c of cell (x, y) lies at c * channelStride + (y * width + x) * cellStride. */
interface Grid extends Size {
  readonly channels: number;
  readonly channelStride: number;
  readonly cellStride: number;
}

/** The sole output as a map with the input's proportions, in the input's layout if it can be. */
function gridOf(network: Network): Grid | undefined {
  const [, ...sizes] = soleOutput(network)?.shape ?? [];
  if (sizes.length < 2 || sizes.length > 3) return undefined;
  const [a, b, c] = sizes.length === 2 ? [1, ...sizes] : sizes;
  const planar = { channels: a, height: b, width: c, channelStride: b * c, cellStride: 1 };
  const interleaved = { channels: c, height: a, width: b, channelStride: 1, cellStride: c };
  const { input, settings } = network;
  const isProportional = ({ width, height }: Size): boolean =>
    width * height > 1 && Math.abs(Math.log((width * input.height) / (height * input.width))) < 0.25;
  const grids =
    sizes.length === 2 ? [planar] : settings.layout === "nhwc" ? [interleaved, planar] : [planar, interleaved];
  return grids.find(isProportional);
}

/** For each pixel along one side of a region of the picture, the two cells around it and the second's weight. */
function taps(placement: Placement, region: Region, cells: number, side: "width" | "height"): number[][] {
  const { source, target, input } = placement;
  const start = side === "width" ? "x" : "y";
  return Array.from({ length: region[side] }, (_, i) => {
    const inInput = target[start] + ((region[start] + i + 0.5 - source[start]) * target[side]) / source[side];
    const at = Math.min(Math.max((inInput * cells) / input[side] - 0.5, 0), cells - 1);
    return [Math.floor(at), Math.ceil(at), at % 1];
  });
}

/** Gives a function that interpolates a map, which covers the input, at each pixel of a region of the picture. */
export function sampler(
  placement: Placement,
  region: Region,
  map: Size,
  stride = 1,
): (values: NumberArray, into: Float32Array) => void {
  const rows = taps(placement, region, map.height, "height");
  const columns = taps(placement, region, map.width, "width");
  const [lefts, rights] = [0, 1].map((i) => Int32Array.from(columns, (tap) => tap[i] * stride));
  const shares = Float32Array.from(columns, (tap) => tap[2]);
  return (values, into) => {
    for (const [y, [above, below, down]] of rows.entries()) {
      const [upper, lower] = [above * map.width * stride, below * map.width * stride];
      for (let x = 0; x < region.width; x++) {
        const left = values[upper + lefts[x]] * (1 - down) + values[lower + lefts[x]] * down;
        const right = values[upper + rights[x]] * (1 - down) + values[lower + rights[x]] * down;
        into[y * region.width + x] = left + (right - left) * shares[x];
      }
    }
  };
}

/** One segment for each class that some pixel has. A pixel of a negative class has none. */
function segmentsOf(region: Region, classOf: Int32Array, scoreOf: Float32Array): Omit<Segment, "label">[] {
  const found = new Map<number, { x1: number; y1: number; x2: number; y2: number; sum: number; count: number }>();
  for (let y = 0, at = 0; y < region.height; y++) {
    for (let x = 0; x < region.width; x++, at++) {
      if (classOf[at] < 0) continue;
      const seen = found.get(classOf[at]) ?? { x1: x, y1: y, x2: x, y2: y, sum: 0, count: 0 };
      if (seen.count++ === 0) found.set(classOf[at], seen);
      seen.x1 = Math.min(seen.x1, x);
      seen.x2 = Math.max(seen.x2, x + 1);
      seen.y2 = y + 1;
      seen.sum += scoreOf[at];
    }
  }
  return [...found].map(([id, { x1, y1, x2, y2, sum, count }]) => {
    const [width, height] = [x2 - x1, y2 - y1];
    const data = new Uint8Array(width * height);
    for (let y = 0; y < height; y++)
      for (let x = 0; x < width; x++) data[y * width + x] = Number(classOf[(y1 + y) * region.width + x1 + x] === id);
    const mask: Mask = { x: region.x + x1, y: region.y + y1, width, height, data };
    const box: Box = [mask.x, mask.y, mask.x + width, mask.y + height];
    return { class: id, score: sum / count, box, mask };
  });
}

/** Bytes in several channels are quantised scores. */
function holdsClassNumbers(network: Network): boolean {
  const [{ first, dtype }] = network.outputs;
  return first === "indices" || (!isFloat(dtype) && gridOf(network)?.channels === 1);
}

/** For each pixel of the picture's region. A negative class is none. */
interface PixelClasses {
  readonly classOf: Int32Array;
  readonly scoreOf: Float32Array;
}

function nearestClasses(values: NumberArray, grid: Grid, placement: Placement): PixelClasses {
  const region = placement.source;
  const nearest = (side: "width" | "height"): number[] =>
    taps(placement, region, grid[side], side).map(([first, second, share]) => (share < 0.5 ? first : second));
  const [columns, classOf] = [nearest("width"), new Int32Array(region.width * region.height)];
  for (const [y, row] of nearest("height").entries()) {
    const classes = columns.map((column) => values[(row * grid.width + column) * grid.cellStride]);
    classOf.set(classes, y * region.width);
  }
  return { classOf, scoreOf: new Float32Array(classOf.length).fill(1) };
}

/** One channel is the score of one class, against the threshold. Of several, the highest wins. */
function bestClasses(values: NumberArray, grid: Grid, { placement, settings, outputs }: Run): PixelClasses {
  const count = placement.source.width * placement.source.height;
  const [classOf, scoreOf] = [new Int32Array(count), new Float32Array(count)];
  const sample = sampler(placement, placement.source, grid, grid.cellStride);
  const areLogits = !isProbability(outputs[0].last) && values.some((value: number) => value < 0 || value > 1);
  sample(values, scoreOf);
  if (grid.channels === 1) {
    for (let at = 0; at < count; at++) {
      if (areLogits) scoreOf[at] = sigmoid(scoreOf[at]);
      if (!(scoreOf[at] >= settings.threshold)) classOf[at] = -1;
    }
    return { classOf, scoreOf };
  }
  // Softmax's denominator, relative to the largest logit so far.
  const sums = new Float32Array(count).fill(1);
  const plane = new Float32Array(count);
  for (let channel = 1; channel < grid.channels; channel++) {
    sample(values.subarray(channel * grid.channelStride), plane);
    for (let at = 0; at < count; at++) {
      const lead = plane[at] - scoreOf[at];
      if (areLogits) sums[at] = lead > 0 ? sums[at] * Math.exp(-lead) + 1 : sums[at] + Math.exp(lead);
      if (!(lead > 0)) continue;
      scoreOf[at] = plane[at];
      classOf[at] = channel;
    }
  }
  if (areLogits) for (let at = 0; at < count; at++) scoreOf[at] = 1 / sums[at];
  return { classOf, scoreOf };
}

export const mask: Decoder = {
  task: "segment",
  reads: "one map of class scores or class numbers",
  habit: { threshold: 0.5 },
  isLoose: true,
  fits: (network) => gridOf(network) !== undefined,
  isLikely(network) {
    const { width } = gridOf(network) as Grid;
    return width > network.input.width / 8 && width < network.input.width * 1.5;
  },
  classes: (network) => (holdsClassNumbers(network) ? undefined : gridOf(network)?.channels),
  decode(run) {
    const { placement, settings, outputs } = run;
    const [grid, values] = [gridOf(run) as Grid, rowOf(outputs[0], run.row)];
    const { classOf, scoreOf } = holdsClassNumbers(run)
      ? nearestClasses(values, grid, placement)
      : bestClasses(values, grid, run);
    const segments = segmentsOf(placement.source, classOf, scoreOf).map((each) => ({
      ...labelled(settings, each.class, each.score),
      ...each,
    }));
    return { segments: best(segments, { ...settings, threshold: 0 }) };
  },
};

export const image: Decoder = {
  task: "image",
  reads: "one picture of 1 or 3 channels",
  habit: {},
  isLoose: true,
  fits: (network) => [1, 3].includes(gridOf(network)?.channels ?? 0),
  isLikely: (network) =>
    (gridOf(network) as Grid).width >= network.input.width && !isProbability(network.outputs[0].last),
  decode(run) {
    const { target, input } = run.placement;
    const { mean, scale, outputScale, channels: order } = run.settings;
    const [grid, values] = [gridOf(run) as Grid, rowOf(run.outputs[0], run.row)];
    // The padding is cut off again.
    const [left, width] = [target.x, target.width].map((size) => Math.floor((size * grid.width) / input.width));
    const [top, height] = [target.y, target.height].map((size) => Math.floor((size * grid.height) / input.height));
    const data = new Uint8ClampedArray(width * height * grid.channels);
    for (let channel = 0; channel < grid.channels; channel++) {
      const factor = outputScale ?? scale[channel] ?? scale[0];
      const offset = outputScale !== undefined || "shape" in mean ? 0 : (mean[channel] ?? mean[0]);
      for (let y = 0, to = channel; y < height; y++) {
        const from = channel * grid.channelStride + ((top + y) * grid.width + left) * grid.cellStride;
        for (let x = 0; x < width; x++, to += grid.channels)
          data[to] = values[from + x * grid.cellStride] * factor + offset;
      }
    }
    return { picture: { width, height, encoding: grid.channels === 1 ? "mono8" : `${order}8`, data } };
  },
};
