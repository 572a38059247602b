/** Cuts a convolution's output into Winograd tiles, and calls the transforms on them. */

import { roundUp } from "../../../base/integers.js";
import { FLOAT_BYTES, times } from "../../../kernels/cpu/machine.js";
import { type Filtering, tileSize } from "../../../kernels/cpu/toom-cook.js";
import {
  OUTSIDE,
  tableEntryLength,
  winogradInputKernel,
  winogradOutputKernel,
  winogradWeightKernel,
} from "../../../kernels/cpu/winograd.js";
import type { SinkPlan } from "../epilogue.js";
import type { Planning } from "../planning.js";
import type { Kernel } from "../target.js";
import { advance, type Ref, type Rows, transposed } from "../view.js";
import type { Call } from "../work.js";
import { biasOf, type ConvLayer, pixelsOf } from "./conv-layer.js";
import type { Panels } from "./panels.js";
import { cellOf, type WindowAxis } from "./window.js";

/** Each tile's first output along an axis. With dilation, a tile's outputs are that far apart, and tiles interleave. */
function tileStarts(size: number, dilation: number, outputs: number): number[] {
  const starts: number[] = [];
  for (let base = 0; base < size; base += dilation * outputs) {
    for (let start = base; start < Math.min(size, base + dilation); start++) starts.push(start);
  }
  return starts;
}

/** The length of `tileStarts`. */
export function tileCount(size: number, dilation: number, outputs: number): number {
  return Math.floor(size / (dilation * outputs)) * dilation + Math.min(dilation, size % (dilation * outputs));
}

const outputsAt = ({ windows, dilation }: WindowAxis, start: number, outputs: number): number =>
  Math.min(outputs, Math.ceil((windows - start) / dilation));

/** The cells that a tile reads along an axis, as `first` plus multiples of `scale`. */
function cellsFrom(axis: WindowAxis, start: number, size: number, first: number, scale: number): number[] {
  return times(size, (index) => {
    const cell = cellOf(axis, start, index);
    return cell >= 0 && cell < axis.cells ? first + cell * scale : OUTSIDE;
  });
}

/** `shrink` is the side of the pooling window over the outputs. */
function tileTable({ images, axes: [down, across] }: ConvLayer, filtering: Filtering, shrink: number): Int32Array {
  const { outputs } = filtering;
  const [size, entryLength] = [tileSize(filtering), tableEntryLength(filtering)];
  const [tops, lefts] = [down, across].map(({ windows, dilation }) => tileStarts(windows, dilation, outputs));
  const line = new Int32Array(lefts.length * entryLength);
  for (const [index, left] of lefts.entries()) {
    line.set(
      [...cellsFrom(across, left, size, 0, 1), left / shrink, 0, outputsAt(across, left, outputs) / shrink],
      index * entryLength + size,
    );
  }
  const table = new Int32Array(images * tops.length * line.length);
  for (let index = 0; index < images * tops.length; index++) {
    const [image, top] = [Math.floor(index / tops.length), tops[index % tops.length]];
    const rows = cellsFrom(down, top, size, image * down.cells * across.cells, across.cells);
    const [firstOutput, outputRows] = [(image * down.windows + top) * across.windows, outputsAt(down, top, outputs)];
    table.set(line, index * line.length);
    for (let entry = index * line.length; entry < (index + 1) * line.length; entry += entryLength) {
      for (let row = 0; row < size; row++) table[entry + row] = rows[row];
      table[entry + 2 * size] += firstOutput / shrink ** 2;
      table[entry + 2 * size + 1] = outputRows / shrink;
    }
  }
  return table;
}

/** A matrix for each position of a tile. Its rows are tiles or, for weights, steps of depth. */
export interface Stack extends Rows {
  readonly positionStride: number;
}

/** An odd number of cache lines, so that one place in all of a stack's matrices does not fall into one cache set. */
export function positionStrideFor(floats: number): number {
  return roundUp(floats, 32) + 16;
}

export class WinogradTransforms {
  /** Positions along one side of a tile. */
  readonly size: number;
  readonly paddedChannels: number;
  private readonly input: Rows;
  private readonly bias: Ref | undefined;
  private readonly weights: Ref;
  private readonly table: Ref;
  private readonly zeros: Ref;
  private readonly inputKernel: Kernel;
  private readonly outputKernels = new Map<number, Kernel>();

  constructor(
    private readonly p: Planning,
    readonly layer: ConvLayer,
    readonly filtering: Filtering,
    readonly panels: Panels,
    private readonly sink: SinkPlan,
    private readonly pools: boolean,
  ) {
    const { images, axes, channels } = layer;
    this.size = tileSize(filtering);
    this.paddedChannels = roundUp(channels, p.target.lanes);
    this.input = pixelsOf(p, layer);
    this.bias = biasOf(p, layer);
    this.weights = p.packed(layer.weights, {
      key: `winograd ${panels.vectors}`,
      floats: this.weightFloats(panels.paddedColumns),
      copies: (source, target) => panels.copies(transposed(source, [1, 2, 3, 0]), 0, target),
    });
    this.table = p.table(`tiles ${JSON.stringify([images, axes, filtering, pools])}`, () =>
      tileTable(layer, filtering, pools ? 2 : 1),
    );
    this.zeros = p.table(`zeros ${channels}`, () => new Float32Array(channels));
    this.inputKernel = p.work.kernel(winogradInputKernel, filtering);
  }

  /** The packed weights of this many columns, before their transform. */
  weightFloats(columns: number): number {
    return columns * this.layer.channels * this.filtering.taps ** 2;
  }

  weightsAt(panel: number): Ref {
    return advance(this.weights, this.weightFloats(panel * this.panels.width));
  }

  /** The tiles from `first` up to `end` become the first rows of `out`. */
  transformInput(first: number, end: number, out: Stack): void {
    this.p.work.call(this.inputKernel, {
      table: advance(this.table, first * tableEntryLength(this.filtering)),
      tiles: end - first,
      input: this.input,
      zeros: this.zeros,
      pixelBytes: this.input.stride * FLOAT_BYTES,
      vectorsBytes: this.paddedChannels * FLOAT_BYTES,
      out,
      positionBytes: out.positionStride * FLOAT_BYTES,
      tileBytes: out.stride * FLOAT_BYTES,
    });
  }

  /** Transforms one panel for the columns of positions from `first` up to `end`. `out` is its place at position 0. */
  transformWeights(panel: number, first: number, end: number, out: Ref, positionStride: number): void {
    const { work, target } = this.p;
    const [{ vectors }] = this.panels.runs(panel, panel + 1);
    work.call(work.kernel(winogradWeightKernel, { filtering: this.filtering, vectors }), {
      weights: this.weightsAt(panel),
      firstColumn: first,
      columns: end - first,
      b: advance(out, first * this.size * positionStride),
      panelBytes: this.layer.channels * vectors * target.lanes * FLOAT_BYTES,
      bBatchBytes: positionStride * FLOAT_BYTES,
    });
  }

  /** The first rows and columns of `products` are the given tiles and output channels. */
  transformOutput(first: number, end: number, products: Stack, firstChannel: number, endChannel: number): Call {
    const { lanes } = this.p.target;
    const [down, across] = this.layer.axes;
    const args = {
      table: advance(this.table, first * tableEntryLength(this.filtering)),
      tiles: end - first,
      products,
      positionBytes: products.positionStride * FLOAT_BYTES,
      tileBytes: products.stride * FLOAT_BYTES,
      column: firstChannel * FLOAT_BYTES,
      vectors: Math.floor((endChannel - firstChannel) / lanes),
      rowPixels: (down.dilation * across.windows) / (this.pools ? 2 : 1),
      bias: this.bias,
    };
    return this.p.work.call(this.outputKernel(endChannel % lanes), args, this.sink.args);
  }

  private outputKernel(restLanes: number): Kernel {
    const { filtering } = this;
    const { windows, dilation } = this.layer.axes[1];
    const hasNarrowTiles = windows % (dilation * filtering.outputs) !== 0;
    const spec = {
      filtering,
      dilation,
      hasNarrowTiles,
      restLanes,
      pools: this.pools,
      hasBias: this.bias !== undefined,
      sink: this.sink.spec,
    };
    const kernel = this.outputKernels.get(restLanes) ?? this.p.work.kernel(winogradOutputKernel, spec);
    this.outputKernels.set(restLanes, kernel);
    return kernel;
  }
}
