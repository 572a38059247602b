/** Memory that kernels only read: weights, packed once, and tables. */

import { roundUp } from "../../base/integers.js";
import { bytesOf, stridesOf } from "../../base/tensor.js";
import type { Weights } from "../../base/weights.js";
import { at, FLOAT_BYTES, LINE_BYTES, type Machine, OVERREAD_BYTES, times } from "../../kernels/cpu/machine.js";
import type { KernelCache } from "./kernel-cache.js";
import { addCopy } from "./loops.js";
import type { Block, Target } from "./target.js";
import { advance, type Buffer, type Ref, type View, viewAt } from "./view.js";
import { WorkBuilder } from "./work.js";

/** How a tensor is rearranged for a kernel. Floats that no copy writes are never used. */
export interface Packing {
  /** Equal for equal arrangements of one tensor. */
  readonly key: string;
  readonly floats: number;
  copies(source: View, target: Ref): (readonly [from: View, to: View])[];
}

const LEAST_SLAB_BYTES = 2 ** 16;
const MOST_SLAB_BYTES = 2 ** 25;

const TOUCH_FLOATS = 2 ** 17;

function touchKernel(m: Machine): void {
  const zero = m.vector();
  m.move(zero, 0);
  m.store(at(m.scalar(m.pointer("place"))), zero, 1);
}

/** Stands for the weights that are being packed, wherever the target puts them. */
const LENT: Buffer = { floats: 0 };

/** Hands out pieces of a few large blocks. */
class Slabs {
  byteLength = 0;
  private readonly blocks: Block[] = [];
  private used = 0;

  constructor(
    private readonly target: Target,
    private readonly isolates: boolean,
  ) {}

  /** `data`, if given, goes into the piece. */
  take(floats: number, data?: ArrayBufferView): Ref {
    const bytes = roundUp(floats * FLOAT_BYTES, LINE_BYTES);
    let block = this.blocks.at(-1);
    if (!block || this.isolates || this.used + bytes + OVERREAD_BYTES > block.byteLength) {
      const usual = this.isolates ? 0 : Math.min(MOST_SLAB_BYTES, LEAST_SLAB_BYTES + 2 * this.byteLength);
      block = this.target.allocate(Math.max(usual, bytes + OVERREAD_BYTES));
      this.blocks.push(block);
      this.used = 0;
    }
    if (data) block.bytes(this.used, data.byteLength).set(bytesOf(data));
    const address = block.address + this.used;
    this.used += bytes;
    this.byteLength += bytes;
    return { buffer: { floats, address }, offset: 0 };
  }

  dispose(): void {
    for (const block of this.blocks.splice(0)) block.dispose();
    this.byteLength = 0;
  }
}

export class ConstantStore {
  private readonly target: Target;
  /** Apart, so that the pages of packed weights are first touched by all threads at once. */
  private readonly slabs: Record<"copied" | "packed", Slabs>;
  private readonly known = new Map<Weights | undefined, Map<string, Ref>>();
  private readonly unpacked: { weights: Weights; packing: Packing; ref: Ref }[] = [];

  constructor(
    private readonly kernels: KernelCache,
    /** Gives each item a block of its own. */
    isolates: boolean,
  ) {
    this.target = kernels.target;
    this.slabs = { copied: new Slabs(this.target, isolates), packed: new Slabs(this.target, isolates) };
  }

  get byteLength(): number {
    return this.slabs.copied.byteLength + this.slabs.packed.byteLength;
  }

  /** The weights as row-major floats. */
  dense(weights: Weights): Ref {
    return this.cached(weights, "dense", () => this.store(weights.floats()));
  }

  /** `make` runs once for each key. */
  table(key: string, make: () => Int32Array | Float32Array): Ref {
    return this.cached(undefined, key, () => this.store(make()));
  }

  /** The place is filled by the next `pack`. */
  packed(weights: Weights, packing: Packing): Ref {
    return this.cached(weights, packing.key, () => {
      const ref = this.slabs.packed.take(packing.floats);
      this.unpacked.push({ weights, packing, ref });
      return ref;
    });
  }

  /** Packs with generated kernels on all threads, straight from the plan's bytes where they are floats already. */
  pack(): void {
    if (this.unpacked.length === 0) return;
    const work = new WorkBuilder(this.kernels);
    // The system clears a page at its first use. Small weights share huge pages, which threads would take in turn.
    const pages = this.unpacked.flatMap(({ packing, ref }) =>
      times(Math.ceil(packing.floats / TOUCH_FLOATS), (index) => advance(ref, index * TOUCH_FLOATS)),
    );
    const touch = work.kernel(touchKernel, {});
    work.split(
      pages.length,
      this.unpacked.reduce((floats, { packing }) => floats + packing.floats, 0),
      (first, end) => {
        for (const place of pages.slice(first, end)) work.call(touch, { place });
      },
    );
    const starts = [0];
    for (const { weights, packing, ref } of this.unpacked) {
      const source = viewAt({ buffer: LENT, offset: 0 }, weights.shape, stridesOf(weights.shape));
      for (const [from, to] of packing.copies(source, ref)) addCopy(work, from, to);
      starts.push(work.phaseCount);
    }
    const program = this.target.load(work.finish());
    const buffers = [...work.regions.keys()];
    try {
      for (const [index, { weights }] of this.unpacked.entries()) {
        this.target.lend(weights.storedDType === "float32" ? weights.bytes() : bytesOf(weights.floats()), (lent) => {
          program.bind(
            buffers.map(({ address }) => address ?? lent),
            0,
          );
          program.run(starts[index], starts[index + 1]);
        });
      }
      this.unpacked.length = 0;
    } finally {
      program.dispose();
    }
  }

  dispose(): void {
    for (const slabs of Object.values(this.slabs)) slabs.dispose();
    this.known.clear();
  }

  private cached(owner: Weights | undefined, key: string, make: () => Ref): Ref {
    const refs = this.known.get(owner) ?? new Map<string, Ref>();
    this.known.set(owner, refs);
    const ref = refs.get(key) ?? make();
    refs.set(key, ref);
    return ref;
  }

  private store(data: Int32Array | Float32Array): Ref {
    return this.slabs.copied.take(data.length, data);
  }
}
