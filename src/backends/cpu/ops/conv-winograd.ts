/**
 * Winograd convolution. Weights are kept at their own size and transformed in every run: that costs less than reading
 * four times as many from memory.
 */
import { sameItems } from "../../../base/tensor.js";
import type { GemmSpec } from "../../../kernels/cpu/gemm.js";
import { FLOAT_BYTES } from "../../../kernels/cpu/machine.js";
import type { Filtering } from "../../../kernels/cpu/toom-cook.js";
import { winogradPanelKernel } from "../../../kernels/cpu/winograd.js";
import type { FusedStep } from "../../common/fusion.js";
import { planSink, SinkPlan } from "../epilogue.js";
import type { Planning } from "../planning.js";
import type { Kernel } from "../target.js";
import { advance, type Ref } from "../view.js";
import { type Call, cut, type WorkBuilder } from "../work.js";
import type { ConvLayer } from "./conv-layer.js";
import { Multiplier } from "./product.js";
import { forEachImage, type WindowAxis } from "./window.js";
import { type Split, WinogradCost } from "./winograd-cost.js";
import { positionStrideFor, type Stack, WinogradTransforms } from "./winograd-tiles.js";

const MOST_TASKS_PER_THREAD = 16;

function stackAt({ buffer, offset }: Ref, stride: number, positionStride: number): Stack {
  return { buffer, offset, stride, positionStride };
}

/** The weights are transformed first. Each task then takes blocks of tiles through all three stages. */
function planByTiles(p: Planning, transforms: WinogradTransforms, cost: WinogradCost, { blocks }: Split): void {
  const { work, target } = p;
  const { tiles, positions } = cost;
  const {
    layer: { channels, filters },
    panels,
    size,
    paddedChannels,
  } = transforms;
  const weightStride = positionStrideFor(channels * panels.paddedColumns);
  const weights = p.temporary(positions * weightStride);
  work.split(panels.count * size, cost.weightCycles, (first, end) =>
    forEachImage(first, end, size, (panel, firstColumn, endColumn) => {
      const out = advance(weights, panel * panels.width * channels);
      transforms.transformWeights(panel, firstColumn, endColumn, out, weightStride);
    }),
  );

  // Where one call does all panels, a position's products overwrite the inputs of the one before, which are cached.
  const lead = panels.runs(0, panels.count).length === 1 ? 1 : positions;
  const stride = positionStrideFor(Math.ceil(tiles / blocks) * Math.max(paddedChannels, panels.paddedColumns));
  const products = stackAt(work.scratch((positions + lead) * stride), panels.paddedColumns, stride);
  const inputs = stackAt(advance(products, lead * stride), paddedChannels, stride);
  const source = { depth: channels, taps: 0, stride: paddedChannels };
  const multiplier = new Multiplier(work, source, panels, SinkPlan.plain(products));
  const batch = { count: positions, a: stride, b: weightStride, out: stride };
  const tasks = Math.min(blocks, MOST_TASKS_PER_THREAD * target.threads);
  work.phase(tasks, cost.cycles, (task) => {
    for (let block = cut(blocks, tasks, task); block < cut(blocks, tasks, task + 1); block++) {
      const [first, end] = [cut(tiles, blocks, block), cut(tiles, blocks, block + 1)];
      transforms.transformInput(first, end, inputs);
      multiplier.call({ count: end - first, row: 0, a: inputs }, weights, 0, panels.count, 0, batch);
      transforms.transformOutput(first, end, products, 0, filters);
    }
  });
}

/** Its calls also take the `weights` of a panel, and transform them. */
class PanelMultiplier extends Multiplier {
  private readonly filtering: Filtering;

  constructor(work: WorkBuilder, transforms: WinogradTransforms, sink: SinkPlan) {
    const { layer, paddedChannels, panels } = transforms;
    super(work, { depth: layer.channels, taps: 0, stride: paddedChannels, streams: true }, panels, sink);
    this.filtering = transforms.filtering;
  }

  protected override kernelFor(gemm: GemmSpec): Kernel {
    return this.work.kernel(winogradPanelKernel, { filtering: this.filtering, gemm });
  }
}

interface PanelCalls {
  readonly multiply: Call;
  readonly finish: Call;
}

/** Each task takes a block of tiles through some panels, whose weights it transforms as it goes. */
function planByPanels(
  p: Planning,
  transforms: WinogradTransforms,
  cost: WinogradCost,
  { shares, blocks, groups }: Split,
): void {
  const { work } = p;
  const { tiles, positions } = cost;
  const {
    layer: { channels, filters },
    panels,
    size,
    paddedChannels,
  } = transforms;
  const isShared = shares === "input";
  const blockTiles = Math.ceil(tiles / blocks);
  const inputStride = positionStrideFor((isShared ? tiles : blockTiles) * paddedChannels);
  const weightStride = positionStrideFor(channels * panels.width);
  const productStride = positionStrideFor(blockTiles * panels.width);
  const weights = work.scratch(size * weightStride + positions * (productStride + (isShared ? 0 : inputStride)));
  const products = stackAt(advance(weights, size * weightStride), panels.width, productStride);
  const inputs = isShared ? p.temporary(positions * inputStride) : advance(products, positions * productStride);
  const inputsFrom = (tile: number): Stack =>
    stackAt(advance(inputs, isShared ? tile * paddedChannels : 0), paddedChannels, inputStride);
  if (isShared) {
    work.split(tiles, tiles * cost.inputCycles, (first, end) =>
      transforms.transformInput(first, end, inputsFrom(first)),
    );
  }

  const sink = SinkPlan.plain(products);
  const multiplier = new PanelMultiplier(work, transforms, sink);
  const share = transforms.weightFloats(panels.width) / size;
  const addPanel = (first: number, end: number, panel: number): PanelCalls => {
    const firstFilter = panel * panels.width;
    const sinkArgs = { out: products, outStride: sink.args.outStride, weights: transforms.weightsAt(panel) };
    const rows = { count: end - first, row: 0, a: inputsFrom(first), sinkArgs };
    const upcoming = { start: transforms.weightsAt(panel + 1), floats: share };
    const batch = { count: size, a: inputStride, b: weightStride, out: productStride, upcoming };
    const b = advance(weights, -firstFilter * channels);
    const multiply = multiplier.call(rows, b, panel, panel + 1, -firstFilter, batch) as Call;
    const endFilter = Math.min(filters, firstFilter + panels.width);
    return { multiply, finish: transforms.transformOutput(first, end, products, firstFilter, endFilter) };
  };
  const addPanelLike = ({ multiply, finish }: PanelCalls, panel: number): void => {
    work.callAgain(multiply, { weights: transforms.weightsAt(panel), prefetch: transforms.weightsAt(panel + 1) });
    work.callAgain(finish, { column: panel * panels.width * FLOAT_BYTES });
  };
  // Only the last panel may be narrower than a block's first.
  const firstCalls: PanelCalls[] = [];
  work.phase(blocks * groups, cost.cycles, (task) => {
    const [block, group] = [Math.floor(task / groups), task % groups];
    const [first, end] = [cut(tiles, blocks, block), cut(tiles, blocks, block + 1)];
    if (!isShared) transforms.transformInput(first, end, inputsFrom(first));
    for (let panel = cut(panels.count, groups, group); panel < cut(panels.count, groups, group + 1); panel++) {
      if (panel > 0 && (panel + 1) * panels.width <= filters) addPanelLike(firstCalls[block], panel);
      else firstCalls[block] = addPanel(first, end, panel);
    }
  });
}

/** The 2x2 max pooling that alone reads the step's result, if it can be done within tiles and before the epilogue. */
function poolingAfter(
  p: Planning,
  { axes }: ConvLayer,
  step: FusedStep,
  { outputs }: Filtering,
): FusedStep | undefined {
  const next = p.soleReader(step.outputs[0]);
  if (next?.anchor?.op !== "pool" || next.epilogue || outputs % 2 !== 0) return undefined;
  const { kind, kernel, strides, dilations, padsBegin } = next.anchor.attrs;
  const halves = ({ windows, dilation }: WindowAxis, axis: number): boolean =>
    sameItems([kernel[axis], strides[axis], dilations[axis], padsBegin[axis], dilation], [2, 2, 1, 0, 1]) &&
    windows === 2 * next.outputs[0].shape[axis + 2];
  const keepsOrder = step.nodes
    .slice(1)
    .every((node) => node.op === "pointwise" && ["relu", "clip"].includes(node.attrs.fn));
  return kind === "max" && keepsOrder && axes.every(halves) ? next : undefined;
}

export function planWinograd(p: Planning, layer: ConvLayer, step: FusedStep): string {
  const shape = [layer.images, layer.filters, ...layer.axes.map(({ windows }) => windows)];
  const [cost, usual] = [shape, layer.usualShape].map(
    (each) => WinogradCost.best(p.target, layer, each) as WinogradCost,
  );
  const { filtering } = cost;
  const panels = usual.panels;
  const pooling = poolingAfter(p, layer, step, filtering);
  if (pooling) p.absorbed.add(pooling);
  const sink = planSink(p, step, 1, pooling && p.createRows(pooling.outputs[0], 1));
  const transforms = new WinogradTransforms(p, layer, filtering, panels, sink, pooling !== undefined);
  const split = cost.bestSplit(panels, Math.min(p.target.threads, p.work.taskCount(cost.cycles)));
  (split.shares === "weights" ? planByTiles : planByPanels)(p, transforms, cost, split);
  const form = `${filtering.outputs}x${filtering.outputs} sharing ${split.shares}`;
  return `conv winograd ${form}${pooling ? " + max pool" : ""}`;
}
