/** Copies large inputs and outputs on all threads, which also share the page faults of a new output. */
import { FLOAT_BYTES, OVERREAD_BYTES } from "../../kernels/cpu/machine.js";
import type { KernelCache } from "./kernel-cache.js";
import { addCopy } from "./loops.js";
import type { Program } from "./target.js";
import { newView } from "./view.js";
import { WorkBuilder } from "./work.js";

/** Below this, waking other threads costs more than it saves. */
const LEAST_FLOATS = 2 ** 18;

export class BulkCopier {
  /** By the number of floats. */
  private readonly programs = new Map<number, Program>();

  constructor(private readonly kernels: KernelCache) {}

  /** Copies if that is quicker than `set`, and says whether it did. The two are equally long. */
  copy(from: Float32Array, to: Float32Array): boolean {
    const { target } = this.kernels;
    if (!target.addressOf || target.threads === 1 || from.length < LEAST_FLOATS) return false;
    // A kernel may read on past its data, so it leaves the end to `set`.
    const floats = from.length - OVERREAD_BYTES / FLOAT_BYTES;
    const program = this.programs.get(floats) ?? this.load(floats);
    program.bind([0, target.addressOf(from), target.addressOf(to)], 0);
    program.run(0, 1);
    to.set(from.subarray(floats), floats);
    return true;
  }

  dispose(): void {
    for (const program of this.programs.values()) program.dispose();
    this.programs.clear();
  }

  private load(floats: number): Program {
    const work = new WorkBuilder(this.kernels);
    const views = [newView([floats], [0]), newView([floats], [0])];
    for (const { buffer } of views) work.use(buffer);
    addCopy(work, views[0], views[1]);
    const program = work.target.load(work.finish());
    this.programs.set(floats, program);
    return program;
  }
}
