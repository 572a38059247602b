/** Operations that read or write at positions that come from data. */
import { isFloat } from "../../../base/dtype.js";
import { numbersOf } from "../../../base/tensor.js";
import * as dims from "../../../dims/index.js";
import type { CoreValue } from "../../../graph/graph.js";
import type { CoreBuilder } from "../../../ops/builder.js";
import { alignToAxis, filled, mergeAxes, stridedSlice, unsqueeze } from "../../../ops/composite/shapes.js";
import { sliceRanges } from "./movement.js";
import { axisAt, axisIn, dtypeIn, type Layer, type Operations, since } from "./operation.js";

/** The positions along one axis of `x`, lined up with that axis. */
export function positionsAlong(b: CoreBuilder, x: Pick<CoreValue, "shape">, axis: number): CoreValue {
  return alignToAxis(b, b.op("iota", [], { length: x.shape[axis], dtype: "int64" }), axis, x.shape.length);
}

function gather(layer: Layer): CoreValue {
  const { b, x, attrs, opset, input } = layer;
  const [indices, axis, given] = [input(1), axisAt(layer, 2), attrs.integer("batch_dims", 0)];
  const batchDims = given < 0 ? given + indices.shape.length : given;
  const take = (at: CoreValue): CoreValue => b.op("gather", [x, at], batchDims > 0 ? { axis, batchDims } : { axis });
  const size = x.shape[axis];
  const constant = b.constantOf(indices);
  const known = constant ? numbersOf(constant) : b.knownDims(indices);
  const isOutside = (index: dims.Dim): boolean =>
    dims.isAtLeast(index, size) === true || dims.isAtLeast(index, dims.neg(size)) === false;
  if (opset < 8 || (known && !known.some(isOutside))) return take(indices);
  // From opset8 on, an index out of range gives zeros.
  const [wide, limit] = [b.cast(indices, "int64"), b.dims([size], [])];
  const isInside = b.map("and", b.map("less", wide, limit), b.map("lessOrEqual", b.map("neg", limit), wide));
  const mask = b.reshape(
    isInside,
    x.shape.flatMap((each, at) => (at === axis ? indices.shape.slice(batchDims) : at < batchDims ? each : 1)),
  );
  return b.map("where", mask, take(b.map("where", isInside, wide, 0)), 0);
}

function gatherND({ b, x, attrs, opset, input }: Layer): CoreValue {
  const batchDims = attrs.integer("batch_dims", 0);
  const result = b.op("gatherND", [x, input(1)], { batchDims });
  return opset < 8 && batchDims > 1 ? mergeAxes(b, result, 0, batchDims) : result;
}

/** Replaces whole slices along `axis`. */
function scatterSlices(b: CoreBuilder, x: CoreValue, indices: CoreValue, updates: CoreValue, axis: number): CoreValue {
  const count = dims.product(indices.shape);
  const shape = x.shape.with(axis, count);
  const spread = b.expand(alignToAxis(b, b.reshape(indices, [count]), axis, shape.length), shape);
  return b.op("scatterElements", [x, spread, b.reshape(updates, shape)], { axis, reduction: "none" });
}

function scatterElements(layer: Layer): CoreValue {
  const { b, x, attrs, input } = layer;
  const [indices, updates, axis] = [input(1), input(2), axisAt(layer, 3)];
  const kinds = { none: "none", copy: "none", sum: "add", prod: "mul", min: "min", max: "max", mean: "mean" } as const;
  const [kind, usesInitial] = [attrs.choice("reduction", kinds, "none"), attrs.flag("use_init_val", true)];
  const scatter = (into: CoreValue, values: CoreValue, reduction: Exclude<typeof kind, "mean">): CoreValue =>
    b.op("scatterElements", [into, indices, values], { axis, reduction });
  if (kind === "none") return scatter(x, updates, kind);
  const neutral =
    kind === "min" || kind === "max" ? updates : filled(b, updates.shape, Number(kind === "mul"), x.dtype);
  const start = usesInitial ? x : scatter(x, neutral, "none");
  if (kind !== "mean") return scatter(start, updates, kind);
  const counts = scatter(filled(b, x.shape, Number(usesInitial), x.dtype), filled(b, updates.shape, 1, x.dtype), "add");
  return b.map(isFloat(x.dtype) ? "div" : "floorDiv", scatter(start, updates, "add"), b.map("max", counts, 1));
}

function scatterND({ b, x, attrs, input }: Layer): CoreValue {
  const kinds = { none: "none", copy: "none", sum: "add", sub: "sub", prod: "mul", min: "min", max: "max" } as const;
  const kind = attrs.choice("reduction", kinds, "none");
  const updates = kind === "sub" ? b.map("neg", input(2)) : input(2);
  const shape = input(1).shape.length === 1 && input(1).shape[0] === x.shape.length ? [] : updates.shape;
  return b.op("scatterND", [x, input(1), b.reshape(updates, shape)], { reduction: kind === "sub" ? "add" : kind });
}

function sliceScatter(layer: Layer): CoreValue {
  const { b, x, input } = layer;
  const count = dims.product(x.shape);
  const positions = b.reshape(b.op("iota", [], { length: count, dtype: "int64" }), x.shape);
  const targets = stridedSlice(b, positions, sliceRanges(layer, 2));
  b.check.shape(input(1), targets.shape, "the updates");
  return b.reshape(scatterSlices(b, b.reshape(x, [count]), targets, input(1), 0), x.shape);
}

function reverseSequence(layer: Layer): CoreValue {
  const { b, x, input } = layer;
  const [batchAxis, axis] = [axisIn(layer, "batch_axis", 0), axisIn(layer, "seq_axis", 1)];
  const lengths = alignToAxis(b, b.cast(input(1), "int64"), batchAxis, x.shape.length);
  const steps = positionsAlong(b, x, axis);
  const sources = b.map("where", b.map("less", steps, lengths), b.sub(b.sub(lengths, 1), steps), steps);
  return b.op("gatherElements", [x, b.expand(sources, x.shape)], { axis });
}

/** For each value, how many of the bounds lie below it, or not above it. Bounds are along the last axis. */
export function countBelow(b: CoreBuilder, values: CoreValue, bounds: CoreValue, orEqual: boolean): CoreValue {
  const wide = (value: CoreValue): CoreValue => (values.dtype === bounds.dtype ? value : b.cast(value, "float64"));
  const isBelow = b.map(
    orEqual ? "lessOrEqual" : "less",
    unsqueeze(b, wide(bounds), [-2]),
    unsqueeze(b, wide(values), [-1]),
  );
  return b.reshape(b.reduce("sum", b.cast(isBelow, "int64"), [isBelow.shape.length - 1]), values.shape);
}

/** Without an axis, single elements are compared. */
function unique(layer: Layer): CoreValue[] {
  const { b, x, attrs, inputs } = layer;
  const [data, axis] = inputs[1] ? [x, axisAt(layer, 1)] : [b.reshape(x, [dims.product(x.shape)]), 0];
  const moved = b.transpose(data, [axis, ...[...data.shape.keys()].toSpliced(axis, 1)]);
  const rows = b.reshape(moved, [data.shape[axis], dims.product(moved.shape.slice(1))]);
  const [firsts, inverse, counts] = b.emit("unique", [rows], {
    sorted: attrs.flag("sorted", true),
    count: b.freshSymbol(),
  });
  const [indexType, countType] = ["index", "count"].map((name) => dtypeIn(layer, `${name}_element_type`, "i64"));
  return [
    b.op("gather", [data, firsts], { axis }),
    b.cast(firsts, indexType),
    b.cast(inverse, indexType),
    b.cast(counts, countType),
  ];
}

export const INDEXING: Operations = {
  Unique: since(10, unique),
  Gather: since(1, gather),
  GatherElements: since(6, (layer) =>
    layer.b.op("gatherElements", [layer.x, layer.input(1)], { axis: axisIn(layer, "axis") }),
  ),
  GatherND: since(5, gatherND),
  ScatterUpdate: since(3, (layer) => scatterSlices(layer.b, layer.x, layer.input(1), layer.input(2), axisAt(layer, 3))),
  ScatterElementsUpdate: since(3, scatterElements),
  ScatterNDUpdate: since(4, scatterND),
  SliceScatter: since(15, sliceScatter),
  ReverseSequence: since(1, reverseSequence),
  NonZero: since(3, (layer) => {
    const { b, x } = layer;
    const found = b.op("nonZero", [x.shape.length === 0 ? b.reshape(x, [1]) : x], { count: b.freshSymbol() });
    return b.cast(found, dtypeIn(layer, "output_type", "i64"));
  }),
  Bucketize: since(3, (layer) => {
    const buckets = countBelow(layer.b, layer.x, layer.input(1), !layer.attrs.flag("with_right_bound", true));
    return layer.b.cast(buckets, dtypeIn(layer, "output_type", "i64"));
  }),
  SearchSorted: since(15, (layer) => {
    const places = countBelow(layer.b, layer.input(1), layer.x, layer.attrs.flag("right_mode", false));
    return layer.b.cast(places, dtypeIn(layer, "output_type", "i64"));
  }),
};
