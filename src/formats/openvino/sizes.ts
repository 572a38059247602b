/** The IR layers that hold sizes, and IR's arithmetic on shapes. All that is added is of opset1, so any version holds it. */
import { Weights } from "../../base/weights.js";
import * as edit from "../../graph/edit.js";
import type { Attributes, Node, Value } from "../../graph/graph.js";
import {
  describeInput,
  expandSite,
  type ReadSizes,
  type ReshapeSite,
  readTarget,
  type SiteFinder,
  type SliceSite,
  type StretchSite,
  sliceSite,
  spellTarget,
  type WriterFactory,
  withSizes,
} from "../sizes.js";
import { AttributeReader } from "./attributes.js";
import { elementTypeOf } from "./element-types.js";
import { LayerBuilder, type LayerInput } from "./layer-builder.js";
import { canonicalType } from "./ops/index.js";

export const irWriter: WriterFactory = (before, freshName) => {
  const builder = Object.assign(new LayerBuilder(before.graph), { before });
  const add = (type: string, inputs: readonly LayerInput[], attrs: Attributes = {}): Value => {
    builder.stem = freshName();
    const layer = builder.layer(type, inputs, attrs, 1);
    const [result] = layer.outputs as Value[];
    // The stem alone shows later searches for a fresh name that it is taken.
    edit.updateNode(layer, { name: builder.stem });
    edit.nameValue(result, builder.stem);
    return result;
  };
  return {
    constant: (tensor) => builder.constant(Weights.fromTensor(tensor), freshName()),
    sizeOf: (x, axis) => add("Gather", [add("ShapeOf", [x]), [axis], 0]),
    arithmetic: (op, a, b) =>
      add({ add: "Add", mul: "Multiply", div: "Divide" }[op], [a, b], { auto_broadcast: "numpy" }),
    concat: (parts, axis) => add("Concat", parts, { axis }),
    reshape: (x, shape) => add("Reshape", [x, shape], { special_zero: true }),
    expand: (x, shape) => add("Broadcast", [x, shape], { mode: "numpy" }),
    cast: (x, dtype) => (dtype === "int64" ? x : add("Convert", [x], { destination_type: elementTypeOf(dtype).name })),
    count: (limit) => add("Range", [0, limit, 1]),
  };
};

const attributesOf = (node: Node): AttributeReader => new AttributeReader(node.attrs);

function reshapeSite(node: Node): ReshapeSite {
  return {
    kind: "reshape",
    holder: describeInput(node, 1),
    target: (read) => readTarget(read(node.inputs[1]), attributesOf(node).flag("special_zero", false)),
    write(sizes, editor) {
      const target = spellTarget(sizes, editor.inputShape);
      if (target.includes(0)) edit.setAttribute(node, "special_zero", true);
      editor.setInput(1, editor.vector(target));
      return true;
    },
  };
}

function interpolateSite(node: Node): StretchSite | undefined {
  const opset = node.version ?? 1;
  if (opset >= 4 && attributesOf(node).text("shape_calculation_mode", "").toLowerCase() !== "sizes") return undefined;
  const axesOf = (read: ReadSizes, rank: number): number[] | undefined => {
    if (opset < 4)
      return attributesOf(node)
        .integers("axes")
        .toSorted((a, b) => ((a + rank) % rank) - ((b + rank) % rank));
    const listed = node.inputs[opset < 11 ? 3 : 2];
    return listed ? read(listed)?.map(Number) : [...Array(rank).keys()];
  };
  return {
    kind: "resize",
    holder: describeInput(node, 1),
    stated: (read, inputShape) => withSizes(inputShape, axesOf(read, inputShape.length), read(node.inputs[1])),
    write(sizes, editor) {
      const axes = axesOf(editor.read, sizes.length) ?? [];
      editor.setInput(1, editor.vector(axes.flatMap((axis) => sizes.at(axis) ?? [])));
      return true;
    },
  };
}

function backpropSite(node: Node): StretchSite {
  return {
    kind: "resize",
    holder: describeInput(node, 2),
    stated(read, [batch], [, channels]) {
      const maps = read(node.inputs[2]);
      return maps && [batch, channels, ...maps];
    },
    write(sizes, editor) {
      editor.setInput(2, editor.vector(sizes.slice(2)));
      return true;
    },
  };
}

function stridedSliceSite(node: Node): SliceSite {
  return {
    kind: "slice",
    holder: describeInput(node, 2),
    openEnds(opened, { read }) {
      const mask = (name: string): readonly number[] => attributesOf(node).integers(`${name}_mask`, []);
      const ends = read(node.inputs[2]);
      if (!ends || mask("new_axis").includes(1) || mask("ellipsis").includes(1)) return false;
      if (opened.some((axis) => mask("shrink_axis")[axis])) return false;
      edit.setAttribute(
        node,
        "end_mask",
        ends.map((_, axis) => (opened.includes(axis) ? 1 : (mask("end")[axis] ?? 0))),
      );
      return true;
    },
  };
}

const ELEMENTWISE = new Set(
  `Add Subtract Multiply Divide Power Maximum Minimum SquaredDifference Mod FloorMod Select Equal NotEqual Less LessEqual
  Greater GreaterEqual LogicalAnd LogicalOr LogicalXor`.split(/\s+/),
);

export const irSiteOf: SiteFinder = (node) => {
  const type = canonicalType(node.op);
  if (ELEMENTWISE.has(type)) return { kind: "elementwise" };
  const sequence = { kind: "recurrent", timeAxis: 1, batchAxis: 0, stateBatchAxis: 0 } as const;
  switch (type) {
    case "Reshape":
      return reshapeSite(node);
    case "Concat":
      return { kind: "concat" };
    case "Interpolate":
      return interpolateSite(node);
    case "ConvolutionBackpropData":
    case "GroupConvolutionBackpropData":
      return backpropSite(node);
    case "Broadcast": {
      const mode = attributesOf(node).text("mode", "numpy").toLowerCase();
      return mode === "explicit" ? undefined : expandSite(node, mode === "bidirectional");
    }
    case "Slice":
      return sliceSite(node, 2, 4);
    case "StridedSlice":
      return stridedSliceSite(node);
    case "LSTMSequence":
      return { ...sequence, states: [1, 2], lengths: 3 };
    case "GRUSequence":
    case "RNNSequence":
      return { ...sequence, states: [1], lengths: 2 };
    default:
      return undefined;
  }
};
