/** Drives executions on one backend context: checks what goes in, makes the native calls, and hands results over. */
import { KilnError } from "../base/errors.js";
import { allocateTensor, copyTensor } from "../base/tensor.js";
import type { CoreValue } from "../graph/graph.js";
import type { BoundType } from "../ops/definition.js";
import { unknownInput } from "../plan/profiles.js";
import type { RunTensor, RunTimes, Segment } from "./backend.js";
import { Execution, type ExecutionHooks, type NativeCall, type Work } from "./execution.js";
import { LayerProfiler, type LayerTime } from "./profiler.js";
import { bindInputs, type Program } from "./program.js";
import { footprint, RunBudget } from "./run-budget.js";
import { checkTensor, copyInto, type Destination, isOnDevice, tensorAt, toHost } from "./run-tensors.js";
import { ScheduleCache } from "./schedule-cache.js";

export type NamedTensors = Readonly<Record<string, RunTensor>>;

export interface RunOptions {
  /** Memory of the caller's, by output name. Other outputs get new arrays. */
  readonly outputs?: Readonly<Record<string, Destination>>;
  /** Accept only this profile's shapes. By default the first profile that holds the shapes is taken. */
  readonly profile?: number;
  /** Looked at between native calls, reference nodes and loop trips. */
  readonly signal?: AbortSignal;
}

/** JavaScript work longer than this lets the event loop turn during an asynchronous run. */
const LONGEST_TURN_MS = 10;

export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw new KilnError("ABORTED", "the run was aborted", { cause: signal.reason });
}

export class Runner {
  /** Of the last run. Nodes that JavaScript computes count as compute. */
  times: RunTimes = { uploadMs: 0, computeMs: 0, downloadMs: 0 };
  private readonly cache: ScheduleCache;
  private calls = 0;
  private lastCall?: NativeCall;

  constructor(
    private readonly program: Program,
    beforeCompile?: (segment: Segment) => void,
  ) {
    this.cache = new ScheduleCache(program.plan, program.backend, beforeCompile);
  }

  runSync(inputs: NamedTensors, options: RunOptions): Record<string, RunTensor> {
    return this.drive(this.start(inputs, options), options, (call) =>
      this.count(call, call.schedule.run(call.inputs, call.outputs)),
    );
  }

  async run(inputs: NamedTensors, options: RunOptions): Promise<Record<string, RunTensor>> {
    const work = this.start(inputs, options);
    for (let turnStart = performance.now(); ; ) {
      checkSignal(options.signal);
      const { done, value } = work.next();
      if (done) return value;
      if (value && !value.schedule.isBrief) {
        this.count(value, await value.schedule.runAsync(value.inputs, value.outputs));
        turnStart = performance.now();
        continue;
      }
      if (value) this.count(value, value.schedule.run(value.inputs, value.outputs));
      if (performance.now() - turnStart < LONGEST_TURN_MS) continue;
      await new Promise((resolve) => setTimeout(resolve));
      turnStart = performance.now();
    }
  }

  profile(inputs: NamedTensors, options: RunOptions): LayerTime[] {
    const profiler = new LayerProfiler(this.program.backend.device);
    this.drive(this.start(inputs, options, profiler.onHost), options, (call) => profiler.onCall(call));
    return profiler.layers;
  }

  /** Repeats the last run's compute without transfers. `undefined` unless that run was one native call that can. */
  repeat(): RunTimes | undefined {
    return this.calls === 1 ? this.lastCall?.schedule.repeat?.() : undefined;
  }

  dispose(): void {
    this.lastCall = undefined;
    this.cache.dispose();
  }

  private drive<Result>(work: Work<Result>, { signal }: RunOptions, perform: (call: NativeCall) => void): Result {
    for (;;) {
      checkSignal(signal);
      const { done, value } = work.next();
      if (done) return value;
      if (value) perform(value);
    }
  }

  private count(call: NativeCall, { uploadMs, computeMs, downloadMs }: RunTimes): void {
    this.calls++;
    this.lastCall = call;
    this.times.uploadMs += uploadMs;
    this.times.computeMs += computeMs;
    this.times.downloadMs += downloadMs;
  }

  private readonly timeOnHost: ExecutionHooks["onHost"] = (_node, _inputs, compute) => {
    const start = performance.now();
    const results = compute();
    this.calls += 2;
    this.times.computeMs += performance.now() - start;
    return results;
  };

  /** A backend whose memory is the host's is given host tensors alone. */
  private *call(call: NativeCall): Work<void> {
    const needsCopies =
      !this.program.backend.allocate && (call.inputs.some(isOnDevice) || call.outputs.some(isOnDevice));
    if (!needsCopies) return yield call;
    const outputs = call.outputs.map((output) =>
      isOnDevice(output) ? allocateTensor(output.dtype, output.shape) : output,
    );
    yield { schedule: call.schedule, inputs: call.inputs.map(toHost), outputs };
    for (const [i, output] of call.outputs.entries()) if (isOnDevice(output)) copyInto(output, outputs[i]);
  }

  private checkInputs(inputs: NamedTensors): RunTensor[] {
    const { plan, backend } = this.program;
    if (typeof inputs !== "object" || inputs === null)
      throw new KilnError("INVALID_INPUT", "the inputs must be an object of tensors by name");
    const stranger = Object.keys(inputs).find((name) => !plan.graph.inputs.some((input) => input.name === name));
    if (stranger !== undefined) throw unknownInput(stranger, plan.graph.inputs);
    return plan.graph.inputs.map(({ name, dtype }) => {
      const what = `input ${JSON.stringify(name)}`;
      if (!Object.hasOwn(inputs, name)) throw new KilnError("INVALID_INPUT", `${what} is missing`);
      return checkTensor(inputs[name], dtype, backend.device, what);
    });
  }

  private *start(given: NamedTensors, options: RunOptions, onHost = this.timeOnHost): Work<Record<string, RunTensor>> {
    const { program } = this;
    const { graph, profiles } = program.plan;
    this.times = { uploadMs: 0, computeMs: 0, downloadMs: 0 };
    this.calls = 0;
    this.lastCall = undefined;
    if (options.profile !== undefined && !(options.profile < Math.max(1, profiles.length))) {
      throw new KilnError(
        "INVALID_ARGUMENT",
        `there is no profile ${options.profile}: the plan has ${profiles.length}`,
      );
    }
    const inputs = this.checkInputs(given);
    const { bindings, profile } = bindInputs(
      program.plan,
      inputs.map((input) => input.shape),
      options.profile,
    );
    const destinations = new Map(Object.entries(options.outputs ?? {}));
    for (const name of destinations.keys()) {
      if (graph.outputs.some((output) => output.name === name)) continue;
      throw new KilnError("UNKNOWN_NAME", `there is no output named ${JSON.stringify(name)}`, {
        hint: `The outputs are: ${graph.outputs.map((output) => output.name).join(", ")}.`,
      });
    }
    const placed = (name: string, type: BoundType): RunTensor | undefined => {
      const destination = destinations.get(name);
      return destination && tensorAt(destination, type, program.backend.device, `output ${JSON.stringify(name)}`);
    };

    // What a native segment wrote for an output is handed over as it is. All else may share memory, and is copied.
    const written = new Map<string, RunTensor>();
    const allocate: ExecutionHooks["allocate"] = (type, value: CoreValue | undefined) => {
      const name = value && graph.outputs.find((output) => output.value === value)?.name;
      const tensor =
        (name === undefined ? undefined : placed(name, type)) ?? allocateTensor(type.dtype, [...type.shape]);
      if (name !== undefined) written.set(name, tensor);
      return tensor;
    };
    const hooks = {
      stagesOf: (body: typeof graph) => program.stagesOf(body),
      allocate,
      call: (call: NativeCall) => this.call(call),
      runPlugin: program.runPlugin,
      onHost,
    };
    const inputBytes = inputs.reduce((total, input) => total + footprint(input), 0);
    const budget = new RunBudget(inputBytes, program.weightBytes);
    const execution = new Execution(this.cache, program.optimumOf(profile, bindings), budget, hooks);
    const results = yield* execution.runGraph(graph, inputs, bindings);
    const handOver = (name: string, result: RunTensor): RunTensor => {
      const target = placed(name, result);
      return target ? copyInto(target, result) : copyTensor(toHost(result));
    };
    return Object.fromEntries(
      graph.outputs.map(({ name }, i) => [name, written.get(name) ?? handOver(name, results[i])]),
    );
  }
}
