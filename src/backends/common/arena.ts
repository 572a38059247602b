import { roundUp } from "../../base/integers.js";

/** A buffer that is needed from step `firstStep` to step `lastStep`, both included. */
export interface Lifetime {
  readonly byteLength: number;
  readonly firstStep: number;
  readonly lastStep: number;
}

export interface ArenaPlan {
  /** For each buffer, in the order given. */
  readonly offsets: readonly number[];
  readonly byteLength: number;
}

/** Gives buffers that live at the same time disjoint places: largest first, each in the lowest gap that holds it. */
export function planArena(buffers: readonly Lifetime[], alignment: number): ArenaPlan {
  const offsets = new Array<number>(buffers.length).fill(0);
  const sizes = buffers.map((buffer) => roundUp(buffer.byteLength, alignment));
  // The placed buffers that are live in each span of steps, so that long graphs do not compare all pairs.
  const stepsPerSpan = 32;
  const spans: number[][] = [];
  let byteLength = 0;
  for (const index of [...buffers.keys()].sort((a, b) => sizes[b] - sizes[a])) {
    const { firstStep, lastStep } = buffers[index];
    const rivals = new Set<number>();
    for (let span = Math.floor(firstStep / stepsPerSpan); span <= lastStep / stepsPerSpan; span++) {
      spans[span] ??= [];
      for (const other of spans[span]) {
        if (buffers[other].firstStep <= lastStep && buffers[other].lastStep >= firstStep) rivals.add(other);
      }
      spans[span].push(index);
    }
    rivals.delete(index);
    let offset = 0;
    for (const other of [...rivals].sort((a, b) => offsets[a] - offsets[b])) {
      if (offset + sizes[index] <= offsets[other]) break;
      offset = Math.max(offset, offsets[other] + sizes[other]);
    }
    offsets[index] = offset;
    byteLength = Math.max(byteLength, offset + sizes[index]);
  }
  return { offsets, byteLength };
}
