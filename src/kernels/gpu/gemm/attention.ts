/**
 * softmax(Q K^T) V in one kernel, on halves. A block takes 64 queries through all keys, 64 at a time, and keeps each
 * query's running maximum and total, so the scores stay in float32 registers and never reach memory.
 */

import { at, type Kernel, type Register, type Tier } from "../../../asm/ptx/index.js";
import { roundUp } from "../../../base/integers.js";
import { elementCount } from "../../../base/tensor.js";
import { isAtLeast } from "../device.js";
import { awaitEarlierKernels, startsEarlyOn } from "../early-start.js";
import type { Launch } from "../launch.js";
import { VECTOR_BYTES } from "../view.js";
import { Adjuster, type AdjustmentTree, adjustmentTree, type Placement } from "./adjuster.js";
import { type Divisor, defineKernel, type InRegisters, innerDivisors, range, unravel } from "./arguments.js";
import { Epilogue, type SinkTree, sinkTree } from "./epilogue.js";
import { emitColumnAt, Gather, type SourceTree, sourceTree, swizzled } from "./gather.js";
import { loadMatrices, multiplyFragments, multiplyTiles } from "./multiply.js";
import { type Adjustment, BAND, type Product, RUN, type Sink, type Source } from "./product.js";
import { type RowsTree, rowsTree, sinkRow, sourceRow } from "./rows.js";
import { Sums, toWords } from "./vectors.js";

/** Queries in a block, and keys in a step. */
const SIDE = 64;
const THREADS = 128;
/** Tiles are cut into chunks of one band of channels. */
const ROW_BYTES = 2 * BAND;
const CHUNK_BYTES = SIDE * ROW_BYTES;

export interface Attention {
  /** Its rows are the queries, and its columns the keys. */
  readonly scores: Product;
  readonly keys: Source;
  readonly adjustment: Adjustment;
  /** Its rows are the keys. */
  readonly values: Source;
  readonly sink: Sink;
}

interface Tree {
  readonly queries: SourceTree;
  readonly keys: SourceTree;
  readonly values: SourceTree;
  readonly adjustment: AdjustmentTree;
  readonly sink: SinkTree;
  readonly rows: RowsTree;
  readonly tiles: readonly Divisor[];
}

/** Of a key, and of a value. */
type Chunks = readonly [number, number];

const chunksOf = (keySize: number, valueSize: number): Chunks => [
  roundUp(keySize, BAND) / BAND,
  roundUp(valueSize, BAND) / BAND,
];

/** The queries, and two stages of keys and values. */
export function attentionSharedBytes(keySize: number, valueSize: number): number {
  const [keyChunks, valueChunks] = chunksOf(keySize, valueSize);
  return (3 * keyChunks + 2 * valueChunks) * CHUNK_BYTES;
}

function acrossQuad(k: Kernel, opcode: string, value: Register): Register {
  const step = (own: Register, lanes: number): Register =>
    k.compute(opcode, "f32", own, k.compute("shfl.sync.bfly.b32", "f32", own, lanes, 31, -1));
  return step(step(value, 1), 2);
}

/** One query's share of a softmax that sees its scores a step at a time. */
class RunningSoftmax {
  private readonly peak: Register;
  private readonly total: Register;

  constructor(
    private readonly k: Kernel,
    private readonly results: readonly Register[],
  ) {
    this.peak = k.variable("f32", Number.NEGATIVE_INFINITY);
    this.total = k.variable("f32", 0);
  }

  /** Gives the scores' weights, and rescales what earlier steps have summed to the new maximum. */
  weigh(scores: readonly Register[]): Register[] {
    const { k, total } = this;
    const peak = acrossQuad(
      k,
      "max.f32",
      scores.reduce((a, b) => k.max(a, b), this.peak),
    );
    // While all keys so far are masked, their weights must be zero and not NaN.
    const shift = k.select(k.compare(peak, "eq", Number.NEGATIVE_INFINITY), 0, peak);
    const weightOf = (score: Register): Register =>
      k.compute("ex2.approx.ftz.f32", "f32", k.mul(k.sub(score, shift), Math.LOG2E));
    const [correction, weights] = [weightOf(this.peak), scores.map(weightOf)];
    this.scale(correction);
    k.assign(
      total,
      k.mad(
        total,
        correction,
        weights.reduce((a, b) => k.add(a, b)),
      ),
    );
    k.assign(this.peak, peak);
    return weights;
  }

  normalize(): void {
    this.scale(this.k.compute("rcp.rn.f32", "f32", acrossQuad(this.k, "add.f32", this.total)));
  }

  private scale(factor: Register): void {
    for (const result of this.results) this.k.emit("mul.f32", result, result, factor);
  }
}

/** The values' columns come in their natural order, so a quad trades pairs until each thread has a run. */
function gatherRun(k: Kernel, run: readonly Register[]): void {
  for (const bit of [1, 2]) {
    const isHigh = k.compare(k.and(k.special("laneid"), bit), "ne", 0);
    for (const index of range(RUN).filter((i) => (i & (2 * bit)) === 0)) {
      const [low, high] = [run[index], run[index + 2 * bit]];
      const received = k.compute("shfl.sync.bfly.b32", "f32", k.select(isHigh, low, high), bit, 31, -1);
      k.assign(low, k.select(isHigh, received, low));
      k.assign(high, k.select(isHigh, high, received));
    }
  }
}

/** Replaces the scores by their weights. */
function weighScores(k: Kernel, adjuster: Adjuster, scores: Sums, softmaxes: readonly RunningSoftmax[]): void {
  softmaxes.forEach((softmax, row) => {
    const adjusted = range(scores.bands).flatMap((band) => {
      const run = adjuster.run(row, band);
      return adjuster
        .evaluate(run, scores.of(row, band), false)
        .map((score, i) => k.select(adjuster.reaches(run.channel, i, run.isValid), score, Number.NEGATIVE_INFINITY));
    });
    for (const [i, weight] of softmax.weigh(adjusted).entries())
      k.assign(scores.of(row, Math.floor(i / RUN))[i % RUN], weight);
  });
}

function addWeightedValues(k: Kernel, weights: Sums, tile: Register, results: Sums): void {
  const lane = k.special("laneid");
  const addresses = [0, 2].map((vector) =>
    k.add(tile, swizzled(k, ROW_BYTES, k.and(lane, 15), k.add(k.shr(lane, 4), vector))),
  );
  for (const step of range(SIDE / 16)) {
    const rights = range(results.bands).flatMap((chunk) =>
      addresses.flatMap((address) => loadMatrices(k, at(address, chunk * CHUNK_BYTES + 16 * step * ROW_BYTES), true)),
    );
    multiplyFragments(
      k,
      [toWords(k, "float16", weights.fragments[0].slice(8 * step, 8 * step + 8))],
      rights,
      results,
      "f16",
    );
  }
}

function generate(k: Kernel, [keyChunks, valueChunks]: Chunks, tree: InRegisters<Tree>): void {
  const position = unravel(k, k.special("ctaid.x"), tree.tiles);
  const [batch, firstRow] = [position.slice(0, -1), k.mul(position[position.length - 1], SIDE)];
  const [queries, keyCount, isAsync] = [k.dynamicShared(), tree.adjustment.columns, isAtLeast(k.tier, "sm_80")];
  const load = (
    source: InRegisters<SourceTree>,
    chunks: number,
    tile: Register,
    coordinatesOf: (row: Register) => Register[],
  ): void => {
    const gather = new Gather(
      k,
      source,
      { dtype: "float16", rows: SIDE, rowBytes: ROW_BYTES },
      THREADS,
      batch,
      coordinatesOf,
    );
    for (const chunk of range(chunks))
      gather.load(k.variable("s32", chunk * BAND), source.depth, k.add(tile, chunk * CHUNK_BYTES))();
  };
  const loadStage = (firstKey: Register, stage: Register): void => {
    const keyOf = (row: Register): Register[] => [k.min(k.add(firstKey, emitColumnAt(k, row)), k.sub(keyCount, 1))];
    load(tree.keys, keyChunks, stage, keyOf);
    load(tree.values, valueChunks, k.add(stage, keyChunks * CHUNK_BYTES), keyOf);
    if (isAsync) k.emit("cp.async.commit_group");
  };
  const [reading, writing] = [keyChunks, 2 * keyChunks + valueChunks].map((chunks) =>
    k.add(queries, chunks * CHUNK_BYTES),
  );
  awaitEarlierKernels(k);
  load(tree.queries, keyChunks, queries, (row) => sourceRow(k, tree.rows, k.add(firstRow, row)));
  loadStage(k.variable("s32", 0), reading);

  const [warpRow, lane] = [k.mul(k.shr(k.special("tid.x"), 5), 16), k.special("laneid")];
  const rows = [0, 8].map((row) => sinkRow(k, tree.rows, k.add(k.add(firstRow, warpRow), k.add(k.shr(lane, 2), row))));
  const placement = (firstColumn: Register | number): Placement => ({
    batch,
    rows,
    firstColumn: k.mad(k.and(lane, 3), RUN, firstColumn),
  });
  const results = new Sums(k, 1, valueChunks);
  const softmaxes = rows.map(
    (_, row) =>
      new RunningSoftmax(
        k,
        range(valueChunks).flatMap((band) => results.of(row, band)),
      ),
  );
  k.loop(0, keyCount, SIDE, (firstKey) => {
    if (isAsync) k.emit("cp.async.wait_group", 0);
    k.barrier();
    const nextKey = k.add(firstKey, SIDE);
    k.when(k.compare(nextKey, "lt", keyCount), () => loadStage(nextKey, writing));
    const scores = new Sums(k, 1, SIDE / BAND);
    for (const offset of range(keyChunks).map((chunk) => chunk * CHUNK_BYTES)) {
      const [left, right] = [k.mad(warpRow, ROW_BYTES, queries), reading].map((tile) => k.add(tile, offset));
      multiplyTiles(
        k,
        "mma",
        {
          left: { address: left },
          right,
          rowBytes: ROW_BYTES,
          firstVector: k.variable("u32", 0),
          vectors: ROW_BYTES / VECTOR_BYTES,
        },
        scores,
      );
    }
    weighScores(k, new Adjuster(k, tree.adjustment, placement(firstKey), scores), scores, softmaxes);
    addWeightedValues(k, scores, k.add(reading, keyChunks * CHUNK_BYTES), results);
    const used = k.variable("u32", reading);
    k.assign(reading, writing);
    k.assign(writing, used);
  });

  for (const softmax of softmaxes) softmax.normalize();
  for (const run of results.runs()) gatherRun(k, results.of(...run));
  new Epilogue(k, tree.sink, placement(0), results).finish(1);
}

export function attentionLaunch(tier: Tier, { scores, keys, adjustment, values, sink }: Attention): Launch {
  const tiles = [...scores.batch, Math.ceil(scores.rows[0] / SIDE)];
  const chunks = chunksOf(keys.channels, values.channels);
  const tree: Tree = {
    queries: sourceTree(scores.left),
    keys: sourceTree(keys),
    values: sourceTree(values),
    adjustment: adjustmentTree(scores, adjustment),
    sink: sinkTree({ ...scores, columns: values.channels }, sink),
    rows: rowsTree(scores),
    tiles: innerDivisors(tiles),
  };
  return {
    ...defineKernel({
      name: "attention",
      tier,
      options: { threads: THREADS, residentBlocks: 2 },
      identity: chunks,
      tree,
      generate: (k, registers) => generate(k, chunks, registers),
    }),
    grid: [elementCount(tiles)],
    block: [THREADS],
    sharedBytes: attentionSharedBytes(keys.channels, values.channels),
    startsEarly: startsEarlyOn(tier),
  };
}
