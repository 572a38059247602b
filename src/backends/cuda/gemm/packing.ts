/** Constant right operands, rearranged once for the kernels. No packing depends on a tile's size. */

import { ARRAY_TYPES, bytesPerElement } from "../../../base/dtype.js";
import { roundUp } from "../../../base/integers.js";
import { elementCount } from "../../../base/tensor.js";
import type { Weights } from "../../../base/weights.js";
import { range } from "../../../kernels/gpu/gemm/arguments.js";
import type { SwizzledWeights } from "../../../kernels/gpu/gemm/hopper/kernel.js";
import {
  BAND,
  COLUMN_SLACK,
  columnAt,
  depthOf,
  type FloatType,
  type Product,
  RUN,
  type Source,
  tapCount,
} from "../../../kernels/gpu/gemm/product.js";
import { PIECE_TAPS, STEM_CHANNELS, stemPositions } from "../../../kernels/gpu/gemm/stem.js";
import type { Pointer } from "../../../kernels/gpu/launch.js";
import type { Packing, Resources } from "../step.js";

export interface Filters {
  readonly weights: Weights;
  /** Tells apart the ways in which layers use the same weights. */
  readonly key: string;
  /**
   * Writes where a column's weights lie into `offsets`, which has `pitch` channels for each tap. What it leaves at -1
   * stands for zero. Columns are counted through all groups.
   */
  locate(column: number, offsets: Int32Array, pitch: number): void;
  /** Set where all columns lie alike, this far apart. */
  readonly columnStride?: number;
}

/** The depth is cut into pieces, and each piece has a row for each position. */
interface Layout {
  readonly name: string;
  readonly dtype: FloatType;
  readonly pitch: number;
  readonly rowLength: number;
  readonly positions: number;
  /** Rows of zeros after the last piece. */
  readonly slack?: number;
  /** In their packed order, each as its place in the depth. */
  readonly pieces: readonly number[];
  /** -1 for a row of zeros. */
  columnOf(position: number): number;
  /** What is XORed into the indices of a row's cells. */
  swizzleOf?(position: number): number;
}

/** From this many weights on, the card packs them. Fewer take less time in JavaScript than the launch would. */
const FEWEST_FOR_CARD = 16384;

/** A column's offsets, piece after piece. */
function cellsOf(filters: Filters, { pitch, rowLength, pieces }: Layout, column: number): Int32Array {
  const offsets = new Int32Array(pieces.length * rowLength).fill(-1);
  filters.locate(column, offsets, pitch);
  const cells = new Int32Array(offsets.length);
  for (const [index, piece] of pieces.entries())
    cells.set(offsets.subarray(piece * rowLength, (piece + 1) * rowLength), index * rowLength);
  return cells;
}

function packOnHost(filters: Filters, layout: Layout, length: number): ArrayBufferView {
  const { dtype, rowLength, positions, pieces, columnOf, swizzleOf } = layout;
  const elements = dtype === "float16" ? filters.weights.halves() : filters.weights.floats();
  const packed = new ARRAY_TYPES[dtype](length);
  for (const position of range(positions).filter((each) => columnOf(each) >= 0)) {
    const [cells, swizzle] = [cellsOf(filters, layout, columnOf(position)), swizzleOf?.(position) ?? 0];
    for (let piece = 0; piece < pieces.length; piece++) {
      const row = (piece * positions + position) * rowLength;
      for (let cell = 0; cell < rowLength; cell++) {
        const offset = cells[piece * rowLength + cell];
        if (offset >= 0) packed[row + (cell ^ swizzle)] = elements[offset];
      }
    }
  }
  return packed;
}

function describeForCard(filters: Filters, layout: Layout, columnStride: number): Packing {
  const { dtype, rowLength, positions, columnOf, swizzleOf } = layout;
  const rows = new Int32Array(positions).map((_, position) => columnOf(position) * columnStride);
  const swizzles = rows.map((_, position) => swizzleOf?.(position) ?? 0);
  return { dtype, rowLength, rows, swizzles, cells: cellsOf(filters, layout, 0) };
}

function pack(resources: Resources, filters: Filters, layout: Layout): Pointer {
  const { weights, columnStride } = filters;
  const { name, dtype, pitch, rowLength, positions, pieces, slack = 0 } = layout;
  const length = (pieces.length * positions + slack) * rowLength;
  const [key, byteLength] = [[name, dtype, pitch, rowLength, filters.key].join(" "), length * bytesPerElement(dtype)];
  return columnStride && weights.elementCount >= FEWEST_FOR_CARD
    ? resources.packed(weights, key, byteLength, () => describeForCard(filters, layout, columnStride))
    : resources.constant(weights, key, byteLength, () => packOnHost(filters, layout, length));
}

function inTensorCoreOrder(columns: number): Layout["columnOf"] {
  return (position) => (columnAt(position) < columns ? columnAt(position) : -1);
}

/** A row of depth for each column of each group. */
export function packMatrix(
  resources: Resources,
  filters: Filters,
  { batch, columns, left }: Product,
  dtype: FloatType,
): Source {
  const depth = roundUp(depthOf(left), RUN);
  const positions = elementCount(batch) * columns;
  const layout: Layout = {
    name: "matrix",
    dtype,
    pitch: left.pitch,
    rowLength: depth,
    positions,
    pieces: [0],
    columnOf: (position) => position,
  };
  return {
    pointer: pack(resources, filters, layout),
    dtype,
    batchStrides: batch.map(() => columns * depth),
    rowStrides: [depth],
    window: [],
    channels: depth,
    channelStride: 1,
    pitch: depth,
    isPacked: true,
  };
}

/** The image that `wgmma` reads in shared memory, so that a plain bulk copy brings it in. */
export function packSwizzled(
  resources: Resources,
  filters: Filters,
  { columns, left }: Product,
  chunk: number,
): SwizzledWeights {
  const [positions, taps, chunks] = [roundUp(columns, BAND), tapCount(left), Math.ceil(left.channels / chunk)];
  const pointer = pack(resources, filters, {
    name: "swizzled",
    dtype: "float16",
    pitch: chunks * chunk,
    rowLength: chunk,
    positions,
    slack: COLUMN_SLACK,
    pieces: range(chunks * taps).map((step) => (step % taps) * chunks + Math.floor(step / taps)),
    columnOf: inTensorCoreOrder(columns),
    swizzleOf: (position) => ((position * chunk) >> 3) & (chunk - RUN),
  });
  return { pointer, columns: positions };
}

/** For the first-layer kernel, whose warps load eight rows of a piece straight into the registers of `mma`. */
export function packForStem(resources: Resources, filters: Filters, { columns, left }: Product): Pointer {
  return pack(resources, filters, {
    name: "stem",
    dtype: "float16",
    pitch: STEM_CHANNELS,
    rowLength: PIECE_TAPS * STEM_CHANNELS,
    positions: stemPositions(columns),
    pieces: range(Math.ceil(tapCount(left) / PIECE_TAPS)),
    columnOf: inTensorCoreOrder(columns),
  });
}
