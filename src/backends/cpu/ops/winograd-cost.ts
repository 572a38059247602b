/** Estimates of Winograd's time: whether it pays, which tile to take, and how to share the work among threads. */

import { roundUp } from "../../../base/integers.js";
import { Memo } from "../../../base/memo.js";
import type { Shape } from "../../../base/tensor.js";
import { FLOAT_BYTES } from "../../../kernels/cpu/machine.js";
import { type Filtering, TILE_SIZES, tileSize } from "../../../kernels/cpu/toom-cook.js";
import type { Target } from "../target.js";
import { directPanels } from "./conv-direct.js";
import type { ConvLayer } from "./conv-layer.js";
import { Panels } from "./panels.js";
import { tileCount } from "./winograd-tiles.js";

/** Cycles for one vector at one position. The transforms wait for the cache, so wider vectors take longer. */
const [TILE_TRANSFORM_CYCLES, WEIGHT_TRANSFORM_CYCLES] = [7, 3];
/** Bytes a cycle: of data that does not fit a core's own cache, and of data that another core has just written. */
const [FAR_RATE, FOREIGN_RATE] = [16, 2];
/** Winograd must be expected to take less than this share of the direct kernel's time. */
const REQUIRED_SHARE = 0.9;
/** Larger tiles for 3x3 lose accuracy and gain little. */
const MOST_OUTPUTS = 4;
const NARROW_PANEL_FILTERS = 32;
const [LEAST_BLOCK_TILES, MOST_BLOCK_TILES] = [24, 128];
/** Without spare tasks, the slowest thread sets the pace. */
const UNEVEN_THREADS = 1.05;

/** Tasks are blocks of tiles times groups of panels. `shares` names what is transformed first, for all threads. */
export interface Split {
  readonly shares: "weights" | "input" | "nothing";
  readonly blocks: number;
  readonly groups: number;
}

type LayerSizes = Pick<ConvLayer, "axes" | "channels" | "filters">;

/** Networks repeat their layers, and every new shape asks about the optimum again. */
const knownCosts = new WeakMap<Target, Memo<WinogradCost | undefined>>();

/** One core's cycles for the stages of a layer, with one size of tile. */
export class WinogradCost {
  readonly tiles: number;
  readonly positions: number;
  readonly panels: Panels;
  /** For the whole layer. */
  readonly cycles: number;
  readonly weightCycles: number;
  /** For one tile. */
  readonly inputCycles: number;
  private readonly outputCycles: number;
  private readonly splits = new Memo<Split>();

  constructor(
    private readonly target: Target,
    private readonly layer: LayerSizes,
    readonly filtering: Filtering,
    shape: Shape,
  ) {
    const { axes, channels, filters } = layer;
    const [down, across] = axes.map(({ dilation }, axis) => tileCount(shape[axis + 2], dilation, filtering.outputs));
    this.tiles = Math.max(1, shape[0] * down * across);
    this.positions = tileSize(filtering) ** 2;
    const scale = this.positions * Math.max(1, target.lanes / 8);
    const filterVectors = Math.ceil(filters / target.lanes);
    this.inputCycles = scale * TILE_TRANSFORM_CYCLES * Math.ceil(channels / target.lanes);
    this.outputCycles = scale * TILE_TRANSFORM_CYCLES * filterVectors;
    this.weightCycles = scale * WEIGHT_TRANSFORM_CYCLES * channels * filterVectors;
    // A panel's weights, and one column of their transform, must leave most of the cache to the tiles.
    const filterBytes = channels * (filtering.taps ** 2 + tileSize(filtering)) * FLOAT_BYTES;
    const mostWidth = Math.max(NARROW_PANEL_FILTERS, target.cacheBytes / 4 / filterBytes);
    this.panels = Panels.best(target, filters, this.tiles, mostWidth);
    this.cycles = this.weightCycles + this.tiles * this.inputCycles + this.finishCycles(this.panels, this.tiles);
  }

  /** The cost of the fastest tile for an output of this shape, if the kernel's size has one. */
  static best(target: Target, { axes, channels, filters }: LayerSizes, shape: Shape): WinogradCost | undefined {
    const { taps } = axes[0];
    const known = knownCosts.get(target) ?? new Memo<WinogradCost | undefined>();
    knownCosts.set(target, known);
    return known.get(
      `${taps} ${axes[0].dilation} ${axes[1].dilation} ${channels} ${filters} ${shape}`,
      () =>
        TILE_SIZES.map((size) => ({ outputs: size + 1 - taps, taps }))
          .filter(({ outputs }) => outputs >= 2 && outputs <= MOST_OUTPUTS)
          .map((filtering) => new WinogradCost(target, { axes, channels, filters }, filtering, shape))
          .sort((a, b) => a.cycles - b.cycles)[0],
    );
  }

  /** The split under which the last thread should finish first. */
  bestSplit(panels: Panels, threads: number): Split {
    return this.splits.get(`${panels.vectors} ${threads}`, () => this.chooseSplit(panels, threads));
  }

  private chooseSplit(panels: Panels, threads: number): Split {
    const { tiles, positions, layer, target } = this;
    const fitting = target.cacheBytes / 2 / (positions * Math.max(layer.channels, layer.filters) * FLOAT_BYTES);
    const cached = Math.ceil(
      tiles / Math.min(MOST_BLOCK_TILES, Math.max(LEAST_BLOCK_TILES, 6 * Math.floor(fitting / 6))),
    );
    const fewest = Math.ceil(tiles / MOST_BLOCK_TILES);
    const blocksFor = (least: number, unit: number): number => Math.min(tiles, roundUp(least, unit));
    const splits: Split[] = [{ shares: "weights", blocks: blocksFor(cached, threads), groups: 1 }];
    for (let groups = 1; groups <= threads; groups++) {
      if (threads % groups !== 0) continue;
      const blocks = blocksFor(fewest, threads / groups);
      splits.push({ shares: "input", blocks, groups: panels.count });
      if (groups > panels.count) continue;
      splits.push(
        { shares: "nothing", blocks, groups },
        { shares: "nothing", blocks: blocksFor(2 * fewest, threads / groups), groups },
      );
    }
    const durations = splits.map((split) => this.duration(split, panels, threads));
    return splits[durations.indexOf(Math.min(...durations))];
  }

  /** The products and the output transform. */
  private finishCycles(panels: Panels, tiles: number): number {
    return this.positions * (this.layer.channels + 4) * panels.cycles(tiles) + tiles * this.outputCycles;
  }

  private duration({ shares, blocks, groups }: Split, panels: Panels, threads: number): number {
    const { cacheBytes } = this.target;
    const tiles = Math.ceil(this.tiles / blocks);
    const rounds = Math.ceil((blocks * groups) / threads);
    const evenness = rounds === 1 && threads > 1 ? UNEVEN_THREADS : 1;
    const columnBytes = this.positions * this.layer.channels * FLOAT_BYTES;
    const [inputBytes, weightBytes] = [tiles * columnBytes, panels.paddedColumns * columnBytes];
    const rereading = (bytes: number): number => (bytes > cacheBytes / 2 ? bytes / FAR_RATE : 0);
    const fetching = (bytes: number): number => (bytes * (1 - 1 / threads)) / FOREIGN_RATE;
    const [input, finish] = [tiles * this.inputCycles, this.finishCycles(panels, tiles)];
    if (shares === "weights") {
      return (
        this.weightCycles / threads +
        fetching(weightBytes) +
        evenness * rounds * (input + finish + rereading(weightBytes))
      );
    }
    const ownPanels = Math.ceil(panels.count / groups);
    const share = Math.min(1, (ownPanels * panels.width) / panels.paddedColumns);
    const task = share * (this.weightCycles + finish) + ownPanels * rereading(inputBytes);
    if (shares === "input") {
      return (blocks * input) / threads + Math.ceil(blocks / threads) * fetching(inputBytes) + evenness * rounds * task;
    }
    // Every thread would hold a block of its own.
    return inputBytes > 4 * cacheBytes ? Number.POSITIVE_INFINITY : evenness * rounds * (input + task);
  }
}

/** Decided at the profile's optimum, so that all shapes share one packing of the weights. */
export function winogradPays(target: Target, layer: ConvLayer): boolean {
  const { axes, groups, channels, usualShape, usualPixels } = layer;
  const [{ taps }] = axes;
  const isPlain = axes.length === 2 && axes.every((axis) => axis.stride === 1 && axis.taps === taps);
  if (groups > 1 || taps < 3 || !isPlain) return false;
  const direct = channels * taps ** 2 * directPanels(target, layer).cycles(usualPixels);
  return (WinogradCost.best(target, layer, usualShape)?.cycles ?? direct) < REQUIRED_SHARE * direct;
}
