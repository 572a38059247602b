/** A matrix product, a softmax and another product, a band of queries at a time, so that the scores stay in the cache. */

import { roundUp } from "../../../base/integers.js";
import { elementCount, sameItems } from "../../../base/tensor.js";
import { blocksOf } from "../../../kernels/cpu/fold.js";
import { FLOAT_BYTES } from "../../../kernels/cpu/machine.js";
import { softmaxKernel } from "../../../kernels/cpu/row-norms.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import type { FusedStep } from "../../common/fusion.js";
import { planSink } from "../epilogue.js";
import type { Planner, Planning } from "../planning.js";
import { advance, forEachPosition, mergeAxes, type Ref } from "../view.js";
import { cut } from "../work.js";
import { leftOf, matmul, rightOf } from "./matmul.js";
import { LONGEST_ROW, SOFTMAX_CYCLES } from "./normalize.js";
import { Multiplier, outerLoopFor } from "./product.js";

/** Each band reads all keys and values, so it needs this many queries to pay for them. */
const LEAST_BAND_ROWS = 24;

interface Attention {
  readonly weighing: FusedStep;
  readonly mixing: FusedStep;
  readonly mix: BoundNodeOf<"matmul">;
}

/** The two steps after the product that gives the scores, if they complete an attention that is worth fusing. */
function attentionAfter(p: Planning, { outputs: [scores] }: FusedStep): Attention | undefined {
  const { shape } = scores;
  const last = shape.length - 1;
  const weighing = p.soleReader(scores);
  const softmax = weighing?.anchor;
  if (softmax?.op !== "softmax" || softmax.attrs.axis !== last || softmax.attrs.log) return undefined;
  const [weights] = weighing?.outputs ?? [];
  const mixing = p.soleReader(weights);
  const mix = mixing?.anchor;
  if (!weighing || !mixing || mix?.op !== "matmul" || mix.inputs[0] !== weights || mix.attrs.transposeA)
    return undefined;
  const others = [mix.inputs[1], ...[weighing, mixing].flatMap(({ epilogue }) => epilogue?.operands.slice(1) ?? [])];
  const isPlain = sameItems(mix.outputs[0].shape.slice(0, -1), shape.slice(0, -1)) && shape[last] <= LONGEST_ROW;
  const isLarge =
    elementCount(shape) * FLOAT_BYTES >= p.target.cacheBytes / 8 &&
    elementCount(shape.slice(0, last)) >= LEAST_BAND_ROWS * p.target.threads;
  return isPlain && isLarge && others.every((value) => p.isReady(value)) ? { weighing, mixing, mix } : undefined;
}

function planAttention(
  p: Planning,
  node: BoundNodeOf<"matmul">,
  step: FusedStep,
  { weighing, mixing, mix }: Attention,
): void {
  const { work, target } = p;
  const { shape } = node.outputs[0];
  const last = shape.length - 1;
  const [queries, keys] = shape.slice(-2);
  const a = leftOf(p, node);
  const [keyMatrices, valueMatrices] = [rightOf(p, node), rightOf(p, mix)];
  const [depth, aStride, stride] = [a.shape[last], a.strides[last - 1], p.padded(keys)];

  const heads: (readonly Ref[])[] = [];
  const views = [a, keyMatrices.b, valueMatrices.b];
  const strides = views.map((view) => view.strides);
  forEachPosition(mergeAxes(shape.slice(0, -2), strides), views, (refs) => heads.push(refs));
  const vectors = Math.ceil(keys / target.lanes);
  const products = depth * keyMatrices.panels.cycles(queries) + keys * valueMatrices.panels.cycles(queries);
  const cycles = heads.length * (products + queries * vectors * SOFTMAX_CYCLES);
  const mostRows = Math.max(LEAST_BAND_ROWS, Math.floor(target.cacheBytes / FLOAT_BYTES / 8 / stride));
  const forThreads = Math.min(Math.ceil(queries / LEAST_BAND_ROWS), Math.ceil(work.taskCount(cycles) / heads.length));
  const bands = Math.max(Math.ceil(queries / mostRows), forThreads);
  const powerFloats = roundUp(keys, target.lanes);
  const powers = work.scratch(powerFloats + Math.ceil(queries / bands) * stride);
  const band = { ...advance(powers, powerFloats), stride };

  const [scoreSink, weightSink] = [step, weighing].map((each) => planSink(p, each, last, band));
  const outer = (rows: number, { panels }: typeof keyMatrices): "panels" | "tiles" =>
    outerLoopFor(target, rows * panels.paddedColumns);
  const scorer = new Multiplier(
    work,
    { depth, taps: 0, stride: aStride },
    keyMatrices.panels,
    scoreSink,
    undefined,
    outer(depth, keyMatrices),
  );
  const mixer = new Multiplier(
    work,
    { depth: keys, taps: 0, stride },
    valueMatrices.panels,
    planSink(p, mixing, last),
    undefined,
    outer(keys, valueMatrices),
  );
  const { blocks, ...spec } = blocksOf(target.lanes, keys);
  const softmax = work.kernel(softmaxKernel, { ...spec, log: false, sink: weightSink.spec });
  const softmaxArgs = { ...weightSink.args, input: band, inputStride: stride * FLOAT_BYTES, scratch: powers, blocks };

  work.split(heads.length * bands, cycles, (firstUnit, endUnit) => {
    for (let unit = firstUnit; unit < endUnit; unit++) {
      const head = Math.floor(unit / bands);
      const [query, key, value] = heads[head];
      const first = cut(queries, bands, unit % bands);
      const [count, row] = [cut(queries, bands, (unit % bands) + 1) - first, head * queries + first];
      // Operands of the epilogues are found by the row in the whole, so the band is placed as if it were part of that.
      const out = advance(band, -row * stride);
      const sinkArgs = { ...scoreSink.args, out };
      scorer.call({ count, row, a: advance(query, first * aStride), sinkArgs }, key, 0, scorer.panels.count);
      work.call(softmax, { rows: count, row, out }, softmaxArgs);
      mixer.call({ count, row, a: band }, value, 0, mixer.panels.count);
    }
  });
  p.absorbed.add(weighing).add(mixing);
}

export const matmulOrAttention: Planner<"matmul"> = {
  ...matmul,
  plan(p, node, step) {
    const attention = attentionAfter(p, step);
    if (!attention) return matmul.plan(p, node, step);
    planAttention(p, node, step, attention);
    return "attention";
  },
};
