/** Layers that compute on values. */

import { type DType, isFloat } from "../../base/dtype.js";
import { formatShape } from "../../base/tensor.js";
import * as dims from "../../dims/index.js";
import type { CoreValue } from "../../graph/graph.js";
import { alignToAxis, normalizeAxis, squeeze, unsqueeze } from "../../ops/composite/shapes.js";
import { invalid } from "../../ops/definition.js";
import { meaningOf } from "../checks.js";
import {
  type ActivationType,
  CumulativeOperation,
  type ElementWiseOperation,
  MatrixOperation,
  type ReduceOperation,
  type ScaleMode,
  UnaryOperation,
} from "../enums.js";
import { AddedLayer } from "../layer.js";
import type { LayerBuilder } from "../layer-builder.js";
import { checkDataType, type WeightsLike } from "../weights.js";

export class IActivationLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "ACTIVATION";
  declare type: ActivationType;
  /** TensorRT documents no defaults, so these two must be set wherever the activation reads them. */
  alpha: number | null = null;
  beta: number | null = null;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { b, x } = layer;
    const read = (name: "alpha" | "beta"): number => this[name] ?? invalid(`${this.type} needs ${name} to be set`);
    const onnx = (op: string, attrs = {}, input = x): CoreValue => layer.onnx(op, [input], attrs);
    const scaled = (op: string): CoreValue => b.mul(onnx(op, {}, b.mul(x, read("beta"))), read("alpha"));
    const activations: Record<ActivationType, () => CoreValue> = {
      RELU: () => onnx("Relu"),
      SIGMOID: () => onnx("Sigmoid"),
      TANH: () => onnx("Tanh"),
      SOFTSIGN: () => onnx("Softsign"),
      GELU_ERF: () => onnx("Gelu"),
      GELU_TANH: () => onnx("Gelu", { approximate: "tanh" }),
      LEAKY_RELU: () => onnx("LeakyRelu", { alpha: read("alpha") }),
      ELU: () => onnx("Elu", { alpha: read("alpha") }),
      THRESHOLDED_RELU: () => onnx("ThresholdedRelu", { alpha: read("alpha") }),
      SELU: () => onnx("Selu", { alpha: read("alpha"), gamma: read("beta") }),
      HARD_SIGMOID: () => onnx("HardSigmoid", { alpha: read("alpha"), beta: read("beta") }),
      CLIP: () => layer.onnx("Clip", [x, b.scalar(read("alpha"), x.dtype), b.scalar(read("beta"), x.dtype)]),
      SOFTPLUS: () => scaled("Softplus"),
      SCALED_TANH: () => scaled("Tanh"),
    };
    return meaningOf(activations, this.type, "the activation type")();
  }
}

export class IParametricReLULayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "PARAMETRIC_RELU";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return layer.onnx("PRelu", sameRank(layer.promoted()));
  }
}

/** TensorRT broadcasts only between tensors of one rank, so nothing tells which axes another would mean. */
function sameRank(operands: CoreValue[]): CoreValue[] {
  const ranks = new Set(operands.map(({ shape }) => shape.length).filter((rank) => rank > 0));
  const shapes = operands.map(({ shape }) => formatShape(shape)).join(" and ");
  return ranks.size > 1 ? invalid(`the inputs must have one rank, but are ${shapes}`) : operands;
}

const ELEMENTWISE_OPS: Record<ElementWiseOperation, string> = {
  ...{ SUM: "Add", PROD: "Mul", MAX: "Max", MIN: "Min", SUB: "Sub", DIV: "Div", POW: "Pow", FLOOR_DIV: "Div" },
  ...{ AND: "And", OR: "Or", XOR: "Xor", EQUAL: "Equal", GREATER: "Greater", LESS: "Less" },
};

export class IElementWiseLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "ELEMENTWISE";
  op: ElementWiseOperation = "SUM";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const [x, y] = sameRank(layer.promoted());
    const op = meaningOf(ELEMENTWISE_OPS, this.op, "the operation");
    if (this.op !== "FLOOR_DIV") return layer.onnx(op, [x, y]);
    if (isFloat(x.dtype)) return layer.onnx("Floor", [layer.b.div(x, y)]);
    return layer.onnx(op, [layer.b.sub(x, layer.onnx("Mod", [x, y])), y]);
  }
}

export class IUnaryLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "UNARY";
  op: UnaryOperation = "EXP";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const name = meaningOf(UnaryOperation, this.op, "the operation");
    const irregular: Partial<Record<UnaryOperation, string>> = { RECIP: "Reciprocal", ISINF: "IsInf", ISNAN: "IsNaN" };
    return layer.onnx(irregular[name] ?? name[0] + name.slice(1).toLowerCase(), [layer.x]);
  }
}

export class ISelectLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "SELECT";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return layer.onnx("Where", sameRank([layer.x, ...layer.promoted(1)]));
  }
}

/** `(x * scale + shift) ^ power` */
export class IScaleLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "SCALE";
  /** @internal */
  static override readonly weightRoles = { shift: "SHIFT", scale: "SCALE", power: "ANY" } as const;
  mode: ScaleMode = "UNIFORM";
  shift: WeightsLike | null = null;
  scale: WeightsLike | null = null;
  power: WeightsLike | null = null;
  /** By default the third axis from the end. */
  channelAxis: number | null = null;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { b, x } = layer;
    const rest = x.shape.slice(
      this.channelAxis === null ? layer.channelAxis : normalizeAxis(this.channelAxis, x.shape.length),
    );
    const shapes = { UNIFORM: [], CHANNEL: rest.map((size, i) => (i === 0 ? size : 1)), ELEMENTWISE: rest };
    const shape = meaningOf(shapes, this.mode, "the scale mode");
    const [scale, shift, power] = ["scale", "shift", "power"].map((property) => layer.weights(property, shape));
    const affine = b.add(b.mul(x, scale ?? 1), shift ?? 0);
    return power ? layer.onnx("Pow", [affine, power]) : affine;
  }
}

export class ISoftMaxLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "SOFTMAX";
  /** A bit mask of one axis. By default the third from the end, or else the first. */
  axes: number | null = null;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return layer.onnx("Softmax", [layer.x], {
      axis: this.axes === null ? layer.channelAxis : layer.soleAxisIn(this.axes),
    });
  }
}

/** Softmax over the first `bounds` values of each row. The rest are 0. */
export class IRaggedSoftMaxLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "RAGGED_SOFTMAX";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { b, x } = layer;
    const limits = [0, x.shape.at(-1) ?? 1, 1].map((dim) => b.dims([dim], []));
    const isInside = layer.onnx("Less", [layer.onnx("Range", limits), b.cast(layer.input(1), "int64")]);
    const masked = b.map("where", isInside, x, Number.NEGATIVE_INFINITY);
    return b.map("where", isInside, layer.onnx("Softmax", [masked], { axis: -1 }), 0);
  }
}

const REDUCE_OPS: Record<ReduceOperation, string> = { SUM: "Sum", PROD: "Prod", MAX: "Max", MIN: "Min", AVG: "Mean" };

export class IReduceLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "REDUCE";
  op: ReduceOperation = "SUM";
  /** A bit mask. */
  axes = 0;
  keepDims = true;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const op = `Reduce${meaningOf(REDUCE_OPS, this.op, "the operation")}`;
    return layer.onnx(op, [layer.x, layer.axesIn(this.axes)], { keepdims: Number(this.keepDims) });
  }
}

export class ICumulativeLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "CUMULATIVE";
  op: CumulativeOperation = "SUM";
  exclusive = false;
  reverse = false;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    meaningOf(CumulativeOperation, this.op, "the operation");
    return layer.onnx("CumSum", layer.inputs, { exclusive: Number(this.exclusive), reverse: Number(this.reverse) });
  }
}

export class IMatrixMultiplyLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "MATRIX_MULTIPLY";
  op0: MatrixOperation = "NONE";
  op1: MatrixOperation = "NONE";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { b } = layer;
    const operations = [this.op0, this.op1].map((op) => meaningOf(MatrixOperation, op, "a matrix operation"));
    const matrices = layer.promoted().map((x, i) => {
      const rank = b.check.rank(x, operations[i] === "VECTOR" ? 1 : 2, Number.POSITIVE_INFINITY, `input ${i}`);
      if (operations[i] === "VECTOR") return unsqueeze(b, x, [rank - 1 + i]);
      return operations[i] === "NONE" ? x : b.transpose(x, [...x.shape.keys()].toSpliced(-2, 2, rank - 1, rank - 2));
    });
    const product = layer.onnx("MatMul", matrices);
    return squeeze(
      b,
      product,
      operations.flatMap((op, i) => (op === "VECTOR" ? product.shape.length - 2 + i : [])),
    );
  }
}

export class IEinsumLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "EINSUM";
  equation = "";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return layer.onnx("Einsum", layer.promoted(), { equation: this.equation });
  }
}

export class INormalizationLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "NORMALIZATION";
  epsilon = 1e-5;
  /** A bit mask. */
  axes = 0;
  /**
   * With more than one, `axes` must hold every axis after the channels, and the scale and the bias have a value for
   * each group or for each channel.
   */
  numGroups = 1;
  /** Statistics are always gathered in fp32. */
  computePrecision: DType = "float32";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const [{ b }, [x, scale, bias], { numGroups }] = [layer, sameRank(layer.promoted()), this];
    const isGrouped = numGroups !== 1;
    const [channels, afterChannels] = [1 << 1, 2 ** x.shape.length - (1 << 2)];
    if (isGrouped && (this.axes & ~channels) !== afterChannels)
      invalid("with several groups, axes must hold every axis after the channels, and not the batch");
    const values = isGrouped ? layer.onnx("Reshape", [x, [0, numGroups, -1]]) : x;
    const axes = isGrouped ? [2] : layer.axesIn(this.axes);
    const centered = b.sub(values, b.reduce("mean", values, axes));
    const variance = b.reduce("mean", b.mul(centered, centered), axes);
    const normal = b.div(centered, layer.onnx("Sqrt", [b.add(variance, this.epsilon)]));
    if (!isGrouped || dims.product(scale.shape) !== numGroups)
      return b.add(b.mul(b.reshape(normal, x.shape), scale), bias);
    const [groupScale, groupBias] = [scale, bias].map((each) => alignToAxis(b, b.reshape(each, [numGroups]), 1, 3));
    return b.reshape(b.add(b.mul(normal, groupScale), groupBias), x.shape);
  }
}

export class IIdentityLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "IDENTITY";

  /** @internal */
  lower({ b, x }: LayerBuilder): CoreValue {
    return this.outputTypeIsSet(0) ? b.cast(x, this.getOutputType(0) as DType) : x;
  }
}

export class ICastLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "CAST";
  toType: DType = "float32";

  /** @internal */
  lower({ b, x }: LayerBuilder): CoreValue {
    return b.cast(x, checkDataType(this.toType));
  }
}

/** A third input is the zero point. */
export class IQuantizeLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "QUANTIZE";
  /** @internal */
  static override readonly mostInputs = 3;
  /** For a scale with a value for each channel. */
  axis = 0;
  toType: DType = "int8";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const [{ b, x, inputs }, scale] = [layer, layer.input(1)];
    // Before release 10, the type was chosen with setOutputType. A float type there only pins the layer.
    const asked = this.outputTypeIsSet(0) ? this.getOutputType(0) : null;
    const dtype = asked && !isFloat(asked) ? asked : checkDataType(this.toType);
    const zero = inputs[2] ? b.cast(inputs[2], dtype) : b.expand(b.scalar(0, dtype), scale.shape);
    return layer.onnx("QuantizeLinear", [x, scale, zero], { axis: this.axis });
  }
}

/** A third input is the zero point. */
export class IDequantizeLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "DEQUANTIZE";
  /** @internal */
  static override readonly mostInputs = 3;
  /** For a scale with a value for each channel. */
  axis = 0;
  toType: DType = "float32";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { b, x, inputs } = layer;
    const operands = [x, layer.input(1), inputs[2] && b.cast(inputs[2], x.dtype)];
    return b.cast(layer.onnx("DequantizeLinear", operands, { axis: this.axis }), checkDataType(this.toType));
  }
}
