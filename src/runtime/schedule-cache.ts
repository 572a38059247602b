import type { Shape } from "../base/tensor.js";
import { explainViolation } from "../dims/explain.js";
import type { PlanData } from "../plan/plan.js";
import type { Backend, BackendContext, Schedule, Segment } from "./backend.js";
import { type BoundStage, bindStage, type RunState } from "./bind.js";
import type { Stage } from "./stages.js";
import { splitIntoTasks, type Task } from "./tasks.js";

/** A stage at one set of sizes, ready to run. */
export interface ReadyStage {
  readonly bound: BoundStage;
  readonly tasks: readonly Task[];
  /** For each task; `undefined` for one on the reference. */
  readonly schedules: readonly (Schedule | undefined)[];
}

const SHAPES_KEPT_PER_STAGE = 16;

function release({ schedules }: Pick<ReadyStage, "schedules">): void {
  for (const schedule of schedules) schedule?.dispose();
}

/** One context's schedules. Each stage keeps those of the sizes that it saw most recently. */
export class ScheduleCache {
  private readonly stages = new Map<Stage, Map<string, ReadyStage>>();
  private readonly context: BackendContext;

  constructor(
    private readonly plan: PlanData,
    private readonly backend: Backend,
    private readonly beforeCompile?: (segment: Segment) => void,
  ) {
    this.context = backend.createContext();
  }

  /** Charges the run's budget for one pass through the stage. */
  ready(stage: Stage, inputShapes: readonly Shape[], run: RunState): ReadyStage {
    const recent = this.stages.get(stage) ?? new Map<string, ReadyStage>();
    this.stages.set(stage, recent);
    const key = `${inputShapes.join(";")}|${stage.symbols.map((name) => run.bindings.get(name))}`;
    const known = recent.get(key);
    if (known) run.budget.spend(known.bound.cost);
    const ready = known ?? this.prepare(stage, inputShapes, run);
    recent.delete(key);
    recent.set(key, ready);
    if (recent.size > SHAPES_KEPT_PER_STAGE) {
      const [[oldestKey, oldest]] = recent;
      recent.delete(oldestKey);
      release(oldest);
    }
    return ready;
  }

  private prepare(stage: Stage, inputShapes: readonly Shape[], run: RunState): ReadyStage {
    const broken = explainViolation(stage.requirements, run.bindings);
    if (broken) throw broken;
    const bound = bindStage(stage, inputShapes, run, this.plan);
    run.budget.spend(bound.cost);
    const tasks = splitIntoTasks(bound, this.backend, stage.followsData);
    const schedules: (Schedule | undefined)[] = [];
    try {
      for (const task of tasks) {
        if (task.isNative) this.beforeCompile?.(task);
        schedules.push(task.isNative ? this.context.compile(task) : undefined);
      }
    } catch (error) {
      release({ schedules });
      throw error;
    }
    return { bound, tasks, schedules };
  }

  dispose(): void {
    for (const recent of this.stages.values()) recent.forEach(release);
    this.stages.clear();
    this.context.dispose();
  }
}
