/** What reshaping needs to know of a format: which of its ops hold sizes, and how to write others in their place. */
import type { DType } from "../base/dtype.js";
import { type Tensor, tensorFrom } from "../base/tensor.js";
import { allNumbers, type Dim } from "../dims/dim.js";
import type { CoreNode, Node, Value } from "../graph/graph.js";

/** Adds source nodes in front of the node that is being rewritten. Sizes are int64 vectors. */
export interface NodeWriter {
  constant(tensor: Tensor): Value;
  /** A vector of one element. */
  sizeOf(x: Value, axis: number): Value;
  /** With NumPy's broadcasting. */
  arithmetic(op: "add" | "mul" | "div", a: Value, b: Value): Value;
  concat(parts: readonly Value[], axis: number): Value;
  /** A 0 copies the input's size, and a -1 takes what is left. */
  reshape(x: Value, shape: Value): Value;
  expand(x: Value, shape: Value): Value;
  cast(x: Value, dtype: DType): Value;
  /** The int64 vector 0, 1, ... below a scalar. */
  count(limit: Value): Value;
}

/** One size to write into a node. */
export interface Size {
  readonly dim: Dim;
  /** A tensor that has this size on the same axis, where the size was taken from one. */
  readonly like?: Value;
  /** Adds the nodes that compute it. */
  write(): Value;
}

/** Gives the elements of a small tensor, where they follow from constants and sizes. */
export type ReadSizes = (value: Value | undefined) => Dim[] | undefined;

export interface SiteEditor {
  readonly writer: NodeWriter;
  /** The node's first input has this shape now. */
  readonly inputShape: readonly Dim[];
  /** The core op that gave the node's first result at the old shape. */
  readonly oldOp: CoreNode | undefined;
  readonly read: ReadSizes;
  dtypeOf(value: Value): DType;
  /** A constant where all are numbers, and arithmetic on shapes otherwise. */
  vector(sizes: readonly (Size | number)[]): Value;
  /** Sets an input, and removes what only computed the old one. */
  setInput(index: number, value: Value | undefined): void;
}

interface Holder {
  /** The constant or attribute that holds the sizes. */
  readonly holder: string;
}

/** Regroups the elements of its first input. */
export interface ReshapeSite extends Holder {
  readonly kind: "reshape";
  /** One entry for each axis of the result: a size, "copy" for the input's on that axis, or "rest". */
  target(read: ReadSizes, inputShape: readonly Dim[]): (Dim | "copy" | "rest")[] | undefined;
  /** `false` where the format cannot say it. */
  write(sizes: readonly Size[], editor: SiteEditor): boolean;
}

/** Resamples or repeats its first input to stated sizes. */
export interface StretchSite extends Holder {
  readonly kind: "resize" | "expand";
  /** Set where a person chose the sizes, not an exporter. They then change only to fit what the result is joined with. */
  readonly isDeliberate?: boolean;
  /** The shape that the node as it stands gives its result; `undefined` if it holds no sizes, as with scales. */
  stated(read: ReadSizes, inputShape: readonly Dim[], oldResult: readonly number[]): Dim[] | undefined;
  /** Takes the result's whole shape. `false` where the format cannot say it. */
  write(sizes: readonly Size[], editor: SiteEditor): boolean;
}

/** Cuts its first input at stated positions. */
export interface SliceSite extends Holder {
  readonly kind: "slice";
  /** Makes the cut run to the end on these axes. `false` where the format cannot say it. */
  openEnds(axes: readonly number[], editor: SiteEditor): boolean;
}

/** Runs along a sequence, its first input. */
export interface RecurrentSite {
  readonly kind: "recurrent";
  readonly timeAxis: number;
  readonly batchAxis: number;
  /** The inputs that hold initial states, and their batch axis. */
  readonly states: readonly number[];
  readonly stateBatchAxis: number;
  /** The input that holds each sequence's length. */
  readonly lengths: number;
}

export type Site =
  | ReshapeSite
  | StretchSite
  | SliceSite
  | RecurrentSite
  /** `flatten` regroups without holding a size. The inputs of `elementwise` broadcast as in NumPy. */
  | { readonly kind: "flatten" | "elementwise" | "concat" };

export type SiteFinder = (node: Node) => Site | undefined;

/** Makes a writer whose nodes go in front of `before`. `freshName` gives a name that the graph does not use. */
export type WriterFactory = (before: Node, freshName: () => string) => NodeWriter;

/** The value of an end that is past any size. */
export const FAR_END = 2 ** 31 - 1;

export function describeInput(node: Node, index: number): string {
  const value = node.inputs[index];
  return `${value?.constant ? "constant" : "input"} ${JSON.stringify(value?.name ?? "")}`;
}

/** `shape` with `sizes` on `axes`, which may count from the end. */
export function withSizes(
  shape: readonly Dim[],
  axes: readonly Dim[] | undefined,
  sizes: readonly Dim[] | undefined,
): Dim[] | undefined {
  if (!axes || axes.length !== sizes?.length) return undefined;
  const places = axes.map((axis) => (Number(axis) + shape.length) % shape.length);
  return shape.map((size, axis) => sizes[places.indexOf(axis)] ?? size);
}

/** An op that broadcasts its first input to the shape in its second. With `bothWays`, a 1 there keeps the input's size. */
export function expandSite(node: Node, bothWays: boolean): StretchSite {
  return {
    kind: "expand",
    holder: describeInput(node, 1),
    stated(read, inputShape, { length }) {
      const target = read(node.inputs[1]);
      return (
        target &&
        Array.from({ length }, (_, axis) => {
          const size = target[axis - length + target.length] ?? 1;
          return size === 1 && bothWays ? (inputShape[axis - length + inputShape.length] ?? 1) : size;
        })
      );
    },
    write(sizes, editor) {
      const isKept = (size: Size, axis: number): boolean =>
        bothWays && `${size.dim}` === `${editor.inputShape[axis - sizes.length + editor.inputShape.length]}`;
      editor.setInput(1, editor.vector(sizes.map((size, axis) => (isKept(size, axis) ? 1 : size))));
      return true;
    },
  };
}

/** A slice whose ends and axes are inputs. */
export function sliceSite(node: Node, endsAt: number, axesAt: number): SliceSite {
  return {
    kind: "slice",
    holder: describeInput(node, endsAt),
    openEnds(opened, editor) {
      const { read } = editor;
      const [holder, ends] = [node.inputs[endsAt], read(node.inputs[endsAt])];
      const axes = node.inputs[axesAt] ? read(node.inputs[axesAt]) : ends && [...ends.keys()];
      if (!holder || !ends || !allNumbers(ends) || !axes) return false;
      const values = openedEnds(ends, axes, opened, editor.inputShape.length);
      editor.setInput(endsAt, editor.writer.constant(tensorFrom(editor.dtypeOf(holder), [values.length], values)));
      return true;
    },
  };
}

export function openedEnds(
  ends: readonly number[],
  axes: readonly Dim[],
  opened: readonly number[],
  rank: number,
): number[] {
  return ends.map((end, i) =>
    opened.includes((Number(axes[i]) + rank) % rank) ? FAR_END : Math.max(-FAR_END, Math.min(end, FAR_END)),
  );
}

/** A reshape's entries as the formats spell them. */
export function readTarget(
  sizes: readonly Dim[] | undefined,
  zeroCopies: boolean,
): (Dim | "copy" | "rest")[] | undefined {
  return sizes?.map((size) => (size === -1 ? "rest" : size === 0 && zeroCopies ? "copy" : size));
}

/** Spells symbolic sizes as 0 and -1 where that is enough, and leaves the others to be computed. */
export function spellTarget(sizes: readonly Size[], inputShape: readonly Dim[]): (Size | number)[] {
  const spelled = sizes.map((size, axis) => {
    if (typeof size.dim === "number") return size.dim;
    return `${size.dim}` === `${inputShape[axis]}` ? 0 : size;
  });
  const open = spelled.filter((size) => typeof size !== "number");
  return open.length === 1 ? spelled.map((size) => (typeof size === "number" ? size : -1)) : spelled;
}
