/** The left operand's way into shared memory by TMA, in blocks of 64 rows, and which rows of the sink those are. */

import { at, type Kernel, type Register } from "../../../../asm/ptx/index.js";
import { roundUp } from "../../../../base/integers.js";
import { elementCount } from "../../../../base/tensor.js";
import type { TensorMap } from "../../launch.js";
import { type Divisor, type InRegisters, innerDivisors, unravel } from "../arguments.js";
import { flatStride, type Product, RUN } from "../product.js";
import { pixelRow, type Row, type RowsTree, rowsTree, sinkRow } from "../rows.js";
import { BLOCK_ROWS, blockExtent, type FeedKind, PATCH_SIDE, rowBytesOf, type WarpgroupTiling } from "./layout.js";
import type { Stage } from "./ring.js";

export interface FeedTree {
  readonly map: TensorMap;
  readonly rows: RowsTree;
  readonly blocks: number;
  /** Patches down and across an image. */
  readonly patches: readonly Divisor[];
  readonly window: readonly { readonly stride: number; readonly pad: number }[];
}

function blockGrid(feed: FeedKind, rows: readonly number[]): number[] {
  if (feed !== "patch") return [Math.ceil(elementCount(rows) / BLOCK_ROWS)];
  return rows.map((size, axis) => (axis === 0 ? size : Math.ceil(size / PATCH_SIDE)));
}

export function blockCount(feed: FeedKind, rows: readonly number[]): number {
  return elementCount(blockGrid(feed, rows));
}

/** What the `rows` feed needs: 0 unless all rows are evenly spaced. */
export function matrixRowStride({ left, rows }: Product): number {
  return elementCount(rows) === 1 ? roundUp(left.channels, RUN) : (flatStride(rows, left.rowStrides) ?? 0);
}

function tensorMap(tiling: WarpgroupTiling, product: Product): TensorMap {
  const { left, rows } = product;
  const { feed, chunk } = tiling;
  const common = { base: left.pointer, dtype: left.dtype, swizzleBytes: rowBytesOf(tiling) as 32 | 64 | 128 };
  if (feed === "rows") {
    const byteStrides = [2 * matrixRowStride(product)];
    return { ...common, sizes: [left.channels, elementCount(rows)], byteStrides, box: [chunk, BLOCK_ROWS] };
  }
  const axes = left.window.map((axis, index) => ({ ...axis, windows: rows[index + 1] })).reverse();
  const image = {
    ...common,
    sizes: [left.channels, ...axes.map((axis) => axis.size), rows[0]],
    byteStrides: [...axes.map((axis) => axis.cellStride), left.rowStrides[0]].map((stride) => 2 * stride),
  };
  if (feed === "patch") return { ...image, box: [chunk, ...blockExtent(tiling).reverse(), 1] };
  const lowerCorner = axes.map(({ pad }) => 0 - pad);
  const upperCorner = axes.map(({ windows, stride, pad, size }) => (windows - 1) * stride - pad - size + 1);
  const elementStrides = [1, ...axes.map((axis) => axis.stride), 1];
  return { ...image, box: { lowerCorner, upperCorner, channels: chunk, pixels: BLOCK_ROWS }, elementStrides };
}

export function feedTree(tiling: WarpgroupTiling, product: Product): FeedTree {
  const grid = blockGrid(tiling.feed, product.rows);
  return {
    map: tensorMap(tiling, product),
    rows: rowsTree(product),
    blocks: elementCount(grid),
    patches: innerDivisors(grid),
    window: product.left.window.map(({ stride, pad }) => ({ stride, pad })),
  };
}

export class Feed {
  constructor(
    private readonly k: Kernel,
    private readonly tiling: WarpgroupTiling,
    private readonly tree: InRegisters<FeedTree>,
  ) {}

  /** A block's coordinates in the tensor map, after the channel. Blocks past the end repeat the last. */
  corner(block: Register): Register[] {
    const { k, tree } = this;
    const clamped = k.min(block, k.sub(tree.blocks, 1));
    if (this.tiling.feed === "rows") return [k.mul(clamped, BLOCK_ROWS)];
    const [image, ...spatial] =
      this.tiling.feed === "patch"
        ? this.patchOrigin(clamped)
        : unravel(k, k.mul(clamped, BLOCK_ROWS), tree.rows.inner);
    return [...tree.window.map(({ stride, pad }, axis) => k.sub(k.mul(spatial[axis], stride), pad)).reverse(), image];
  }

  /** A unit is a chunk of channels, and for `im2col` one tap of it. */
  load(corner: readonly Register[], unit: Register, { data, barrier }: Stage): void {
    const { k } = this;
    const { feed, chunk, taps, dilations } = this.tiling;
    const tapsInChunk = feed === "im2col" ? taps[0] * taps[1] : 1;
    const coordinates = [k.mul(k.div(unit, tapsInChunk), chunk), ...corner].map(({ name }) => name);
    const tap = k.rem(unit, tapsInChunk);
    const offsets = [k.mul(k.rem(tap, taps[1]), dilations[1]), k.mul(k.div(tap, taps[1]), dilations[0])];
    k.emit(
      `cp.async.bulk.tensor.${coordinates.length}d.shared::cluster.global${feed === "im2col" ? ".im2col" : ""}.mbarrier::complete_tx::bytes`,
      at(data),
      `[${this.tree.map.name}, {${coordinates.join(", ")}}]`,
      at(barrier),
      ...(feed === "im2col" ? [offsets.map((offset) => k.compute("cvt.u16.u32", "u16", offset))] : []),
    );
  }

  /** The sink's row for one of a block's 64. */
  row(block: Register, index: Register): Row {
    const { k } = this;
    const { rows } = this.tree;
    if (this.tiling.feed !== "patch") return sinkRow(k, rows, k.mad(block, BLOCK_ROWS, index));
    const [image, top, left] = this.patchOrigin(block);
    return pixelRow(k, rows, [image, k.add(top, k.div(index, PATCH_SIDE)), k.add(left, k.rem(index, PATCH_SIDE))]);
  }

  private patchOrigin(block: Register): Register[] {
    const [image, ...patch] = unravel(this.k, block, this.tree.patches);
    return [image, ...patch.map((index) => this.k.mul(index, PATCH_SIDE))];
  }
}
