/** The state of one segment's planning, and what a kernel's planner may ask of it. */
import { invariant } from "../../base/errors.js";
import { roundUp } from "../../base/integers.js";
import { checkLimit } from "../../base/limits.js";
import { sameItems, stridesOf } from "../../base/tensor.js";
import type { CoreOp } from "../../ops/registry.js";
import type { BoundNodeOf, BoundValue, Segment } from "../../runtime/backend.js";
import type { FusedStep } from "../common/fusion.js";
import { type ConcatPart, concatParts } from "./concat-parts.js";
import type { ConstantStore, Packing } from "./constants.js";
import { addCopy } from "./loops.js";
import type { Target } from "./target.js";
import { asRows, newView, type Ref, type Rows, sliced, type View, viewAt, withInnermost } from "./view.js";
import type { WorkBuilder } from "./work.js";

/** Turns a node of one op, with its epilogue, into phases of kernel calls. */
export interface Planner<Op extends CoreOp> {
  /** By default, every node whose tensors are all float32. */
  supports?(node: BoundNodeOf<Op>): boolean;
  /** Whether `plan` applies the step's epilogue, which it does through `planSink`. */
  readonly takesEpilogue?: boolean;
  /** Gives each of the step's outputs a view, and returns the kernel's name for profiles. */
  plan(p: Planning, node: BoundNodeOf<Op>, step: FusedStep): string;
}

export class Planning {
  readonly target: Target;
  /** Later steps that the current planner has taken over. */
  readonly absorbed = new Set<FusedStep>();
  /** Each value's first view, then any copies in other layouts. */
  private readonly views = new Map<BoundValue, View[]>();
  private readonly concatViews = new Map<BoundValue, View>();
  private readonly parts: Map<BoundValue, ConcatPart>;
  private readonly soleReaders = new Map<BoundValue, FusedStep | undefined>();

  constructor(
    private readonly segment: Segment,
    steps: readonly FusedStep[],
    readonly work: WorkBuilder,
    /** Lasts as long as the engine. */
    private readonly weights: ConstantStore,
    /** Lasts as long as this schedule. */
    private readonly tables: ConstantStore,
  ) {
    this.target = work.target;
    this.parts = concatParts(segment.nodes);
    for (const step of steps) {
      for (const input of step.inputs) this.soleReaders.set(input, this.soleReaders.has(input) ? undefined : step);
    }
  }

  /** The value as it lies now. */
  view(value: BoundValue): View {
    const known = this.views.get(value);
    if (known) return known[0];
    invariant(value.constant, "a value is planned before it is read");
    return viewAt(this.storeOf(value).dense(value.constant), value.shape, stridesOf(value.shape));
  }

  /** The value in a layout that `accepts` takes, copied to the view from `make` if need be. */
  arranged(value: BoundValue, accepts: (view: View) => unknown, make: () => View): View {
    const views = this.views.get(value) ?? [this.view(value)];
    const found = views.find(accepts);
    if (found) return found;
    const copy = make();
    addCopy(this.work, views[0], copy);
    this.views.set(value, [...views, copy]);
    return copy;
  }

  /** The value as rows along `axis`. Axis 1 gives channels-last. */
  rows(value: BoundValue, axis: number): Rows {
    const { shape } = value;
    const view = this.arranged(
      value,
      (each) => asRows(each, axis),
      () => newView(shape, withInnermost(shape.length, axis), this.padded(shape[axis])),
    );
    return asRows(view, axis) as Rows;
  }

  /** Says where a result lies, for one that is a view of something else. */
  bind(value: BoundValue, view: View): void {
    this.views.set(value, [view]);
  }

  /**
   * A place for a result, with its axes in `order` from the outermost in. It may be part of a Concat's result, so only
   * the innermost axis is sure to be contiguous, unless `accepts` demands more.
   */
  create(value: BoundValue, order: readonly number[], isPadded = false, accepts?: (view: View) => unknown): View {
    const inner = order[order.length - 1];
    const part = this.placeInConcat(value, order, isPadded);
    const fits = part && (value.shape[inner] === 1 || part.strides[inner] === 1) && (!accepts || accepts(part));
    const view = (this.concatViews.get(value) ?? (fits ? part : undefined)) || this.fresh(value, order, isPadded);
    this.bind(value, view);
    return view;
  }

  /** A place for a result, as rows along `axis`. */
  createRows(value: BoundValue, axis: number): Rows {
    const view = this.create(value, withInnermost(value.shape.length, axis), true, (each) => asRows(each, axis));
    return asRows(view, axis) as Rows;
  }

  /** The value rearranged for a kernel: once if it is a constant, and in every run otherwise. */
  packed(value: BoundValue, packing: Packing): Ref {
    if (value.constant) return this.storeOf(value).packed(value.constant, packing);
    const target = this.temporary(packing.floats);
    for (const [from, to] of packing.copies(this.view(value), target)) addCopy(this.work, from, to);
    return target;
  }

  /** Read-only data for kernels. `make` runs once for each key. */
  table(key: string, make: () => Int32Array | Float32Array): Ref {
    const table = this.tables.table(key, make);
    checkLimit("runBytes", this.tables.byteLength, "the size in bytes of the CPU kernels' tables");
    return table;
  }

  /** Memory that all threads share, from the first phase that uses it to the last. */
  temporary(floats: number): Ref {
    return { buffer: { floats }, offset: 0 };
  }

  /** A row's extent in memory: whole vectors, and no multiple of 1 KiB, at which rows would share few cache sets. */
  padded(size: number): number {
    const { lanes } = this.target;
    if (size < lanes) return size;
    const extent = roundUp(size, lanes);
    return extent % 256 === 0 ? extent + 16 : extent;
  }

  /** The one step that needs the value, if it is not an output of the segment too. */
  soleReader(value: BoundValue): FusedStep | undefined {
    return this.segment.outputs.includes(value) ? undefined : this.soleReaders.get(value);
  }

  /** Whether the value exists by now, so that a later step that reads it could be absorbed. */
  isReady(value: BoundValue): boolean {
    return value.constant !== undefined || this.views.has(value);
  }

  private storeOf(value: BoundValue): ConstantStore {
    return value.varies ? this.tables : this.weights;
  }

  private fresh(value: BoundValue, order: readonly number[], isPadded: boolean): View {
    const { shape } = value;
    const staysDense = !isPadded || (this.segment.outputs.includes(value) && sameItems(order, order.toSorted()));
    return newView(shape, order, staysDense ? undefined : this.padded(shape[order[order.length - 1]]));
  }

  /** The first part to be computed chooses the layout of the whole. */
  private placeInConcat(value: BoundValue, order: readonly number[], isPadded: boolean): View | undefined {
    const part = this.parts.get(value);
    if (!part) return undefined;
    const { whole, axis, start } = part;
    const view =
      this.concatViews.get(whole) ?? this.placeInConcat(whole, order, isPadded) ?? this.fresh(whole, order, isPadded);
    this.concatViews.set(whole, view);
    return sliced(view, axis, start, value.shape[axis]);
  }
}
