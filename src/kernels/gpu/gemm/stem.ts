/**
 * First layers on tensor cores. With so few channels, gathering costs more than multiplying. So a block converts its
 * patch of the image once, to four halves a pixel, and a thread's share of each `mma` is then one pixel under one tap.
 */

import { at, type Kernel, type Register, type Tier } from "../../../asm/ptx/index.js";
import { bytesPerElement } from "../../../base/dtype.js";
import { roundUp } from "../../../base/integers.js";
import { elementCount } from "../../../base/tensor.js";
import { awaitEarlierKernels, startsEarlyOn } from "../early-start.js";
import type { Launch, Pointer } from "../launch.js";
import { type Divisor, defineKernel, dot, type InRegisters, innerDivisors, range, unravel } from "./arguments.js";
import { Epilogue, type SinkTree, sinkTree } from "./epilogue.js";
import { multiplyFragments } from "./multiply.js";
import { BAND, type Product, RUN, type Sink, type Source, tapCount } from "./product.js";
import { pixelRow, type RowsTree, rowsTree } from "./rows.js";
import { loadElement, loadWords, Sums, toFloats, toWords } from "./vectors.js";

export const STEM_CHANNELS = 4;
/** Taps in two `mma`s, which is what one load of weights brings: two for each thread of a quad. */
export const PIECE_TAPS = 8;
const PIXEL_BYTES = 2 * STEM_CHANNELS;
const ROW_BYTES = PIECE_TAPS * PIXEL_BYTES;

/** The rows in each piece of the weights. */
export const stemPositions = (columns: number): number => roundUp(columns, 2 * BAND);

/** Lines and pixels of output. Each warp takes two lines. */
const TILE = [8, 16];
const THREADS = 128;

export interface StemShape {
  readonly channels: number;
  readonly columns: 32 | 64;
  readonly axes: readonly { readonly taps: number; readonly stride: number; readonly dilation: number }[];
}

interface Tree {
  readonly left: Source;
  /** For each piece of the taps, a row for each column, in the order of `columnAt`. */
  readonly weights: Pointer;
  readonly pieceBytes: number;
  readonly sink: SinkTree;
  readonly rows: RowsTree;
  /** Tiles down, across and along the columns. */
  readonly tiles: readonly Divisor[];
}

export function stemShape({ left, columns }: Product): StemShape {
  const axes = left.window.map(({ taps, stride, dilation }) => ({ taps, stride, dilation }));
  return { channels: left.channels, columns: columns > BAND ? 64 : 32, axes };
}

function patchExtent({ axes }: StemShape): number[] {
  return axes.map(({ taps, stride, dilation }, axis) => (TILE[axis] - 1) * stride + (taps - 1) * dilation + 1);
}

export const patchPixels = (shape: StemShape): number => elementCount(patchExtent(shape));

function loadPatch(
  k: Kernel,
  shape: StemShape,
  left: InRegisters<Source>,
  [image, ...corner]: Register[],
  patch: Register,
): void {
  const [width, pixels] = [patchExtent(shape)[1], patchPixels(shape)];
  const origin = left.window.map(({ stride, pad }, axis) => k.sub(k.mul(corner[axis], stride), pad));
  const strides = [left.rowStrides[0], ...left.window.map((axis) => axis.cellStride)];
  const loads = range(Math.ceil(pixels / THREADS)).map((pass) => {
    const pixel = k.add(k.special("tid.x"), pass * THREADS);
    const cells = [k.add(origin[0], k.div(pixel, width)), k.add(origin[1], k.rem(pixel, width))];
    const isInPatch = k.compare(pixel, "lt", pixels);
    const isValid = k.and(
      isInPatch,
      ...cells.map((cell, axis) => k.compare(cell, "lt", left.window[axis].size, "u32")),
    );
    const offset = dot(k, [image, ...cells], strides);
    const elements = range(shape.channels).map((channel) => {
      const address = k.offset(left.pointer, k.mad(left.channelStride, channel, offset), bytesPerElement(left.dtype));
      return loadElement(k, left.dtype, address, isValid);
    });
    return { pixel, isInPatch, elements };
  });
  for (const { pixel, isInPatch, elements } of loads) {
    const zeros = range(STEM_CHANNELS - shape.channels).map(() => k.variable("f32", 0));
    const words = toWords(k, "float16", [...toFloats(k, left.dtype, elements), ...zeros]);
    const target = k.mad(pixel, PIXEL_BYTES, patch);
    k.predicated(isInPatch, () => k.emit("st.shared.v2.b32", at(target), words));
  }
}

function generate(k: Kernel, shape: StemShape, tree: InRegisters<Tree>): void {
  const [down, across] = shape.axes;
  const [image, tileY, tileX, columnTile] = unravel(k, k.special("ctaid.x"), tree.tiles);
  const [top, left, firstColumn] = [k.mul(tileY, TILE[0]), k.mul(tileX, TILE[1]), k.mul(columnTile, shape.columns)];
  const patch = k.shared(patchPixels(shape) * PIXEL_BYTES);
  awaitEarlierKernels(k);
  loadPatch(k, shape, tree.left, [image, top, left], patch);
  k.barrier();

  const lane = k.special("laneid");
  const [line, pixel, quadLane] = [k.mul(k.shr(k.special("tid.x"), 5), 2), k.shr(lane, 2), k.and(lane, 3)];
  const lineBytes = patchExtent(shape)[1] * PIXEL_BYTES;
  const [downBytes, acrossBytes] = [down.stride * lineBytes, across.stride * PIXEL_BYTES];
  const own = k.mad(line, downBytes, k.mad(pixel, acrossBytes, patch));
  const taps = down.taps * across.taps;
  const weights = k.offset(tree.weights, k.mad(firstColumn, ROW_BYTES, k.mul(lane, 16)), 1);
  const sums = new Sums(k, TILE[1] / 8, shape.columns / BAND);
  const pixelsUnder = (tap: Register): Register[][] => {
    const tapLine = k.mad(k.div(tap, across.taps), down.dilation * lineBytes, own);
    const cell = k.mad(k.rem(tap, across.taps), across.dilation * PIXEL_BYTES, tapLine);
    return sums.fragments.map((_, index) => {
      const [upper, lower] = [0, downBytes].map((offset) =>
        loadWords(k, "shared", at(cell, 8 * index * acrossBytes + offset), 2),
      );
      return [upper[0], lower[0], upper[1], lower[1]];
    });
  };
  for (const piece of range(Math.ceil(taps / PIECE_TAPS))) {
    const address = k.offset(weights, tree.pieceBytes, piece);
    const loaded = range(4 * sums.bands).map((group) =>
      loadWords(k, "global.nc", at(address, 8 * group * ROW_BYTES), 4),
    );
    for (const half of range(Math.min(2, taps - piece * PIECE_TAPS))) {
      // Taps past the last have zero weights.
      const lefts = pixelsUnder(k.min(k.mad(quadLane, 2, piece * PIECE_TAPS + half), taps - 1));
      multiplyFragments(
        k,
        lefts,
        loaded.flatMap((words) => words.slice(2 * half, 2 * half + 2)),
        sums,
        "f16",
      );
    }
  }

  const rows = range(sums.rows).map((row) => {
    return pixelRow(k, tree.rows, [image, k.add(k.add(top, line), row & 1), k.add(k.add(left, pixel), 8 * (row >> 1))]);
  });
  new Epilogue(k, tree.sink, { batch: [], rows, firstColumn: k.mad(quadLane, RUN, firstColumn) }, sums).finish(1);
}

export function stemLaunch(tier: Tier, product: Product, weights: Pointer, sink: Sink): Launch {
  const shape = stemShape(product);
  const [images, ...sizes] = product.rows;
  const tiles = [
    images,
    ...sizes.map((size, axis) => Math.ceil(size / TILE[axis])),
    Math.ceil(product.columns / shape.columns),
  ];
  const tree: Tree = {
    left: product.left,
    weights,
    pieceBytes: stemPositions(product.columns) * ROW_BYTES,
    sink: sinkTree(product, sink),
    rows: rowsTree(product),
    tiles: innerDivisors(tiles),
  };
  // Four blocks fit only where few loads are in flight at once.
  const isLight = tapCount(product.left) <= 2 * PIECE_TAPS && sink.operands.every((each) => each.isTable);
  return {
    ...defineKernel({
      name: "stem",
      tier,
      options: { threads: THREADS, residentBlocks: isLight ? 4 : 3 },
      identity: shape,
      tree,
      generate: (k, registers) => generate(k, shape, registers),
    }),
    grid: [elementCount(tiles)],
    block: [THREADS],
    startsEarly: startsEarlyOn(tier),
  };
}
