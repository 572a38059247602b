/** A planned segment as one CUDA graph, with the transfers around it. */

import { KilnError } from "../../base/errors.js";
import { roundUp } from "../../base/integers.js";
import { byteSize, bytesOf } from "../../base/tensor.js";
import type { DeviceMemory, Graph } from "../../host/cuda/device.js";
import { FAULT_BYTES } from "../../kernels/gpu/fault.js";
import type { Allocation } from "../../kernels/gpu/launch.js";
import type { View } from "../../kernels/gpu/view.js";
import type { DeviceTensor, RunTensor, RunTimes, Schedule, StepInfo } from "../../runtime/backend.js";
import { type Arrangement, arrange } from "./arrangement.js";
import { CudaBuffer } from "./buffer.js";
import { ALIGNMENT } from "./constants.js";
import type { Linker, Placement } from "./linker.js";
import type { SegmentPlan } from "./plan.js";
import type { Workspace } from "./workspace.js";

enum Mark {
  Start,
  Uploaded,
  Computed,
  Downloaded,
}

/** The card fetches one piece of an input while the next is copied into pinned memory. */
const PIECE_BYTES = 512 * 1024;

/** A run that took less than this is waited for on the calling thread. */
const BRIEF_MS = 0.2;

/** Timers are late by up to this, so the last stretch of a run is polled on every turn of the event loop. */
const TIMER_SLACK_MS = 2;

const PROFILE_REPEATS = 8;

const PAGE_BYTES = 4096;

/** A new array's page faults cost several times its copy, so they are taken while the card works. */
function touchPages(bytes: Uint8Array): void {
  for (let at = 0; at < bytes.length; at += PAGE_BYTES) Atomics.or(bytes, at, 0);
}

export class CudaSchedule implements Schedule {
  readonly steps: readonly StepInfo[];
  private readonly arrangement: Arrangement;
  /** Where each input, each output and the fault lie in pinned memory, and then its end. */
  private readonly stagingOffsets = [0];
  private readonly isolated = new Map<Allocation, DeviceMemory>();
  private linked: { readonly arena: number; readonly graph: Graph } | undefined;
  private arena = 0;
  private lastInputs: readonly RunTensor[] | undefined;
  private lastMs = Number.POSITIVE_INFINITY;

  constructor(
    private readonly deviceName: string,
    private readonly linker: Linker,
    private readonly workspace: Workspace,
    private readonly plan: SegmentPlan,
    private readonly onDispose: () => void,
  ) {
    const { tasks } = plan.planner;
    const [inputs, outputs] = [plan.inputs, plan.outputs].map((views) => views.map((view) => view.pointer.allocation));
    this.steps = tasks.map((task) => task.info);
    this.arrangement = arrange(tasks, inputs, outputs);
    for (const byteLength of [...[...plan.inputs, ...plan.outputs].map(byteSize), FAULT_BYTES]) {
      this.stagingOffsets.push((this.stagingOffsets.at(-1) as number) + roundUp(byteLength, ALIGNMENT));
    }
    linker.prepare(
      tasks.flatMap((task) => task.launches),
      outputs,
    );
    this.link();
  }

  get isBrief(): boolean {
    return this.lastMs < BRIEF_MS;
  }

  run(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): RunTimes {
    this.enqueue(inputs, outputs);
    return this.finish(outputs);
  }

  /** Polls rather than blocks a pool thread, so every driver call stays on the thread that has the context. */
  async runAsync(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): Promise<RunTimes> {
    this.enqueue(inputs, outputs);
    const due = performance.now() + (Number.isFinite(this.lastMs) ? this.lastMs : 0);
    do {
      const isNear = Math.abs(due - performance.now()) < TIMER_SLACK_MS;
      await new Promise((resolve) => (isNear ? setImmediate(resolve) : setTimeout(resolve, 1)));
    } while (!this.workspace.stream.isIdle());
    return this.finish(outputs);
  }

  repeat(): RunTimes {
    if (!this.lastInputs) throw new KilnError("INVALID_ARGUMENT", "there is no earlier run to repeat");
    this.enqueue(this.workspace.occupant === this ? undefined : this.lastInputs, []);
    return { ...this.finish([]), uploadMs: 0, downloadMs: 0 };
  }

  /** No task overwrites what it reads, so each can be timed over several passes, which hides the cost of launching. */
  profile(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): number[] {
    this.run(inputs, outputs);
    return this.plan.planner.tasks.map((task) => this.linker.time(task.launches, this.place, PROFILE_REPEATS, 1));
  }

  dispose(): void {
    this.workspace.stream.synchronize();
    this.linked?.graph.dispose();
    this.linked = undefined;
    for (const memory of this.isolated.values()) memory.dispose();
    this.isolated.clear();
    this.onDispose();
  }

  private readonly place: Placement = (allocation) => {
    if (!this.linker.isolatesBuffers) return this.arena + (this.arrangement.offsets.get(allocation) as number);
    const memory = this.isolated.get(allocation) ?? this.linker.device.allocate(allocation.byteLength);
    this.isolated.set(allocation, memory);
    return memory.address;
  };

  /** A graph holds addresses, so it is made anew when the arena has moved. */
  private link(): Graph {
    this.arena = this.workspace.reserve(this.arrangement.byteLength);
    if (this.linked?.arena === this.arena) return this.linked.graph;
    this.linked?.graph.dispose();
    this.linked = undefined;
    const chains = this.plan.planner.tasks.map(({ launches }, task) => ({
      launches,
      after: this.arrangement.after[task],
    }));
    this.linked = { arena: this.arena, graph: this.linker.link(chains, this.place) };
    return this.linked.graph;
  }

  private addressOf({ pointer }: Pick<View, "pointer">): number {
    return this.linker.addressOf(pointer, this.place);
  }

  private staged(slot: number, byteLength: number): Uint8Array {
    const start = this.stagingOffsets[slot];
    return this.workspace.staging(this.stagingOffsets.at(-1) as number).subarray(start, start + byteLength);
  }

  private residentAddress(tensor: DeviceTensor): number {
    const { buffer } = tensor;
    if (buffer instanceof CudaBuffer && buffer.device === this.deviceName) return buffer.addressOf(byteSize(tensor));
    throw new KilnError("INVALID_INPUT", `a tensor is on ${buffer.device}, but the engine runs on ${this.deviceName}`);
  }

  /** The graph knows only the arena: tensors on the device are copied in and out, so any buffers may be bound. */
  private enqueue(inputs: readonly RunTensor[] | undefined, outputs: readonly RunTensor[]): void {
    const { plan, workspace } = this;
    const { stream } = workspace;
    for (const tensor of [...(inputs ?? []), ...outputs]) if ("buffer" in tensor) this.residentAddress(tensor);
    const graph = this.link();
    stream.mark(Mark.Start);
    for (const [slot, input] of inputs?.entries() ?? []) this.upload(slot, input);
    this.lastInputs = inputs ?? this.lastInputs;
    workspace.occupant = this;
    stream.mark(Mark.Uploaded);
    if (this.steps.length > 0) stream.launch(graph);
    stream.mark(Mark.Computed);
    for (const [index, output] of outputs.entries()) {
      const [address, byteLength] = [this.addressOf(plan.outputs[index]), byteSize(output)];
      if ("buffer" in output) stream.copy(this.residentAddress(output), address, byteLength);
      else stream.download(this.staged(plan.inputs.length + index, byteLength), address);
    }
    if (plan.planner.refusals.length > 0) stream.download(this.stagedFault(), this.faultAddress());
    stream.mark(Mark.Downloaded);
    for (const output of outputs) if ("data" in output) touchPages(bytesOf(output.data));
  }

  private upload(slot: number, input: RunTensor): void {
    const { stream } = this.workspace;
    const address = this.addressOf(this.plan.inputs[slot]);
    if ("buffer" in input) {
      stream.copy(address, this.residentAddress(input), byteSize(input));
      return;
    }
    const [source, staged] = [bytesOf(input.data), this.staged(slot, byteSize(input))];
    for (let start = 0; start < staged.length; start += PIECE_BYTES) {
      const piece = staged.subarray(start, start + PIECE_BYTES);
      piece.set(source.subarray(start, start + piece.length));
      stream.upload(address + start, piece);
    }
  }

  private finish(outputs: readonly RunTensor[]): RunTimes {
    const { stream } = this.workspace;
    stream.synchronize();
    this.checkFault();
    for (const [index, output] of outputs.entries()) {
      if ("data" in output) bytesOf(output.data).set(this.staged(this.plan.inputs.length + index, byteSize(output)));
    }
    const uploadMs = stream.elapsed(Mark.Start, Mark.Uploaded);
    const computeMs = stream.elapsed(Mark.Uploaded, Mark.Computed);
    const downloadMs = stream.elapsed(Mark.Computed, Mark.Downloaded);
    this.lastMs = uploadMs + computeMs + downloadMs;
    return { uploadMs, computeMs, downloadMs };
  }

  private stagedFault(): Uint8Array {
    return this.staged(this.stagingOffsets.length - 2, FAULT_BYTES);
  }

  private faultAddress(): number {
    return this.addressOf({ pointer: this.plan.planner.faultRecord });
  }

  private checkFault(): void {
    const { refusals } = this.plan.planner;
    if (refusals.length === 0) return;
    const [code, value] = new BigInt64Array(this.stagedFault().slice().buffer);
    if (code === 0n) return;
    this.workspace.stream.fill(this.faultAddress(), 0, FAULT_BYTES);
    throw refusals[Number(code) - 1](value);
  }
}
