/** Operators that read or write at positions that come from data. */
import type { Dim } from "../../../dims/index.js";
import * as dims from "../../../dims/index.js";
import type { CoreValue } from "../../../graph/graph.js";
import type { CoreBuilder } from "../../../ops/builder.js";
import { alignToAxis, normalizeAxis, sliceAxis, squeeze, unsqueeze } from "../../../ops/composite/shapes.js";
import { invalid } from "../../../ops/definition.js";
import { keepingElementType } from "../narrow-values.js";
import { choice, flag, int, type Operators, operator } from "../operator.js";
import { sizeList } from "./movement.js";

const reduction = choice({ none: "none", add: "add", mul: "mul", max: "max", min: "min" }, "none");

export const flattened = (b: CoreBuilder, x: CoreValue): CoreValue => b.reshape(x, [dims.product(x.shape)]);

/** 0, 1, ... along `axis` of a tensor of `rank` axes. */
export function positionsAlong(b: CoreBuilder, length: Dim, axis: number, rank: number): CoreValue {
  return alignToAxis(b, b.op("iota", [], { length, dtype: "int64" }), axis, rank);
}

function nonZero(b: CoreBuilder, x: CoreValue): CoreValue {
  const most = dims.boundsOf(dims.product(x.shape)).max;
  return b.op("nonZero", [x.shape.length === 0 ? flattened(b, x) : x], { count: b.freshSymbol(0, most) });
}

/** One constant index is a slice, which needs no index tensor and which backends can often turn into a view. */
function gather(b: CoreBuilder, x: CoreValue, indices: CoreValue, axis: number): CoreValue {
  b.check.indices(indices);
  if (indices.shape.length > 0 || !b.isConstant(indices)) return b.op("gather", [x, indices], { axis });
  const [index] = b.numbers(indices, "the index");
  return squeeze(b, sliceAxis(b, x, axis, index < 0 ? dims.add(x.shape[axis], index) : index, 1), [axis]);
}

const scatterElements = operator(3, { axis: int(0), reduction }, ({ b, attrs }, x, indices, updates) =>
  b.op("scatterElements", [x, indices, updates], { ...attrs, axis: normalizeAxis(attrs.axis, x.shape.length) }),
);

/** These take their elements from the first input. */
const PICKING: Operators = {
  Gather: operator(2, { axis: int(0) }, ({ b, attrs }, x, indices) =>
    gather(b, x, indices, normalizeAxis(attrs.axis, x.shape.length)),
  ),
  GatherElements: operator(2, { axis: int(0) }, ({ b, attrs }, x, indices) =>
    b.op("gatherElements", [x, indices], { axis: normalizeAxis(attrs.axis, x.shape.length) }),
  ),
  GatherND: operator(2, { batch_dims: int(0) }, ({ b, attrs }, x, indices) =>
    b.op("gatherND", [x, indices], { batchDims: attrs.batch_dims }),
  ),
  Scatter: scatterElements,
  ScatterElements: scatterElements,
  ScatterND: operator(3, { reduction }, ({ b, attrs }, x, indices, updates) =>
    b.op("scatterND", [x, indices, updates], attrs),
  ),

  TensorScatter: operator(
    [2, 3],
    { axis: int(-2), mode: choice({ linear: false, circular: true }, "linear") },
    ({ b, attrs }, cache, update, starts?) => {
      const rank = cache.shape.length;
      const axis = normalizeAxis(attrs.axis, rank) || invalid("the sequence axis cannot be the batch axis");
      b.check.rank(update, rank, rank, "the update");
      const steps = positionsAlong(b, update.shape[axis], axis, rank);
      const shifted = starts ? b.add(steps, alignToAxis(b, starts, 0, rank)) : steps;
      const positions = attrs.mode ? b.map("mod", shifted, b.dims([cache.shape[axis]], [])) : shifted;
      return b.op("scatterElements", [cache, b.expand(positions, update.shape), update], { axis, reduction: "none" });
    },
  ),

  ReverseSequence: operator(2, { batch_axis: int(1), time_axis: int(0) }, ({ b, attrs }, x, lengths) => {
    const rank = x.shape.length;
    const [batch, time] = [attrs.batch_axis, attrs.time_axis].map((axis) => normalizeAxis(axis, rank));
    b.check.shape(lengths, [x.shape[batch]], "the sequence lengths");
    const [steps, ends] = [
      positionsAlong(b, x.shape[time], time, rank),
      alignToAxis(b, b.cast(lengths, "int64"), batch, rank),
    ];
    const sources = b.map("where", b.map("less", steps, ends), b.sub(b.sub(ends, 1), steps), steps);
    return b.op("gatherElements", [x, b.expand(sources, x.shape)], { axis: time });
  }),

  Compress: operator(2, { axis: int() }, ({ b, attrs: { axis } }, x, condition) => {
    b.check.rank(condition, 1, 1, "the condition");
    const chosen = flattened(b, nonZero(b, condition));
    if (axis === undefined) return b.op("gather", [flattened(b, x), chosen], { axis: 0 });
    return b.op("gather", [x, chosen], { axis: normalizeAxis(axis, x.shape.length) });
  }),
};

export const INDEXING: Operators = {
  ...keepingElementType(PICKING),

  OneHot: operator(3, { axis: int(-1) }, ({ b, attrs, version }, indices, depth, values) => {
    const rank = indices.shape.length + 1;
    const axis = normalizeAxis(attrs.axis, rank);
    const [classes] = b.readDims(b.cast(b.reshape(depth, [1]), "int64"), 0);
    const given = unsqueeze(b, b.cast(indices, "int64"), [axis]);
    // Negative indices count from the end since opset 11.
    const chosen =
      version < 11 ? given : b.map("where", b.map("less", given, 0), b.add(given, b.dims([classes], [])), given);
    const [off, on] = [0, 1].map((index) => b.reshape(sliceAxis(b, b.reshape(values, [2]), 0, index, 1), []));
    return b.map("where", b.map("equal", chosen, positionsAlong(b, classes, axis, rank)), on, off);
  }),

  TopK: operator([1, 2], { axis: int(-1), k: int(), largest: flag(true), sorted: flag(true) }, (context, x, count?) => {
    const { b, attrs } = context;
    const axis = normalizeAxis(attrs.axis, x.shape.length);
    const sizes =
      sizeList(context, "k", attrs.k === undefined ? undefined : [attrs.k], count, 0) ?? invalid("k is missing");
    b.check.lengths(1, { k: sizes });
    const indices = b.op("topK", [x], { axis, k: sizes[0], largest: attrs.largest });
    return [b.op("gatherElements", [x, indices], { axis }), indices];
  }),

  NonZero: operator(1, {}, ({ b }, x) => nonZero(b, x)),
  Unique: operator(1, { axis: int(), sorted: flag(true) }, ({ b, attrs }, input) => {
    const x = attrs.axis === undefined ? flattened(b, input) : input;
    const axis = normalizeAxis(attrs.axis ?? 0, x.shape.length);
    const leading = b.transpose(x, [axis, ...[...x.shape.keys()].toSpliced(axis, 1)]);
    const rows = b.reshape(leading, [x.shape[axis], dims.product(leading.shape.slice(1))]);
    const results = b.emit("unique", [rows], { sorted: attrs.sorted, count: b.freshSymbol() });
    return [b.op("gather", [x, results[0]], { axis }), ...results];
  }),
};
