/** Builds work lists, and keeps the kernels that they call. */
import { invariant, KilnError } from "../../base/errors.js";
import { type Expr, exprKey } from "../../expr/expr.js";
import { FLOAT_BYTES, type KernelGenerator } from "../../kernels/cpu/machine.js";
import { type Kernel, SCRATCH_REGION, type Target, type WorkList } from "./target.js";
import { type Buffer, type Ref, SCRATCH } from "./view.js";

/** By the names that the kernel asked its machine for. Others are ignored. */
export type Arguments = Readonly<Record<string, Ref | number | undefined>>;

/** A smaller task costs more to hand to another core than it saves. */
const LEAST_TASK_CYCLES = 6000;
/** Spare tasks let a fast thread relieve a slow one. */
const MOST_TASKS_PER_THREAD = 8;

const exprKeys = new WeakMap<Expr, string>();

function spellExpr(name: string, value: unknown): unknown {
  if (name !== "expr" || !value) return value;
  if (!exprKeys.has(value as Expr)) exprKeys.set(value as Expr, exprKey(value as Expr));
  return exprKeys.get(value as Expr);
}

export class KernelCache {
  private readonly kernels = new Map<KernelGenerator<never>, Map<string, Kernel>>();

  constructor(readonly target: Target) {}

  /** The spec is compared as JSON, so its numbers must be finite, and an `Expr` in it must be named `expr`. */
  get<Spec>(generator: KernelGenerator<Spec>, spec: Spec): Kernel {
    const known = this.kernels.get(generator) ?? new Map<string, Kernel>();
    this.kernels.set(generator, known);
    const key = JSON.stringify(spec, spellExpr);
    const kernel = known.get(key) ?? this.target.compile((m) => generator(m, spec));
    known.set(key, kernel);
    return kernel;
  }
}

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

  kernel<Spec>(generator: KernelGenerator<Spec>, spec: Spec): Kernel {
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
  call({ id, parameters }: Kernel, args: Arguments, shared?: Arguments): void {
    this.makeRoom(2 + 2 * parameters.length);
    const { words, length: start } = this;
    let end = start + 2;
    for (let index = 0; index < parameters.length; index++) {
      const { name, kind } = parameters[index];
      const value = args[name] ?? shared?.[name];
      if (typeof value !== (kind === "pointer" ? "object" : "number"))
        invariant(false, `${name} is given, as a ${kind}`);
      if (typeof value === "object") words[end++] = this.use(value.buffer);
      const word = typeof value === "object" ? value.offset * FLOAT_BYTES : (value as number);
      if (word !== (word | 0)) {
        invariant(Number.isInteger(word), `${name} is an integer`);
        throw new KilnError("LIMIT_EXCEEDED", "a tensor takes more than 2 GiB in the layout of the CPU backend", {
          hint: "Use a smaller batch or input size.",
        });
      }
      words[end++] = word;
    }
    words[start] = id;
    words[start + 1] = 4 * (end - start);
    this.length = end;
  }

  /** Keeps the buffer alive in the given phase, and gives its region's number. */
  use(buffer: Buffer, phase = this.phases.length - 1): number {
    let region = this.regions.get(buffer);
    if (!region) {
      region = { index: this.regions.size, firstStep: phase, lastStep: phase };
      this.regions.set(buffer, region);
    }
    region.firstStep = Math.min(region.firstStep, phase);
    region.lastStep = Math.max(region.lastStep, phase);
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

  private makeRoom(count: number): void {
    if (this.length + count <= this.words.length) return;
    const grown = new Int32Array(2 * (this.length + count));
    grown.set(this.words);
    this.words = grown;
  }
}
