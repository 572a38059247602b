/** Old layers that hold their weights themselves, and pooling. */
import { sameItems } from "../../../base/tensor.js";
import type { Value } from "../../../graph/graph.js";
import { axisRange } from "../../../ops/composite/shapes.js";
import { missingBlob, type OldLayer, type Upgrade, type Upgrades } from "./old-layer.js";

interface Geometry {
  readonly kernel: readonly number[];
  readonly strides: readonly number[];
  readonly dilations: readonly number[];
  readonly pads_begin: readonly number[];
  readonly pads_end: readonly number[];
}

/** Before version 3, each axis has attributes of its own, such as `kernel-x`. */
function geometryOf({ attrs }: OldLayer): Geometry {
  if (!attrs.has("kernel-x")) {
    const kernel = attrs.integers("kernel");
    const [strides, dilations] = ["strides", "dilations"].map((name) =>
      attrs.integers(
        name,
        kernel.map(() => 1),
      ),
    );
    const pads_begin = attrs.integers(
      "pads_begin",
      kernel.map(() => 0),
    );
    return { kernel, strides, dilations, pads_begin, pads_end: attrs.integers("pads_end", pads_begin) };
  }
  // These repeat the others, for all four axes.
  attrs.ignore("stride", "pad", "dilation");
  const pair = (stem: string, fallback?: number): number[] =>
    ["y", "x"].map((axis) => attrs.integer(`${stem}-${axis}`, fallback));
  const pads_begin = pair("pad", 0);
  const pads_end = [attrs.integer("pad-b", pads_begin[0]), attrs.integer("pad-r", pads_begin[1])];
  const strides = pair("stride", 1).map((stride) => stride || 1);
  return { kernel: pair("kernel"), strides, dilations: pair("dilation", 1), pads_begin, pads_end };
}

/** The opsets have no "notset". */
function autoPadOf({ attrs }: OldLayer): string {
  return attrs.text("auto_pad", "explicit").toLowerCase().replace("notset", "explicit");
}

/** From version 7 on, weights and biases may be inputs instead of blobs. */
function weightsOf(layer: OldLayer, shape: readonly number[]): Value {
  const given = layer.optionalInput(1);
  return given
    ? layer.layers.add("Reshape", [given, shape], { special_zero: false })
    : layer.requiredBlob("weights", shape);
}

function withBias(layer: OldLayer, result: Value, axis: number): Value {
  const { layers } = layer;
  const given = layer.optionalInput(2);
  const shape = layer.outputShape().map((_, at) => (at === axis ? -1 : 1));
  const bias = given ? layers.add("Reshape", [given, shape], { special_zero: false }) : layer.blob("biases", shape);
  return bias ? layers.add("Add", [result, bias]) : result;
}

function convolution(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const { kernel, ...window } = geometryOf(layer);
  const [groups, filters] = [attrs.positive("group", 1), attrs.positive("output")];
  const weights = weightsOf(layer, [...(groups > 1 ? [groups] : []), filters / groups, -1, ...kernel]);
  const op = groups > 1 ? "GroupConvolution" : "Convolution";
  return withBias(layer, layers.add(op, [x, weights], { ...window, auto_pad: autoPadOf(layer) }), 1);
}

function deconvolution(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const { kernel, strides, dilations, pads_begin } = geometryOf(layer);
  const [groups, filters] = [attrs.positive("group", 1), attrs.positive("output")];
  const weights = weightsOf(layer, [...(groups > 1 ? [groups] : []), -1, filters / groups, ...kernel]);
  // The ports have the last word on the size, which also covers `auto_pad` and output padding at every input size.
  attrs.ignore("auto_pad");
  const cuts = kernel.map((size, i) => {
    const full = (layer.shapeOf(0)[i + 2] - 1) * strides[i] + (size - 1) * dilations[i] + 1;
    return full - pads_begin[i] - layer.outputShape()[i + 2];
  });
  const [pads_end, output_padding] = [1, -1].map((sign) => cuts.map((cut) => Math.max(sign * cut, 0)));
  const op = groups > 1 ? "GroupConvolutionBackpropData" : "ConvolutionBackpropData";
  return withBias(layer, layers.add(op, [x, weights], { strides, dilations, pads_begin, pads_end, output_padding }), 1);
}

function pooling(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const { dilations, ...window } = geometryOf(layer);
  const { kernel, strides, pads_begin, pads_end } = window;
  const isMax = attrs.choice("pool-method", { max: true, avg: false }, "max");
  const excludesPads = attrs.flag("exclude-pad", false);
  const [floored, ceiled] = [Math.floor, Math.ceil].map((round) =>
    kernel.map((size, i) => round((layer.shapeOf(0)[i + 2] + pads_begin[i] + pads_end[i] - size) / strides[i]) + 1),
  );
  const implied = sameItems(floored, layer.outputShape().slice(2)) && !sameItems(floored, ceiled) ? "floor" : "ceil";
  const given = attrs.oneOf(
    "rounding_type",
    ["floor", "ceil"],
    attrs.oneOf("rounding-type", ["floor", "ceil"], implied),
  );
  const roundsUp = given === "ceil" && autoPadOf(layer) === "explicit";
  // As in Caffe, a last window that would start beyond the input is dropped. Opset14 is the first that can say so.
  const mayDrop = roundsUp && kernel.some((size, i) => strides[i] + pads_end[i] > size);
  return layers.addMany(
    `${isMax ? "MaxPool" : "AvgPool"}-${mayDrop ? 14 : 1}`,
    [x],
    {
      ...window,
      auto_pad: autoPadOf(layer),
      ...(isMax ? mayDrop && { dilations } : { "exclude-pad": excludesPads }),
      rounding_type: mayDrop ? "ceil_torch" : roundsUp ? "ceil" : "floor",
    },
    isMax && mayDrop ? 2 : 1,
  )[0];
}

function fullyConnected(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const rank = layer.outputShape().length;
  const rows = layer.shapeOf(0).length > rank ? layers.add("Reshape", [x, [0, -1]], { special_zero: true }) : x;
  const weights = weightsOf(layer, [attrs.positive("out-size"), -1]);
  return withBias(layer, layers.add("MatMul", [rows, weights], { transpose_a: false, transpose_b: true }), rank - 1);
}

function gemm(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const [transpose_a, transpose_b] = ["transpose_a", "transpose_b"].map((name) => attrs.flag(name, false));
  const [alpha, beta] = ["alpha", "beta"].map((name) => attrs.number(name, 1));
  const scaled = (value: Value, factor: number): Value =>
    factor === 1 ? value : layers.add("Multiply", [value, layers.scalar(factor)]);
  const product = scaled(layers.add("MatMul", [x, layer.input(1)], { transpose_a, transpose_b }), alpha);
  const addend = layer.optionalInput(2);
  return addend ? layers.add("Add", [product, scaled(addend, beta)]) : product;
}

/** The weights are the variances, and the biases the means. */
function batchNormalization(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  const variances = layer.requiredBlob(
    "weights",
    layer.shapeOf(0).map((_, axis) => (axis === 1 ? -1 : 1)),
  );
  const deviations = layers.add("Sqrt", [layers.add("Add", [variances, layers.scalar(attrs.number("epsilon"))])]);
  return layers.add("Divide", [layer.perChannel("Subtract", x, "biases"), deviations]);
}

function normalize(layer: OldLayer): Value {
  const { layers, x, attrs } = layer;
  attrs.ignore("channel_shared");
  const axes = axisRange(1, attrs.flag("across_spatial", false) ? layer.shapeOf(0).length : 2);
  return layer.perChannel(
    "Multiply",
    layers.add("NormalizeL2", [x, axes], { eps: attrs.number("eps"), eps_mode: "add" }),
    "weights",
  );
}

/** Each gate's row holds the weights of the input, then those of the state. */
function cell(op: string, gates: number, states: number): Upgrade {
  return (layer) => {
    const { layers, attrs } = layer;
    const hidden = attrs.positive("hidden_size");
    const joined = layer.requiredBlob("weights", [gates * hidden, -1]);
    const weights = layers.addMany("VariadicSplit", [joined, 1, [-1, hidden]], {}, 2);
    const inputs = axisRange(0, states + 1).map((index) => layer.input(index));
    return layers.addMany(
      op,
      [...inputs, ...weights, layer.weights("biases", [-1]) ?? missingBlob("biases")],
      layer.passAll(),
      states,
    );
  };
}

export const WEIGHTED: Upgrades = {
  Convolution: convolution,
  Deconvolution: deconvolution,
  Pooling: pooling,
  FullyConnected: fullyConnected,
  InnerProduct: fullyConnected,
  Gemm: gemm,
  BatchNormalization: batchNormalization,
  ScaleShift(layer) {
    // The blobs' lengths say whether they are shared.
    layer.attrs.ignore("broadcast");
    return layer.perChannel("Add", layer.perChannel("Multiply", layer.x, "weights"), "biases");
  },
  PReLU(layer) {
    layer.attrs.ignore(
      "channel_shared",
      "filler_type",
      "filler_value",
      "min",
      "max",
      "mean",
      "std",
      "sparse",
      "variance_norm",
    );
    return layer.layers.add("PReLU", [layer.x, layer.optionalInput(1) ?? layer.requiredBlob("weights", [-1])]);
  },
  Normalize: normalize,
  LSTMCell: cell("LSTMCell-4", 4, 2),
  GRUCell: cell("GRUCell", 3, 1),
  RNNCell: cell("RNNCell", 1, 1),
};
