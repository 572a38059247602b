/**
 * One run of a plan. It is a generator that yields each native call instead of making it, so the synchronous, the
 * asynchronous and the profiling driver share all else.
 */
import { KilnError, located } from "../base/errors.js";
import { checkLimit } from "../base/limits.js";
import {
  allocateTensor,
  byteSize,
  formatShape,
  numbersOf,
  sameItems,
  type Tensor,
  tensorFrom,
} from "../base/tensor.js";
import type { Bindings } from "../dims/dim.js";
import type { CoreGraph, CoreNode, CoreValue } from "../graph/graph.js";
import { clampToSafe } from "../ops/contents.js";
import type { BoundType } from "../ops/definition.js";
import { isOp } from "../ops/infer.js";
import { concatenate } from "../ops/movement.js";
import type { BoundValue, RunTensor, Schedule } from "./backend.js";
import { bindNode, constantTensor, runReference, unify } from "./bind.js";
import { footprint, type RunBudget } from "./run-budget.js";
import { toHost } from "./run-tensors.js";
import type { ScheduleCache } from "./schedule-cache.js";
import type { Stage } from "./stages.js";

export interface NativeCall {
  readonly schedule: Schedule;
  readonly inputs: readonly RunTensor[];
  readonly outputs: readonly RunTensor[];
}

/** `undefined` marks a point where a driver may look for an abort. */
export type Work<Result> = Generator<NativeCall | undefined, Result, void>;

export interface HostNode {
  readonly op: string;
  readonly name: string;
  readonly sources: readonly string[];
  readonly attrs: object;
}

export interface ExecutionHooks {
  stagesOf(graph: CoreGraph): readonly Stage[];
  /** Memory for a result of a native segment. `value` is given where the result outlives its stage. */
  allocate(type: BoundType, value: CoreValue | undefined): RunTensor;
  call(call: NativeCall): Work<void>;
  runPlugin(node: CoreNode, inputs: readonly Tensor[]): Tensor[];
  /** Wraps each node that JavaScript computes. */
  onHost(node: HostNode, inputs: readonly Tensor[], compute: () => Tensor[]): Tensor[];
}

const isTrue = (tensor: RunTensor): boolean => numbersOf(toHost(tensor))[0] !== 0;

export class Execution {
  private readonly tensors = new Map<CoreValue, RunTensor>();
  private trips = 0;

  constructor(
    private readonly cache: ScheduleCache,
    private readonly optimum: Bindings,
    private readonly budget: RunBudget,
    private readonly hooks: ExecutionHooks,
  ) {}

  /** `bindings` must hold the symbols of the inputs' shapes. The graph's own fresh symbols are added to it. */
  *runGraph(graph: CoreGraph, inputs: readonly RunTensor[], bindings: Map<string, number>): Work<RunTensor[]> {
    for (let i = 0; i < inputs.length; i++) this.tensors.set(graph.inputs[i], inputs[i]);
    for (const stage of this.hooks.stagesOf(graph)) {
      yield* this.runStage(stage, bindings);
      for (const node of stage.cuts) this.accept(node, yield* this.runCut(node, bindings), bindings);
    }
    return graph.outputs.map(({ value }) => this.tensorOf(value));
  }

  /** Results stay until the run ends, or until a loop's next trip replaces them. */
  private keep(value: CoreValue, tensor: RunTensor): void {
    const earlier = this.tensors.get(value);
    this.budget.hold(footprint(tensor) - (earlier ? footprint(earlier) : 0));
    this.tensors.set(value, tensor);
  }

  private tensorOf(value: CoreValue): RunTensor {
    const tensor = constantTensor(value) ?? this.tensors.get(value);
    if (!tensor) throw new KilnError("INVALID_PLAN", `${JSON.stringify(value.name)} is read before it is computed`);
    return tensor;
  }

  private *runStage(stage: Stage, bindings: Bindings): Work<void> {
    const given = stage.inputs.map((value) => this.tensorOf(value));
    const shapes = given.map((tensor) => tensor.shape);
    const { bound, tasks, schedules } = this.cache.ready(stage, shapes, {
      bindings,
      optimum: this.optimum,
      budget: this.budget,
    });
    const live = new Map<BoundValue, RunTensor>(bound.inputs.map((value, i) => [value, given[i]]));
    const read = (value: BoundValue): RunTensor => constantTensor(value) ?? (live.get(value) as RunTensor);

    for (const [index, task] of tasks.entries()) {
      const schedule = schedules[index];
      if (schedule) {
        const outputs = task.outputs.map((value) =>
          this.hooks.allocate(value, stage.outputs[bound.outputs.indexOf(value)]),
        );
        yield* this.hooks.call({ schedule, inputs: task.inputs.map(read), outputs });
        for (const [i, value] of task.outputs.entries()) live.set(value, outputs[i]);
      } else {
        const [node] = task.nodes;
        const inputs = node.inputs.map((value) => toHost(read(value)));
        const results = this.hooks.onHost(node, inputs, () => runReference(node, inputs, node.outputs));
        for (const [i, value] of node.outputs.entries()) live.set(value, results[i]);
        yield;
      }
      for (const value of task.releases) live.delete(value);
    }
    for (const [i, value] of stage.outputs.entries()) this.keep(value, read(bound.outputs[i]));
  }

  private *runCut(node: CoreNode, bindings: Map<string, number>): Work<RunTensor[]> {
    const inputs = node.inputs.map((value) => this.tensorOf(value));
    const { attrs, outputs } = bindNode(node, inputs, bindings);
    if (node.op === "loop") return yield* this.runLoop(node, inputs, outputs, bindings);
    if (node.op === "branch")
      return yield* this.runGraph(node.bodies[isTrue(inputs[0]) ? "whenTrue" : "whenFalse"], [], new Map(bindings));
    const onHost = inputs.map(toHost);
    const bound = { op: node.op, name: node.name, sources: node.sources, attrs };
    // A plugin's sizes follow no rule of ours.
    if (node.op !== "plugin") this.budget.spendOn({ ...bound, inputs, outputs });
    return this.hooks.onHost(bound, onHost, () =>
      node.op === "plugin" ? this.hooks.runPlugin(node, onHost) : runReference(bound, onHost, outputs),
    );
  }

  /** Keeps a cut's results, and learns the symbols that it defines. */
  private accept(node: CoreNode, results: readonly RunTensor[], bindings: Map<string, number>): void {
    const fail = (problem: string): never => {
      throw new KilnError(node.op === "plugin" ? "PLUGIN_ERROR" : "SHAPE_MISMATCH", problem, { node: node.name });
    };
    for (const [i, value] of node.outputs.entries()) {
      const misfit =
        results[i].dtype === value.dtype ? unify(value.shape, results[i].shape, bindings) : `it must be ${value.dtype}`;
      if (misfit) fail(`result ${i} is ${formatShape(results[i].shape)} ${results[i].dtype}, but ${misfit}`);
      this.keep(value, results[i]);
    }
    if (!isOp(node, "readDims")) return;
    const sizes = Array.from(numbersOf(toHost(results[0])), clampToSafe);
    const misfit = unify(node.attrs.symbols, sizes, bindings);
    if (misfit) fail(`in the computed sizes ${sizes.join(", ")}, ${misfit}`);
  }

  private *runLoop(
    node: CoreNode,
    inputs: readonly RunTensor[],
    declared: readonly BoundType[],
    outer: Bindings,
  ): Work<RunTensor[]> {
    const { body } = node.bodies;
    const trips = numbersOf(toHost(inputs[0]))[0];
    let carried = inputs.slice(2);
    const stacks: Tensor[][] = declared.slice(carried.length).map(() => []);
    for (let trip = 0, goOn = isTrue(inputs[1]); goOn && trip < trips; trip++) {
      const bindings = new Map(outer);
      const args = [tensorFrom("int64", [], [trip]), ...carried];
      located({ node: node.name }, () => {
        checkLimit("loopTrips", ++this.trips, "the number of loop trips in this run");
        for (const stack of stacks)
          checkLimit("tensorBytes", stack[0] ? trip * byteSize(stack[0]) : 0, "the size in bytes of a loop's result");
        const misfit = body.inputs.map((input, i) => unify(input.shape, args[i].shape, bindings)).find(Boolean);
        if (misfit) throw new KilnError("SHAPE_MISMATCH", `a carried value changes its shape: ${misfit}`);
      });
      const [condition, ...results] = yield* this.runGraph(body, args, bindings);
      goOn = isTrue(condition);
      carried = results.slice(0, carried.length);
      for (const [i, stack] of stacks.entries()) {
        stack.push(toHost(results[carried.length + i]));
        this.budget.hold(footprint(stack[trip]));
      }
      yield;
    }
    for (const part of stacks.flat()) this.budget.hold(-footprint(part));
    return [...carried, ...stacks.map((stack, i) => stacked(stack, declared[carried.length + i], node))];
  }
}

function stacked(parts: readonly Tensor[], declared: BoundType, node: CoreNode): Tensor {
  if (parts.length === 0)
    return allocateTensor(
      declared.dtype,
      declared.shape.map((size, axis) => (axis > 0 && size > 0 ? size : 0)),
    );
  if (!parts.every((part) => sameItems(part.shape, parts[0].shape))) {
    throw new KilnError(
      "SHAPE_MISMATCH",
      "the loop's trips give results of different shapes, which cannot be stacked",
      { node: node.name },
    );
  }
  return concatenate(
    parts.map((part) => ({ ...part, shape: [1, ...part.shape] })),
    0,
  );
}
