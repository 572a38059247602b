/** Matrix products as calls of the GEMM kernel, cut into tasks that suit the caches and the threads. */

import { roundUp } from "../../../base/integers.js";
import { type GemmSpec, gemmKernel, tallestTile } from "../../../kernels/cpu/gemm.js";
import { FLOAT_BYTES, LINE_BYTES, times } from "../../../kernels/cpu/machine.js";
import type { SinkPlan } from "../epilogue.js";
import type { Kernel, Target } from "../target.js";
import { advance, type Ref, type Rows, SCRATCH } from "../view.js";
import { type Arguments, type Call, cut, type WorkBuilder } from "../work.js";
import type { Panels } from "./panels.js";

/** Rows of A that one call works through. */
export interface RowBlock {
  readonly count: number;
  /** The first one's row in the sink. */
  readonly row: number;
  readonly a: Ref;
  readonly table?: Ref;
  /** In place of the sink's own. */
  readonly sinkArgs?: Arguments;
}

/** The left-hand side of a product. */
export interface RowSource {
  readonly count: number;
  /** Floats in one run of a row, of which there are `taps`, or one if that is 0. */
  readonly depth: number;
  readonly taps: number;
  readonly stride: number;
  /** Floats of input for each row, counting those that rows share once. */
  readonly footprint: number;
  readonly zeros?: Ref;
  /** Cuts the rows into about this many blocks. */
  split(blocks: number): RowBlock[];
}

export function evenRows(rows: Rows, count: number, depth: number, firstRow = 0): RowSource {
  const split = (blocks: number): RowBlock[] =>
    times(blocks, (index) => {
      const [first, end] = [cut(count, blocks, index), cut(count, blocks, index + 1)];
      return { count: end - first, row: firstRow + first, a: advance(rows, first * rows.stride) };
    });
  return { count, depth, taps: 0, stride: rows.stride, footprint: depth, split };
}

/** Repeats a call over several pairs of matrices. Distances are in floats. */
export interface Batch {
  readonly count: number;
  readonly a: number;
  readonly b: number;
  readonly out: number;
  /** What to fetch into the cache meanwhile. By default, the panel after each one. */
  readonly upcoming?: { readonly start: Ref; readonly floats: number };
}

/** What a turn of the inner loop may prefetch. Few choices keep the kernels few. */
const PREFETCH_LINES = [2, 8];
const SINGLE: Batch = { count: 1, a: 0, b: 0, out: 0 };

/** Makes the calls for products that have their shape, their sink and their kernels in common. */
export class Multiplier {
  /** Steps of depth in a panel. */
  readonly panelDepth: number;
  private readonly kernels = new Map<number, Kernel>();
  private readonly loopDepth: number;

  constructor(
    protected readonly work: WorkBuilder,
    private readonly source: Pick<RowSource, "depth" | "taps" | "stride" | "zeros"> & { readonly streams?: boolean },
    readonly panels: Panels,
    private readonly sink: SinkPlan,
    private readonly bias?: Ref,
    private readonly outer: "panels" | "tiles" = "panels",
  ) {
    const { depth, taps } = source;
    this.panelDepth = depth * Math.max(1, taps);
    const { unroll, lanes } = work.target;
    // A loop of one turn is left out.
    this.loopDepth = panels.isDot ? depth - (depth % lanes) : depth >= 2 * unroll ? depth - (depth % unroll) : 0;
  }

  /**
   * Multiplies a block by the panels from `first` up to `end`. `b` and `column` are where panel 0 would be, in memory
   * and in the sink. Gives the last call.
   */
  call(block: RowBlock, b: Ref, first: number, end: number, column = 0, batch = SINGLE): Call | undefined {
    const { work, source, panelDepth } = this;
    let last: Call | undefined;
    for (const { count, firstColumn, vectors, lastLanes } of this.panels.runs(first, end)) {
      const tallest = tallestTile(work.target, vectors);
      const tiles = Math.ceil(block.count / tallest);
      const height = block.count / tiles;
      // Tiles of one height are the short ones of the next kernel too, so every other kernel serves for them.
      const rows = (tallest - height) % 2 === 1 ? height + 1 : Math.ceil(height);
      const shortTiles = tiles * rows - block.count;
      const stepBytes = vectors * work.target.lanes * FLOAT_BYTES;
      const panelFloats = (panelDepth * stepBytes) / FLOAT_BYTES;
      const turns = (batch.count * count * tiles * panelDepth) / work.target.unroll;
      const upcoming =
        batch.upcoming ??
        (this.outer === "tiles" && source.taps === 0
          ? { start: advance(block.a, rows * source.stride), floats: block.count * source.stride }
          : { start: advance(b, firstColumn * panelDepth + panelFloats), floats: batch.count * count * panelFloats });
      const wantedStep = Math.ceil((upcoming.floats * FLOAT_BYTES) / turns) || 0;
      const lines = PREFETCH_LINES.find((each) => each * LINE_BYTES >= wantedStep) ?? Math.max(...PREFETCH_LINES);
      const args = {
        a: block.a,
        aStride: source.stride * FLOAT_BYTES,
        table: block.table,
        zeros: source.zeros,
        b: advance(b, firstColumn * panelDepth),
        panels: count,
        panelBytes: panelDepth * stepBytes,
        prefetch: upcoming.start,
        prefetchStep: Math.min(lines * LINE_BYTES, wantedStep),
        tallTiles: tiles - shortTiles,
        shortTiles,
        loopBytes: this.loopDepth * FLOAT_BYTES,
        row: block.row,
        column: (column + firstColumn) * FLOAT_BYTES,
        bias: this.bias,
        batches: batch.count,
        aBatchBytes: batch.a * FLOAT_BYTES,
        bBatchBytes: batch.b * FLOAT_BYTES,
        outBatchBytes: batch.out * FLOAT_BYTES,
      };
      last = work.call(this.kernel(rows, vectors, lastLanes, lines), args, block.sinkArgs ?? this.sink.args);
    }
    return last;
  }

  protected kernelFor(spec: GemmSpec): Kernel {
    return this.work.kernel(gemmKernel, spec);
  }

  private kernel(rows: number, vectors: number, lastLanes: number, prefetchLines: number): Kernel {
    const key = ((rows * 32 + vectors) * 32 + lastLanes) * 32 + prefetchLines;
    let kernel = this.kernels.get(key);
    if (!kernel) {
      kernel = this.kernelFor({
        rows,
        vectors,
        lastLanes,
        hasLoop: this.loopDepth > 0,
        restDepth: this.source.depth - this.loopDepth,
        dotDepth: this.panels.isDot ? this.source.depth : undefined,
        taps: this.source.taps,
        hasBias: this.bias !== undefined,
        outer: this.outer,
        prefetchLines,
        prefetchesSink: this.sink.out.buffer !== SCRATCH,
        prefetchesRows: this.source.taps === 0 && this.source.streams === true,
        sink: this.sink.spec,
      });
      this.kernels.set(key, kernel);
    }
    return kernel;
  }
}

/** One of several products that share a sink: a group of a convolution, or a matrix of a batch. */
export interface Product {
  readonly rows: RowSource;
  readonly b: Ref;
  /** Its first column in the sink. */
  readonly column: number;
}

/** Small weights are walked again for each tile, so that the input and the output pass by only once, in order. */
export function outerLoopFor({ cacheBytes }: Target, weightFloats: number): "panels" | "tiles" {
  return weightFloats * FLOAT_BYTES <= cacheBytes / 8 ? "tiles" : "panels";
}

/** Fewer rows than this do not pay for reading a panel. */
const LEAST_BLOCK_ROWS = 24;
/** Longer tables of taps would cost time to make. */
const MOST_BLOCK_ROWS = 2048;

/** Adds one phase for products whose operands all have the same sizes. */
export function addProducts(
  work: WorkBuilder,
  products: readonly Product[],
  panels: Panels,
  sink: SinkPlan,
  bias?: Ref,
): void {
  const { threads, cacheBytes } = work.target;
  const [{ rows }] = products;
  const cacheFloats = cacheBytes / FLOAT_BYTES;
  const depth = rows.depth * Math.max(1, rows.taps);
  const weightFloats = depth * panels.paddedColumns;
  const outer = outerLoopFor(work.target, weightFloats);
  const multiplier = new Multiplier(work, rows, panels, sink, bias, outer);

  // Weights that come from memory take longer than their FMAs when the rows are few.
  const cycles = products.length * Math.max((depth + 16) * panels.cycles(rows.count), weightFloats / 2);
  const wanted = Math.ceil(work.taskCount(cycles) / products.length);
  const mostBlocks = Math.ceil(rows.count / LEAST_BLOCK_ROWS);
  // A block is read again for each panel, so it should stay in the cache.
  const blockRows =
    outer === "panels" ? Math.max(4 * LEAST_BLOCK_ROWS, cacheFloats / 3 / rows.footprint) : MOST_BLOCK_ROWS;
  let blockCount = Math.ceil(rows.count / Math.min(blockRows, MOST_BLOCK_ROWS));
  // Each thread should read only its own share of whichever operand is larger.
  const sharesPanels = weightFloats > rows.count * rows.footprint && panels.count >= 2 * threads;
  if (sharesPanels) blockCount = Math.max(blockCount, Math.min(mostBlocks, Math.floor(wanted / panels.count)));
  else blockCount = Math.min(mostBlocks, blockCount > wanted ? roundUp(blockCount, threads) : wanted);

  const tasks: (() => void)[] = [];
  for (const { rows: source, b, column } of products) {
    const blocks = source.split(blockCount);
    const groups = Math.min(panels.count, Math.ceil(wanted / blocks.length));
    for (let index = 0; index < blocks.length * groups; index++) {
      const block = blocks[sharesPanels ? index % blocks.length : Math.floor(index / groups)];
      const group = sharesPanels ? Math.floor(index / blocks.length) : index % groups;
      const [first, end] = [cut(panels.count, groups, group), cut(panels.count, groups, group + 1)];
      tasks.push(() => multiplier.call(block, b, first, end, column));
    }
  }
  const taskCount = Math.min(tasks.length, work.taskCount(cycles) === 1 ? 1 : 32 * threads);
  work.phase(taskCount, cycles, (task) => {
    for (const addCalls of tasks.slice(cut(tasks.length, taskCount, task), cut(tasks.length, taskCount, task + 1))) {
      addCalls();
    }
  });
}
