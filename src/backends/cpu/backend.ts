/** The CPU backend, on any target. It runs in a browser too, so it imports nothing native. */
import type { Backend, BackendContext, BackendOptions, BoundNode, Schedule, Segment } from "../../runtime/backend.js";
import { Arena } from "./arena.js";
import { ConstantStore } from "./constants.js";
import { KernelCache } from "./kernel-cache.js";
import { CpuSchedule, Flights } from "./schedule.js";
import { isSupported, planSegment } from "./segment.js";
import type { Target } from "./target.js";
import { WorkBuilder } from "./work.js";

export interface CpuOptions {
  /** For tests: every buffer lies alone, between inaccessible pages where the target has them, and starts as NaNs. */
  readonly guarded?: boolean;
}

export class CpuBackend implements Backend {
  readonly device: string;
  readonly description: string;
  private readonly kernels: KernelCache;
  private readonly weights: ConstantStore;
  private readonly arenas = new Set<Arena>();
  private readonly flights = new Flights();
  private readonly guarded: boolean;
  private isDisposed = false;

  /** Takes over the target. */
  constructor(
    private readonly target: Target,
    options: BackendOptions & CpuOptions,
  ) {
    this.device = target.device;
    this.description = target.description;
    this.guarded = options.guarded ?? false;
    this.kernels = new KernelCache(target);
    this.weights = new ConstantStore(this.kernels, this.guarded);
  }

  supports(node: BoundNode): boolean {
    return isSupported(node);
  }

  createContext(): BackendContext {
    const arena = new Arena(this.target, this.guarded);
    this.arenas.add(arena);
    return {
      compile: (segment) => this.compile(segment, arena),
      dispose: () => {
        this.arenas.delete(arena);
        this.flights.whenIdle(() => arena.dispose());
      },
    };
  }

  memory(): { weightBytes: number; activationBytes: number } {
    const activationBytes = [...this.arenas].reduce((total, arena) => total + arena.byteLength, 0);
    return { weightBytes: this.weights.byteLength, activationBytes };
  }

  dispose(): void {
    if (this.isDisposed) return;
    this.isDisposed = true;
    this.flights.whenIdle(() => {
      this.weights.dispose();
      this.target.dispose();
    });
  }

  private compile(segment: Segment, arena: Arena): Schedule {
    const work = new WorkBuilder(this.kernels);
    const tables = new ConstantStore(this.kernels, this.guarded);
    try {
      const planned = planSegment(segment, work, { weights: this.weights, tables });
      this.weights.pack();
      tables.pack();
      return new CpuSchedule(planned, work, arena.place(work), tables, this.flights);
    } catch (error) {
      tables.dispose();
      throw error;
    }
  }
}
