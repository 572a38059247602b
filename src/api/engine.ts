import { createBackend } from "#devices";
import { KilnError } from "../base/errors.js";
import { Level, log } from "../base/logger.js";
import { allocateTensor, bytesOf, type Tensor } from "../base/tensor.js";
import { cloneGraph } from "../graph/clone.js";
import { optimize, runPass } from "../optimize/optimize.js";
import { floatSmallIntegers } from "../optimize/small-integers.js";
import { widenHalves } from "../optimize/widen-halves.js";
import type { DeviceBuffer, RunTensor } from "../runtime/backend.js";
import type { LayerTime } from "../runtime/profiler.js";
import { Program } from "../runtime/program.js";
import { type NamedTensors, Runner, type RunOptions } from "../runtime/runner.js";
import { checkOptions, expectArgument } from "./arguments.js";
import { disposed, ExecutionContext, type HostRunOptions } from "./context.js";
import type { Device } from "./device.js";
import { dataOf, type Plan, type PlanTensor } from "./plan.js";
import { type Plugin, pluginRunner } from "./plugins.js";
import { TimingCache } from "./timing-cache.js";

export interface EngineOptions {
  /** By default "auto". */
  readonly device?: Device;
  /** By default, the physical cores that the process may use. */
  readonly threads?: number;
  /** In addition to the registered ones. */
  readonly plugins?: readonly Plugin[];
  /** Kernel choices for layers that the plan has none for. */
  readonly timingCache?: TimingCache;
}

export const ENGINE_OPTIONS = ["device", "threads", "plugins", "timingCache"] as const;

const MOST_THREADS = 1024;

/** Finishes the folding that the plan deferred, and puts it on a device. */
export function loadProgram(plan: Plan, options: EngineOptions): Program {
  const { device = "auto", threads, timingCache } = options;
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MOST_THREADS)) {
    throw new KilnError(
      "INVALID_ARGUMENT",
      `threads must be a whole number from 1 to ${MOST_THREADS}, but is ${threads}`,
    );
  }
  expectArgument(!timingCache || timingCache instanceof TimingCache, "timingCache must come from TimingCache.load");
  const data = dataOf(plan);
  const graph = cloneGraph(data.graph);
  runPass("widening halves", graph, widenHalves);
  optimize(graph, { dequantize: true });
  const runPlugin = pluginRunner(graph, options.plugins);
  const tuning = timingCache ? timingCache.under(data.tuning) : data.tuning;
  const backend = createBackend(device, { threads, tf32: data.tf32, tuning });
  if (["cpu", "wasm"].includes(backend.device)) runPass("holding small integers as floats", graph, floatSmallIntegers);
  log(Level.Info, `Running on ${backend.device}: ${backend.description}`);
  return new Program({ ...data, graph }, backend, runPlugin);
}

/** Stands in for device memory where the device is the host, so that code written for a GPU runs anywhere. */
function hostBuffer(device: string, byteLength: number): DeviceBuffer {
  let bytes: Uint8Array | undefined = allocateTensor("uint8", [byteLength]).data as Uint8Array;
  const span = (view: ArrayBufferView): Uint8Array => {
    if (!bytes) throw disposed("buffer");
    expectArgument(ArrayBuffer.isView(view), "a buffer is read into, and written from, a typed array");
    if (view.byteLength > byteLength)
      throw new KilnError("INVALID_INPUT", `${view.byteLength} bytes do not fit a buffer of ${byteLength}`);
    return bytes.subarray(0, view.byteLength);
  };
  return {
    device,
    byteLength,
    write: (source) => span(source).set(bytesOf(source)),
    read(target) {
      const source = span(target);
      bytesOf(target).set(source);
    },
    dispose() {
      bytes = undefined;
    },
  };
}

/** A plan on a device. Code is generated and weights are packed on the first run. */
export class Engine {
  /** What it really runs on: "cpu", "cuda:0", "wasm" or "reference". */
  readonly device: string;
  /** The processor or card, for people. */
  readonly deviceDescription: string;
  private program?: Program;
  private readonly contexts = new Set<ExecutionContext>();
  private main?: ExecutionContext;
  private spare?: ExecutionContext;

  /** Engines come from `createEngine`. */
  constructor(
    readonly plan: Plan,
    program: Program,
  ) {
    this.program = program;
    this.device = program.backend.device;
    this.deviceDescription = program.backend.description;
  }

  get inputs(): PlanTensor[] {
    return this.plan.inputs;
  }

  get outputs(): PlanTensor[] {
    return this.plan.outputs;
  }

  /** Overlapping calls take turns. Leave the inputs' data unchanged until the promise settles. */
  run(inputs: NamedTensors, options?: HostRunOptions): Promise<Record<string, Tensor>>;
  run(inputs: NamedTensors, options: RunOptions): Promise<Record<string, RunTensor>>;
  async run(inputs: NamedTensors, options: RunOptions = {}): Promise<Record<string, RunTensor>> {
    this.main ??= this.createContext();
    return await this.main.run(inputs, options);
  }

  runSync(inputs: NamedTensors, options?: HostRunOptions): Record<string, Tensor>;
  runSync(inputs: NamedTensors, options: RunOptions): Record<string, RunTensor>;
  runSync(inputs: NamedTensors, options: RunOptions = {}): Record<string, RunTensor> {
    return this.idleContext().runSync(inputs, options);
  }

  /** Runs once, and gives each fused step with its kernel and time. */
  profile(inputs: NamedTensors, options: RunOptions = {}): LayerTime[] {
    return this.idleContext().profile(inputs, options);
  }

  /** For runs that overlap with others, each with scratch memory and a stream of its own. */
  createContext(): ExecutionContext {
    const program = this.liveProgram();
    const context = new ExecutionContext(new Runner(program), () => {
      this.contexts.delete(context);
      if (!this.program && this.contexts.size === 0) program.backend.dispose();
    });
    this.contexts.add(context);
    return context;
  }

  /** Memory on the engine's device, for inputs and outputs that stay there. Dispose of it before the engine. */
  allocate(byteLength: number): DeviceBuffer {
    if (!(Number.isSafeInteger(byteLength) && byteLength >= 0))
      throw new KilnError("INVALID_ARGUMENT", `${byteLength} is no size in bytes`);
    return this.liveProgram().backend.allocate?.(byteLength) ?? hostBuffer(this.device, byteLength);
  }

  /** The bytes that packed weights and activations take on the device now. */
  memory(): { weightBytes: number; activationBytes: number } {
    return this.liveProgram().backend.memory();
  }

  /** Frees all that the engine holds, once the runs under way have finished. Runs that are still waiting fail. */
  dispose(): void {
    const { program } = this;
    this.program = undefined;
    if (this.contexts.size === 0) program?.backend.dispose();
    for (const context of [...this.contexts]) context.dispose();
    this.main = undefined;
    this.spare = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  private liveProgram(): Program {
    if (!this.program) throw disposed("engine");
    return this.program;
  }

  private idleContext(): ExecutionContext {
    this.main ??= this.createContext();
    if (!this.main.busy) return this.main;
    this.spare ??= this.createContext();
    return this.spare;
  }
}

export function createEngineSync(plan: Plan, options: EngineOptions = {}): Engine {
  return new Engine(plan, loadProgram(plan, checkOptions("createEngine", options, ENGINE_OPTIONS)));
}

export async function createEngine(plan: Plan, options: EngineOptions = {}): Promise<Engine> {
  return createEngineSync(plan, options);
}
