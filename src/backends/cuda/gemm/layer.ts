/** A step in the kernels' terms. */
import { bytesPerElement } from "../../../base/dtype.js";
import { invariant } from "../../../base/errors.js";
import { elementCount, type Shape } from "../../../base/tensor.js";
import type { Weights } from "../../../base/weights.js";
import {
  type Addressed,
  type Adjustment,
  COLUMN_SLACK,
  type FloatType,
  type Product,
  type Sink,
  type Source,
} from "../../../kernels/gpu/gemm/product.js";
import type { Pointer } from "../../../kernels/gpu/launch.js";
import type { View } from "../../../kernels/gpu/view.js";
import type { BoundValue } from "../../../runtime/backend.js";
import type { GemmStep, Resources } from "../step.js";
import type { Filters } from "./packing.js";

export interface Layer {
  readonly product: Product;
  /** The product at the sizes that kernels are chosen for. With constant weights, its depth is the real one. */
  readonly typical: Product;
  readonly right: Source | Filters;
  /** What the epilogue reads and writes for each sum. */
  readonly sinkBytes: number;
  sink(resources: Resources): Sink;
}

export function filtersIn({ right }: Layer): Filters {
  invariant("weights" in right, "this kernel is offered for constant weights alone");
  return right;
}

/** Kernels are chosen for the profile's optimum, unless the result is this many times larger. */
const FAR_FROM_OPTIMUM = 8;

export function typicalShape(step: GemmStep): (value: BoundValue) => Shape {
  const { shape, optShape } = step.step.anchor.outputs[0];
  const isFar = elementCount(shape) >= FAR_FROM_OPTIMUM * elementCount(optShape);
  return (value) => (isFar ? value.shape : value.optShape);
}

export const floatTypeOf = (view: View): FloatType => (view.dtype === "float16" ? "float16" : "float32");

/** The view's strides over a result of this rank, with zero on the axes that it lacks or broadcasts along. */
export function stridesOver({ shape, strides }: View, result: Shape): number[] {
  const missing = result.length - shape.length;
  return result.map((size, axis) => (shape[axis - missing] === size ? strides[axis - missing] : 0));
}

/** A constant that varies along one axis of the result at most. */
export function columnConstant(value: BoundValue, rank: number, columnAxis: number): Weights | undefined {
  const isColumn = value.shape.every((size, axis) => size === 1 || axis + rank - value.shape.length === columnAxis);
  return isColumn ? value.constant : undefined;
}

export interface SinkAxes extends Pick<Adjustment, "isRagged" | "spread"> {
  readonly columnAxis: number;
  /** The channels in one batch entry. */
  readonly groupColumns: number;
  /** Splits a tensor's strides over the result among the batch and row axes. */
  split(strides: readonly number[]): Pick<Addressed, "batchStrides" | "rowStrides">;
}

function addressed(view: View, result: Shape, axes: SinkAxes, strides = stridesOver(view, result)): Addressed {
  const { columnAxis } = axes;
  const ownAxis = columnAxis + view.shape.length - result.length;
  const isPacked = view.packedAxis === ownAxis && view.shape[ownAxis] === result[columnAxis];
  return {
    pointer: view.pointer,
    dtype: floatTypeOf(view),
    ...axes.split(strides),
    columnStride: isPacked ? undefined : strides[columnAxis],
  };
}

function table(resources: Resources, weights: Weights, channels: number): Pointer {
  return resources.constant(weights, `table ${channels}`, 4 * (channels + COLUMN_SLACK), () => {
    const [values, padded] = [weights.floats(), new Float32Array(channels + COLUMN_SLACK)];
    if (values.length === 1) padded.fill(values[0]);
    else padded.set(values);
    return padded;
  });
}

/** A convolution's bias and the step's epilogue. */
export function describeAdjustment(
  { step, view }: Pick<GemmStep, "step" | "view">,
  axes: SinkAxes,
  resources: Resources,
): Adjustment {
  const { columnAxis, groupColumns, isRagged, spread } = axes;
  const [{ shape }] = step.anchor.outputs;
  const bias: BoundValue | undefined = step.anchor.inputs[2];
  const alongColumns = (stride: number): number[] => shape.map((_, axis) => (axis === columnAxis ? stride : 0));
  const tabulated = (weights: Weights): Addressed => {
    const { batchStrides } = axes.split(alongColumns(1));
    return {
      pointer: table(resources, weights, shape[columnAxis]),
      dtype: "float32",
      batchStrides,
      rowStrides: undefined,
      isTable: true,
    };
  };
  const operand = (value: BoundValue): Addressed => {
    const constant = columnConstant(value, shape.length, columnAxis);
    return constant ? tabulated(constant) : addressed(view(value), shape, axes);
  };
  const variableBias = (values: View): Addressed =>
    addressed({ ...values, packedAxis: undefined }, shape, axes, alongColumns(values.strides[0]));
  return {
    bias: bias && (bias.constant ? tabulated(bias.constant) : variableBias(view(bias))),
    expr: step.epilogue?.expr,
    operands: step.epilogue?.operands.slice(1).map(operand) ?? [],
    channels: groupColumns,
    isRagged,
    spread,
  };
}

export function describeSink(
  gemm: Pick<GemmStep, "step" | "view" | "output" | "pooled">,
  axes: SinkAxes,
): Pick<Layer, "sink" | "sinkBytes"> {
  const { output, step } = gemm;
  const [{ optShape }] = step.anchor.outputs;
  const large =
    step.epilogue?.operands.slice(1).filter((value) => elementCount(value.optShape) > optShape[axes.columnAxis]) ?? [];
  return {
    sinkBytes: (bytesPerElement(output.dtype) * (1 + large.length)) / (gemm.pooled ? 4 : 1),
    sink: (resources) => ({
      ...describeAdjustment(gemm, axes, resources),
      output: addressed(output, output.shape, axes),
    }),
  };
}
