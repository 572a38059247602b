/**
 * What the runtime asks of a backend. A backend never sees a symbol or an empty tensor: the runtime binds each input
 * shape to integers, checks every node's shapes and attributes, and hands over the nodes that the backend supports.
 */
import type { DType } from "../base/dtype.js";
import type { Shape, Tensor } from "../base/tensor.js";
import type { Weights } from "../base/weights.js";
import type { BoundAttributes, CoreOp } from "../ops/registry.js";
import type { Precision, TuningTable } from "../plan/plan.js";

export type { Precision, TuningTable };

export interface BoundValue {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
  /** The shape at the profile's optimum. Choose code and weight packing by it, so that other shapes share them. */
  readonly optShape: Shape;
  /**
   * A plan's constant is the same object at every shape, so it can key a cache of packed weights. A constant that
   * follows from the input shapes (a grid, say) is a new object for each shape, and has `varies` set.
   */
  readonly constant?: Weights;
  readonly varies?: boolean;
}

export interface BoundNodeOf<Op extends CoreOp> {
  readonly op: Op;
  readonly name: string;
  /** The names of the model's nodes that this one came from. */
  readonly sources: readonly string[];
  readonly attrs: BoundAttributes<Op>;
  readonly inputs: readonly BoundValue[];
  readonly outputs: readonly BoundValue[];
  /** The plan's precision, unless this layer's is pinned. fp16 permits half arithmetic; it does not demand it. */
  readonly precision: Precision;
  /** Whether the user chose `precision` for this layer, so that a backend should not overrule it. */
  readonly pinned: boolean;
}

/** A union over the core ops: testing `op` narrows `attrs`. */
export type BoundNode = { [Op in CoreOp]: BoundNodeOf<Op> }[CoreOp];

/** Nodes in a valid order that run as one native call or one CUDA graph. */
export interface Segment {
  readonly nodes: readonly BoundNode[];
  /** What the nodes read that is neither a constant nor made by one of them. Distinct. */
  readonly inputs: readonly BoundValue[];
  /** Distinct results of the nodes, which nodes of this segment may read too. */
  readonly outputs: readonly BoundValue[];
}

/** Memory on a backend's device. */
export interface DeviceBuffer {
  readonly device: string;
  readonly byteLength: number;
  /** Copies host bytes to the start of the buffer. */
  write(source: ArrayBufferView): void;
  /** Fills `target` from the start of the buffer. */
  read(target: ArrayBufferView): void;
  dispose(): void;
}

/** Dense row-major data that stays on the device. */
export interface DeviceTensor {
  readonly dtype: DType;
  readonly shape: Shape;
  readonly buffer: DeviceBuffer;
}

export type RunTensor = Tensor | DeviceTensor;

/** One fused piece of work, as profiles and the inspector show it. */
export interface StepInfo {
  /** The model's nodes that it computes, joined by " + ". */
  readonly name: string;
  readonly nodes: readonly BoundNode[];
  /** The kernel and its main choices: "winograd 4x4". */
  readonly kernel: string;
}

/** Where one run's time went, in milliseconds. */
export interface RunTimes {
  uploadMs: number;
  computeMs: number;
  downloadMs: number;
}

/**
 * A segment, ready to run. `inputs` and `outputs` follow the segment's lists and have its dtypes and shapes; the
 * caller allocates both. The runtime runs one schedule of a context at a time.
 */
export interface Schedule {
  readonly steps: readonly StepInfo[];
  /** Whether `run` is expected to take under 200 us, so that leaving the calling thread would cost more. */
  readonly isBrief: boolean;
  run(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): RunTimes;
  /** The same, leaving the event loop free. */
  runAsync(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): Promise<RunTimes>;
  /** Runs once, and gives each step's time in milliseconds. */
  profile(inputs: readonly RunTensor[], outputs: readonly RunTensor[]): number[];
  /** Repeats the last run's compute on the inputs that it left on the device, without transfers. */
  repeat?(): RunTimes;
  dispose(): void;
}

/** Scratch memory and, on a GPU, a stream. Contexts of one backend may run at the same time. */
export interface BackendContext {
  compile(segment: Segment): Schedule;
  /** Its schedules are disposed first. */
  dispose(): void;
}

/** One engine's code and packed weights on one device. */
export interface Backend {
  /** "cpu", "cuda:0", "wasm" or "reference". */
  readonly device: string;
  /** For people: "AMD EPYC 7763, AVX2, 2 threads". */
  readonly description: string;
  /** Names the kind of device, for the tuning tables in plans and timing caches. */
  readonly tuningKey?: string;
  /** Nodes that are not supported run on the reference. */
  supports(node: BoundNode): boolean;
  createContext(): BackendContext;
  /** Absent where device memory is host memory. */
  allocate?(byteLength: number): DeviceBuffer;
  /** Times the candidate kernels of each layer that has no choice yet, and gives the choices for the segment. */
  tune?(segment: Segment, level: number, onProgress: (done: number, total: number) => void): TuningTable;
  /** Bytes that the backend holds now. */
  memory(): { weightBytes: number; activationBytes: number };
  /** Its contexts are disposed first. */
  dispose(): void;
}

export interface BackendOptions {
  /** By default, the physical cores that the process may use. */
  readonly threads?: number;
  /** Let fp32 convolutions and matrix products use TF32 on tensor cores. */
  readonly tf32?: boolean;
  /** Tables by `tuningKey`. */
  readonly tuning?: Readonly<Record<string, TuningTable>>;
}
