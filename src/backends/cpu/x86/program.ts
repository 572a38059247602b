/** A work list in native memory, as the dispatcher reads it. */

import { roundUp } from "../../../base/integers.js";
import { bytesOf } from "../../../base/tensor.js";
import { Pages } from "../../../host/cpu/memory.js";
import { LINE_BYTES } from "../../../kernels/cpu/machine.js";
import type { Program, WorkList } from "../target.js";
import { JOB } from "./dispatcher.js";
import type { PrepareJob, ThreadPool } from "./pool.js";

/** It takes a system call for each helper to keep it off the leader's processor, which only pays for one. */
const MOST_SEPARATED_THREADS = 2;

const wholeLines = (bytes: number): number => roundUp(bytes, LINE_BYTES);

/** Each phase's count of unfinished tasks, and then each thread's ranges, as they are when a run starts. */
function initialCounters({ phases }: WorkList, threads: number, stride: number): Int32Array {
  const counters = new Int32Array(((threads + 1) * stride) / 4);
  for (let phase = 0; phase + 1 < phases.length; phase++) {
    const count = phases[phase + 1] - phases[phase];
    counters[2 * phase] = count;
    for (let thread = 0; thread < threads; thread++) {
      const range = ((thread + 1) * stride) / 4 + 2 * phase;
      counters[range] = phases[phase] + Math.ceil((thread * count) / threads);
      counters[range + 1] = phases[phase] + Math.ceil(((thread + 1) * count) / threads);
    }
  }
  return counters;
}

export class NativeProgram implements Program {
  private readonly pages: Pages;
  private readonly words: Uint32Array;
  private readonly threads: number;
  private readonly counters: Int32Array;
  private readonly offsets: Record<"calls" | "tasks" | "kernels" | "regions" | "remaining", number>;

  /** `kernels` holds each kernel's address, by id. */
  constructor(
    work: WorkList,
    kernels: readonly number[],
    private readonly pool: ThreadPool,
    mostThreads: number,
  ) {
    const widest = work.phases.reduce((most, end, index, all) => Math.max(most, end - (all[index - 1] ?? end)), 1);
    this.threads = Math.min(mostThreads, widest);
    const rangeStride = wholeLines(8 * work.phases.length);
    this.counters = initialCounters(work, this.threads, rangeStride);

    let size = wholeLines(JOB.helpers + 8 * this.threads);
    const reserve = (bytes: number): number => {
      size += wholeLines(bytes);
      return size - wholeLines(bytes);
    };
    this.offsets = {
      calls: reserve(work.calls.byteLength),
      tasks: reserve(work.tasks.byteLength),
      kernels: reserve(8 * kernels.length),
      regions: reserve(8 * work.regionCount),
      remaining: reserve(this.counters.byteLength),
    };
    this.pages = new Pages(size);
    const bytes = this.pages.bytes();
    this.words = new Uint32Array(bytes.buffer, bytes.byteOffset, size / 4);
    bytes.set(bytesOf(work.calls), this.offsets.calls);
    bytes.set(bytesOf(work.tasks), this.offsets.tasks);
    this.write(this.offsets.kernels, kernels);
    for (const [name, offset] of Object.entries(this.offsets)) {
      this.write(JOB[name as keyof typeof this.offsets], [this.pages.address + offset]);
    }
    this.write(JOB.ranges, [this.pages.address + this.offsets.remaining + rangeStride]);
    this.write(JOB.rangeStride, [rangeStride]);
    this.write(JOB.threads, [this.threads]);
    this.write(JOB.separates, [Number(this.threads === pool.processors && this.threads <= MOST_SEPARATED_THREADS)]);
  }

  bind(regions: readonly number[], scratchStride: number): void {
    this.write(this.offsets.regions, regions);
    this.write(JOB.scratchStride, [scratchStride]);
  }

  run(first: number, end: number): void {
    this.pool.run(this.threads, this.job(first, end));
  }

  runAsync(first: number, end: number): Promise<void> {
    return this.pool.runAsync(this.threads, this.job(first, end));
  }

  dispose(): void {
    this.pages.dispose();
  }

  private job(first: number, end: number): PrepareJob {
    return (mailboxes) => {
      this.words.set(this.counters, this.offsets.remaining / 4);
      this.write(JOB.firstPhase, [first]);
      this.write(JOB.endPhase, [end]);
      this.write(JOB.helperCount, [mailboxes.length]);
      this.write(JOB.helpers, mailboxes);
      return this.pages.address;
    };
  }

  /** Writes 64-bit values. */
  private write(offset: number, values: readonly number[]): void {
    for (let index = 0; index < values.length; index++) {
      this.words[offset / 4 + 2 * index] = values[index];
      this.words[offset / 4 + 2 * index + 1] = values[index] / 2 ** 32;
    }
  }
}
