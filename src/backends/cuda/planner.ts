/** Knows where each value of a segment lies, and collects the tasks that compute and rearrange them. */
import { ARRAY_TYPES, bytesPerElement, type DType } from "../../base/dtype.js";
import { invariant, KilnError } from "../../base/errors.js";
import { formatShape, type Shape } from "../../base/tensor.js";
import type { Weights } from "../../base/weights.js";
import type { DeviceFacts, Tier } from "../../kernels/gpu/device.js";
import { FAULT_BYTES, type Fault } from "../../kernels/gpu/fault.js";
import type { Allocation, Launch, Pointer } from "../../kernels/gpu/launch.js";
import { broadcastView, isDense, type Layout, layOut, rowMajor } from "../../kernels/gpu/layout.js";
import { copyKernel } from "../../kernels/gpu/map.js";
import type { Formula } from "../../kernels/gpu/sweep.js";
import type { View } from "../../kernels/gpu/view.js";
import { type Elements, forEachOffset } from "../../ops/indexing.js";
import type { BoundNode, BoundValue, TuningTable } from "../../runtime/backend.js";
import { type FusedStep, stepName } from "../common/fusion.js";
import type { ConstantStore } from "./constants.js";
import { packingRecipe } from "./packing.js";
import type { Packing, Resources } from "./step.js";
import type { Task } from "./task.js";

export interface PlannerSettings {
  readonly facts: DeviceFacts;
  readonly tf32: boolean;
  readonly tuning: Readonly<TuningTable>;
  /** For what all shapes share. */
  readonly weights: ConstantStore;
  /** For what this schedule alone needs. */
  readonly tables: ConstantStore;
}

/** Kernels compute offsets in signed 32-bit arithmetic. */
const MOST_CELLS = 2 ** 31 - 1;

export class Planner implements Resources {
  readonly facts: DeviceFacts;
  readonly tier: Tier;
  readonly tasks: Task[] = [];
  /** The error for a value that a kernel refused, by fault code less one. */
  readonly refusals: ((value: bigint) => KilnError)[] = [];
  readonly faultRecord: Pointer;
  /** The values to store as halves. */
  readonly halves = new Set<BoundValue>();
  /** The layout that a value's readers would like. */
  readonly wishes = new Map<BoundValue, Layout>();
  /** Places inside a Concat's result, which a value's producer takes if it can. */
  readonly homes = new Map<BoundValue, View>();
  /** For a Concat whose view has gaps: the model's channel behind each of the view's, or -1. */
  readonly gaps = new Map<BoundValue, readonly number[]>();
  /** Constants that follow from the input shapes. */
  readonly varying = new Set<Weights>();
  /** Each value's first view, then the copies that readers needed. */
  private readonly views = new Map<BoundValue, View[]>();
  private reads: Allocation[] = [];

  constructor(readonly settings: PlannerSettings) {
    this.facts = settings.facts;
    this.tier = settings.facts.tier;
    this.faultRecord = this.counters(FAULT_BYTES);
  }

  constant(owner: Weights, key: string, byteLength: number, make: () => ArrayBufferView): Pointer {
    return this.storeOf(owner).intern(owner, key, byteLength, { make });
  }

  packed(owner: Weights, key: string, byteLength: number, describe: () => Packing): Pointer {
    return this.storeOf(owner).intern(owner, key, byteLength, packingRecipe(this.tier, owner, describe));
  }

  scratch(byteLength: number): Pointer {
    return { allocation: { byteLength }, byteOffset: 0 };
  }

  counters(byteLength: number): Pointer {
    return this.settings.tables.add(byteLength, () => new Uint8Array(byteLength));
  }

  /** Lets a kernel refuse a value. */
  fault(node: BoundNode, problem: (value: bigint) => string): Fault {
    const code = this.refusals.push(
      (value) => new KilnError("INVALID_INPUT", problem(value), { node: stepName([node]) }),
    );
    return { record: this.faultRecord, code };
  }

  /** Row-major data that depends on the shapes. */
  table(dtype: DType, shape: Shape, data: ArrayBufferView): View {
    return layOut(dtype, shape, rowMajor(shape), () => this.settings.tables.add(data.byteLength, () => data));
  }

  allocate(dtype: DType, shape: Shape, layout: Layout): View {
    return layOut(dtype, shape, layout, (cells) => {
      if (cells <= MOST_CELLS) return this.scratch(cells * bytesPerElement(dtype));
      throw new KilnError("LIMIT_EXCEEDED", `a ${formatShape(shape)} tensor is past the GPU's limit of 2^31 elements`, {
        hint: "Use a smaller batch or input.",
      });
    });
  }

  storageOf(value: BoundValue): DType {
    return this.halves.has(value) ? "float16" : value.dtype;
  }

  /** A constant's elements, as if it had `shape`, laid out by the host. */
  constantView(weights: Weights, dtype: DType, shape: Shape, layout: Layout): View {
    const view: View = layOut(dtype, shape, layout, (cells) =>
      this.constant(weights, `${dtype} ${shape} ${layout.order} ${cells}`, cells * bytesPerElement(dtype), () => {
        const dense = dtype === "float16" ? weights.halves() : weights.as(dtype).tensor().data;
        if (isDense(view) && cells === dense.length) return dense;
        const placed = new ARRAY_TYPES[dtype](cells);
        const [from, to]: Elements[] = [dense, placed];
        forEachOffset(shape, view.strides, (at, offset) => {
          to[offset] = from[at];
        });
        return placed;
      }),
    );
    return view;
  }

  /** Where the value lies, without reading it. */
  viewOf(value: BoundValue, constantLayout = rowMajor(value.shape)): View {
    if (value.constant) return this.constantView(value.constant, value.dtype, value.shape, constantLayout);
    const views = this.views.get(value);
    invariant(views, "a value is placed before it is read");
    return views[0];
  }

  /** Makes the next task wait for the view's writers. */
  read(view: View): View {
    this.reads.push(view.pointer.allocation);
    return view;
  }

  /** A view of the value that `fits`: the first that there is, or else a copy with `layout`. */
  conform(value: BoundValue, dtype: DType, layout: Layout, fits: (view: View) => boolean): View {
    if (value.constant) return this.constantView(value.constant, dtype, value.shape, layout);
    const source = this.viewOf(value);
    const views = this.views.get(value) as View[];
    let view = views.find((each) => each.dtype === dtype && fits(each));
    if (!view) {
      view = this.allocate(dtype, source.shape, layout);
      views.push(view);
      this.copy(value.name, [], view, source);
    }
    return view;
  }

  /** An operand that is read along with `output`. A constant is laid out to match it. */
  operand(value: BoundValue, output: View, layout: Layout): View {
    const added = output.shape.length - value.shape.length;
    const order = layout.order.filter((axis) => axis >= added).map((axis) => axis - added);
    const padded = layout.padded && value.shape[layout.order[layout.order.length - 1] - added] > 1;
    return broadcastView(this.read(this.viewOf(value, { order, padded })), output.shape);
  }

  /** The step's epilogue, over the operands that come from memory. */
  formula({ anchor, epilogue }: FusedStep, output: View, layout: Layout): Formula | undefined {
    const operands = epilogue?.operands.slice(anchor ? 1 : 0).map((value) => this.operand(value, output, layout));
    return epilogue && operands && { expr: epilogue.expr, operands };
  }

  /** Gives a result its place: its home if that `fits`, or else new memory. */
  result(value: BoundValue, layout: Layout, fits: (home: View) => boolean = () => true): View {
    const home = this.homes.get(value);
    return this.place(value, home && fits(home) ? home : this.allocate(this.storageOf(value), value.shape, layout));
  }

  place(value: BoundValue, view: View): View {
    this.views.set(value, [view]);
    return view;
  }

  /** Adds the task that computes a step. It waits for the writers of all that was `read` since the last. */
  emit({ nodes }: FusedStep, kernel: string, output: View, launches: Launch[], choices?: Task["choices"]): void {
    const info = { name: stepName(nodes), nodes, kernel };
    this.tasks.push({ info, launches, reads: this.reads, writes: output.pointer.allocation, choices });
    this.reads = [];
  }

  /** Adds a task of its own, which runs `before` and then copies. */
  copy(name: string, nodes: readonly BoundNode[], target: View, source: View, before: Launch[] = []): void {
    this.tasks.push({
      info: { name, nodes, kernel: target.dtype === source.dtype ? "copy" : `copy to ${target.dtype}` },
      launches: [...before, copyKernel(this.tier, target, source)],
      reads: [source.pointer.allocation],
      writes: target.pointer.allocation,
    });
  }

  private storeOf(owner: Weights): ConstantStore {
    return this.varying.has(owner) ? this.settings.tables : this.settings.weights;
  }
}
