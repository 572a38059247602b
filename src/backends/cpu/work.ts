/** Builds work lists: phases of tasks, which are calls of kernels. */
import { invariant, KilnError } from "../../base/errors.js";
import { FLOAT_BYTES, type KernelGenerator, type Parameter } from "../../kernels/cpu/machine.js";
import type { KernelCache } from "./kernel-cache.js";
import { type Kernel, SCRATCH_REGION, type Target, type WorkList } from "./target.js";
import { type Buffer, type Ref, SCRATCH } from "./view.js";

/** By the names that the kernel asked its machine for. Others are ignored. */
export type Arguments = Readonly<Record<string, Ref | number | undefined>>;

/** Where a call lies in its work list, in words. */
export interface Call {
  readonly kernel: Kernel;
  readonly start: number;
  readonly end: number;
}

/** A call starts with its kernel and its length. */
const HEADER_WORDS = 2;
/** A smaller task costs more to hand to another core than it saves. */
const LEAST_TASK_CYCLES = 6000;
/** Spare tasks let a fast thread relieve a slow one. */
const MOST_TASKS_PER_THREAD = 8;

/** The start of part `index` when `total` is cut into `parts` as evenly as it can be. */
export function cut(total: number, parts: number, index: number): number {
  return Math.floor((total * index) / parts);
}

/** A buffer's number in the work list, and the first and last phase that use it. */
export interface Region {
  readonly index: number;
  firstStep: number;
  lastStep: number;
}

export class WorkBuilder {
  readonly target: Target;
  readonly regions = new Map<Buffer, Region>([[SCRATCH, { index: SCRATCH_REGION, firstStep: 0, lastStep: 0 }]]);
  scratchFloats = 0;
  /** An estimate of the time that a run takes. */
  cycles = 0;
  private words = new Int32Array(1024);
  private length = 0;
  private readonly tasks = [0];
  private readonly phases = [0];

  constructor(readonly kernels: KernelCache) {
    this.target = kernels.target;
  }

  get phaseCount(): number {
    return this.phases.length - 1;
  }

  kernel<Spec extends object>(generator: KernelGenerator<Spec>, spec: Spec): Kernel {
    return this.kernels.get(generator, spec);
  }

  /** The start of the running thread's scratch memory, which will hold at least this many floats. */
  scratch(floats: number): Ref {
    this.scratchFloats = Math.max(this.scratchFloats, floats);
    return { buffer: SCRATCH, offset: 0 };
  }

  /** How many tasks are worth making of work that takes one core this long. */
  taskCount(cycles: number): number {
    const { threads } = this.target;
    const worthwhile = Math.max(1, Math.floor(cycles / LEAST_TASK_CYCLES));
    if (worthwhile <= threads || threads === 1) return Math.min(worthwhile, threads);
    return threads * Math.min(MOST_TASKS_PER_THREAD, Math.ceil(worthwhile / (4 * threads)));
  }

  /** Adds a phase that would take one core `cycles`. `addCalls` makes each task's calls. */
  phase(taskCount: number, cycles: number, addCalls: (task: number) => void): void {
    if (taskCount === 0) return;
    for (let task = 0; task < taskCount; task++) {
      addCalls(task);
      this.tasks.push(4 * this.length);
    }
    this.phases.push(this.tasks.length - 1);
    this.cycles += cycles / Math.min(taskCount, this.target.threads);
  }

  /** Adds a phase whose tasks share out `units` equal pieces of work. */
  split(units: number, cycles: number, addCalls: (first: number, end: number) => void): void {
    const tasks = Math.min(units, this.taskCount(cycles));
    this.phase(tasks, cycles, (task) => addCalls(cut(units, tasks, task), cut(units, tasks, task + 1)));
  }

  /** Adds a call to the current task. An argument that is not in `args` is taken from `shared`. */
  call(kernel: Kernel, args: Arguments, shared?: Arguments): Call {
    const { parameters } = kernel;
    this.makeRoom(HEADER_WORDS + 2 * parameters.length);
    const start = this.length;
    let end = start + HEADER_WORDS;
    for (let index = 0; index < parameters.length; index++) {
      const parameter = parameters[index];
      end = this.encode(parameter, args[parameter.name] ?? shared?.[parameter.name], end);
    }
    this.words[start] = kernel.id;
    this.words[start + 1] = 4 * (end - start);
    this.length = end;
    return { kernel, start, end };
  }

  /** Adds a call like an earlier one of the current phase, but for some arguments. That is quicker to plan. */
  callAgain({ kernel: { parameters }, start, end }: Call, changes: Arguments): void {
    this.makeRoom(end - start);
    this.words.copyWithin(this.length, start, end);
    for (const name in changes) {
      let at = this.length + HEADER_WORDS;
      let index = 0;
      while (parameters[index].name !== name) at += parameters[index++].kind === "pointer" ? 2 : 1;
      this.encode(parameters[index], changes[name], at);
    }
    this.length += end - start;
  }

  /** Keeps the buffer alive in the given phase, and gives its region's number. */
  use(buffer: Buffer, phase = this.phases.length - 1): number {
    let region = this.regions.get(buffer);
    if (!region) {
      region = { index: this.regions.size, firstStep: phase, lastStep: phase };
      this.regions.set(buffer, region);
    }
    if (phase < region.firstStep) region.firstStep = phase;
    if (phase > region.lastStep) region.lastStep = phase;
    return region.index;
  }

  finish(): WorkList {
    return {
      calls: this.words.subarray(0, this.length),
      tasks: Int32Array.from(this.tasks),
      phases: Int32Array.from(this.phases),
      regionCount: this.regions.size,
    };
  }

  /** Writes an argument's words, and gives their end. */
  private encode(parameter: Parameter, value: Ref | number | undefined, at: number): number {
    if (typeof value !== (parameter.kind === "pointer" ? "object" : "number"))
      invariant(false, `${parameter.name} is given, as a ${parameter.kind}`);
    const isPointer = typeof value === "object";
    const word = isPointer ? value.offset * FLOAT_BYTES : (value as number);
    if (word !== (word | 0)) {
      invariant(Number.isInteger(word), `${parameter.name} is an integer`);
      throw new KilnError("LIMIT_EXCEEDED", "a tensor takes more than 2 GiB in the layout of the CPU backend", {
        hint: "Use a smaller batch or input size.",
      });
    }
    if (isPointer) this.words[at] = this.use(value.buffer);
    this.words[isPointer ? at + 1 : at] = word;
    return at + (isPointer ? 2 : 1);
  }

  private makeRoom(count: number): void {
    if (this.length + count <= this.words.length) return;
    const grown = new Int32Array(2 * (this.length + count));
    grown.set(this.words);
    this.words = grown;
  }
}
