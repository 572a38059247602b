/** A context's working memory: one block that its schedules take turns in, and where each buffer lies in it. */

import { roundUp } from "../../base/integers.js";
import { FLOAT_BYTES, OVERREAD_BYTES } from "../../kernels/cpu/machine.js";
import { planArena } from "../common/arena.js";
import type { Block, Target } from "./target.js";
import { type Buffer, SCRATCH } from "./view.js";
import type { WorkBuilder } from "./work.js";

const ALIGNMENT = 64;

export interface Place {
  readonly block: Block;
  readonly offset: number;
}

/** Where one schedule's buffers lie. */
export interface Placement {
  /** Bytes from one thread's scratch memory to the next. */
  readonly scratchStride: number;
  /** Makes room. Gives the same map for as long as nothing has moved. */
  places(): ReadonlyMap<Buffer, Place>;
  dispose(): void;
}

export class Arena {
  private block: Block | undefined;

  constructor(
    private readonly target: Target,
    /** Gives each buffer a block of its own, full of NaNs, so that a stray access shows. */
    private readonly isolates: boolean,
  ) {}

  get byteLength(): number {
    return this.block?.byteLength ?? 0;
  }

  place(work: WorkBuilder): Placement {
    const scratchStride = roundUp(work.scratchFloats * FLOAT_BYTES, ALIGNMENT);
    const movable = [...work.regions].filter(([buffer]) => buffer.address === undefined);
    const lifetimes = movable.map(([buffer, { firstStep, lastStep }]) =>
      buffer === SCRATCH
        ? { byteLength: scratchStride * this.target.threads, firstStep: 0, lastStep: work.phaseCount }
        : { byteLength: buffer.floats * FLOAT_BYTES, firstStep, lastStep },
    );
    const mapTo = (places: readonly Place[]): Map<Buffer, Place> =>
      new Map(movable.map(([buffer], index) => [buffer, places[index]]));

    if (this.isolates) {
      const blocks = lifetimes.map(({ byteLength }) => this.target.allocate(byteLength + OVERREAD_BYTES));
      for (const block of blocks) block.bytes().fill(0xff);
      const places = mapTo(blocks.map((block) => ({ block, offset: 0 })));
      const dispose = (): void => {
        for (const block of blocks) block.dispose();
      };
      return { scratchStride, places: () => places, dispose };
    }

    const { offsets, byteLength } = planArena(lifetimes, ALIGNMENT);
    let current: { block: Block; places: Map<Buffer, Place> } | undefined;
    const places = (): Map<Buffer, Place> => {
      const block = this.reserve(byteLength + OVERREAD_BYTES);
      if (current?.block !== block) current = { block, places: mapTo(offsets.map((offset) => ({ block, offset }))) };
      return current.places;
    };
    return { scratchStride, places, dispose: () => undefined };
  }

  dispose(): void {
    this.block?.dispose();
    this.block = undefined;
  }

  private reserve(byteLength: number): Block {
    if (this.byteLength < byteLength) this.dispose();
    this.block ??= this.target.allocate(byteLength);
    return this.block;
  }
}
