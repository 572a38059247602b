/** The right-hand side of a matrix product, packed as the kernel walks it: [panel][depth][a few vectors of columns]. */

import { roundUp } from "../../../base/integers.js";
import { elementCount, stridesOf } from "../../../base/tensor.js";
import { tallestTile } from "../../../kernels/cpu/gemm.js";
import type { VectorUnit } from "../../../kernels/cpu/machine.js";
import { advance, type Ref, rowMajor, sliced, transposed, type View, viewAt } from "../view.js";

/** Cycles for one step of depth, on a core that does two FMAs and two loads a cycle and takes four cycles for an FMA. */
function tileCycles(rows: number, vectors: number): number {
  return Math.max(rows * vectors, rows + vectors + 1, 8) / 2;
}

/** Cycles for one step of depth over all rows, in tiles as tall as they can be. */
function panelCycles(unit: VectorUnit, rows: number, vectors: number): number {
  const tiles = Math.ceil(rows / tallestTile(unit, vectors));
  return tiles * tileCycles(rows / tiles, vectors);
}

/** Panels of one width, side by side. */
export interface PanelRun {
  readonly count: number;
  readonly firstColumn: number;
  readonly vectors: number;
  readonly lastLanes: number;
}

export class Panels {
  /** Whether the kernel's lanes run along the depth. */
  readonly isDot: boolean = false;
  /** Columns in each panel but the last, which may be narrower. */
  readonly width: number;
  readonly count: number;
  /** Floats for each step of depth, over all panels. */
  readonly paddedColumns: number;

  constructor(
    protected readonly unit: VectorUnit,
    readonly columns: number,
    readonly vectors: number,
  ) {
    this.width = vectors * unit.lanes;
    this.count = Math.ceil(columns / this.width);
    this.paddedColumns = roundUp(columns, unit.lanes);
  }

  /** The width that is fastest for about this many rows. Of equals, that which loads least for each FMA. */
  static best(unit: VectorUnit, columns: number, rows: number, mostWidth = Number.POSITIVE_INFINITY): Panels {
    const usual = unit.registers >= 32 ? [4, 3, 2] : [2, 3];
    const candidates = [...usual, ...(rows <= 2 ? [4] : [])]
      .filter((vectors) => vectors * unit.lanes <= mostWidth)
      .map((vectors) => new Panels(unit, columns, vectors));
    // Panels of one width are shared out more evenly.
    const cost = (panels: Panels): number =>
      panels.cycles(rows) * (panels.count > 1 && columns % panels.width > 0 ? 1.03 : 1);
    return candidates.reduce((best, each) => (cost(each) < 0.98 * cost(best) ? each : best));
  }

  /** For one step of depth. */
  cycles(rows: number): number {
    const { unit, columns, width, vectors } = this;
    const restVectors = Math.ceil((columns % width) / unit.lanes);
    return (
      Math.floor(columns / width) * panelCycles(unit, rows, vectors) +
      (restVectors && panelCycles(unit, rows, restVectors))
    );
  }

  /** The panels from `first` up to `end`: the whole ones, then a narrower last one. */
  runs(first: number, end: number): PanelRun[] {
    const { lanes } = this.unit;
    const wholeEnd = Math.min(end, Math.floor(this.columns / this.width));
    const rest = this.columns % this.width;
    const runs: PanelRun[] = [];
    if (wholeEnd > first)
      runs.push({ count: wholeEnd - first, firstColumn: first * this.width, vectors: this.vectors, lastLanes: lanes });
    if (end > wholeEnd) {
      const vectors = Math.ceil(rest / lanes);
      runs.push({ count: 1, firstColumn: wholeEnd * this.width, vectors, lastLanes: rest - (vectors - 1) * lanes });
    }
    return runs;
  }

  /**
   * The copies that pack `source`, whose axes are `batchRank` of separate matrices, then any number for the depth, then
   * the columns. Each matrix takes `paddedColumns` floats for each step of depth.
   */
  copies(source: View, batchRank: number, target: Ref): [from: View, to: View][] {
    const last = source.shape.length - 1;
    const [batch, depthShape] = [source.shape.slice(0, batchRank), source.shape.slice(batchRank, last)];
    const depth = elementCount(depthShape);
    return this.runs(0, this.count).map(({ count, firstColumn, vectors, lastLanes }) => {
      const extent = vectors * this.unit.lanes;
      const shape = [...source.shape.slice(0, last), count, extent - this.unit.lanes + lastLanes];
      const from = sliced(source, last, firstColumn, count, this.width);
      const strides = [
        ...stridesOf(batch).map((stride) => stride * depth * this.paddedColumns),
        ...stridesOf(depthShape).map((stride) => stride * extent),
      ];
      return [
        viewAt(from, shape, [...from.strides, source.strides[last]]),
        viewAt(advance(target, firstColumn * depth), shape, [...strides, depth * extent, 1]),
      ];
    });
  }
}

/** One panel of so few columns that each result is better taken as a dot product: [outer depth][column][inner depth]. */
export class DotPanel extends Panels {
  override readonly isDot = true;
  override readonly paddedColumns = this.columns;

  /** `depth` is that of one run of a row. */
  constructor(
    unit: VectorUnit,
    columns: number,
    private readonly depth: number,
    private readonly runsPerRow: number,
  ) {
    super(unit, columns, 1);
  }

  override cycles(rows: number): number {
    const { unit, columns, depth } = this;
    const totalling = (rows * columns * Math.log2(unit.lanes)) / this.runsPerRow;
    return ((Math.ceil(depth / unit.lanes) + 0.5) * panelCycles(unit, rows, columns) + totalling) / depth;
  }

  override runs(first: number, end: number): PanelRun[] {
    return first < end ? [{ count: 1, firstColumn: 0, vectors: this.columns, lastLanes: this.columns }] : [];
  }

  override copies(source: View, _batchRank: number, target: Ref): [from: View, to: View][] {
    const rank = source.shape.length;
    const from = transposed(source, [...rowMajor(rank - 2), rank - 1, rank - 2]);
    return [[from, viewAt(target, from.shape, stridesOf(from.shape))]];
  }
}
