/** Matrix products. With one constant matrix on the right, all leading axes are rows; otherwise they are the batch. */
import { elementCount, type Shape } from "../../../base/tensor.js";
import type { Weights } from "../../../base/weights.js";
import { flatStride, type Product, RUN, type Source } from "../../../kernels/gpu/gemm/product.js";
import type { View } from "../../../kernels/gpu/view.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import type { GemmStep } from "../step.js";
import { describeSink, floatTypeOf, type Layer, type SinkAxes, stridesOver, typicalShape } from "./layer.js";
import type { Filters } from "./packing.js";

function constantMatrix(weights: Weights, depth: number, columns: number, isTransposed: boolean): Filters {
  const [columnStride, depthStride] = isTransposed ? [depth, 1] : [1, columns];
  return {
    weights,
    key: `matmul ${isTransposed}`,
    columnStride,
    locate(column, offsets) {
      for (let i = 0; i < depth; i++) offsets[i] = column * columnStride + i * depthStride;
    },
  };
}

/** `depthAxis` is -1 or -2. The first `batchRank` of the `leading` axes are the batch. */
export function matrixSource(view: View, depthAxis: number, leading: Shape, batchRank: number): Source {
  const rank = view.shape.length;
  const outer = stridesOver(view, [...leading, ...view.shape.slice(-2)]).slice(0, -2);
  const channels = view.shape[rank + depthAxis];
  return {
    pointer: view.pointer,
    dtype: floatTypeOf(view),
    batchStrides: outer.slice(0, batchRank),
    rowStrides: [...outer.slice(batchRank), view.strides[rank - 3 - depthAxis]],
    window: [],
    channels,
    channelStride: view.strides[rank + depthAxis],
    pitch: channels,
    isPacked: view.packedAxis === rank + depthAxis,
  };
}

export function matrixAxes({ batch, rows, columns }: Product, isRagged: boolean): SinkAxes {
  return {
    columnAxis: batch.length + rows.length,
    groupColumns: columns,
    isRagged,
    split(strides) {
      const rowStrides = strides.slice(batch.length, -1);
      const flat = flatStride(rows, rowStrides);
      return {
        batchStrides: strides.slice(0, batch.length),
        rowStrides: flat === 0 ? undefined : (flat ?? rowStrides),
      };
    },
  };
}

export function describeMatmul(
  gemm: GemmStep,
  { attrs, inputs: [a, b], outputs: [result] }: BoundNodeOf<"matmul">,
): Layer {
  const leading = result.shape.slice(0, -2);
  const weights = elementCount(b.shape.slice(0, -2)) === 1 ? b.constant : undefined;
  const batchRank = weights ? 0 : leading.length;
  const [depthAxis, columnAxis] = [attrs.transposeA ? -2 : -1, result.shape.length - 1];
  const left = matrixSource(gemm.view(a), depthAxis, leading, batchRank);
  const productAt = (shape: Shape, depth: number): Product => ({
    batch: shape.slice(0, batchRank),
    rows: shape.slice(batchRank, -1),
    columns: shape[columnAxis],
    left: { ...left, channels: depth, pitch: depth },
    isPooled: false,
  });
  const product = productAt(result.shape, left.channels);
  const shapeOf = typicalShape(gemm);
  // A kernel for constant weights is made for their depth, and a constant may follow from the input shapes.
  const typicalDepth = weights ? left.channels : shapeOf(a)[a.shape.length + depthAxis];
  return {
    product,
    typical: productAt(shapeOf(result), typicalDepth),
    right: weights
      ? constantMatrix(weights, left.channels, product.columns, attrs.transposeB)
      : matrixSource(gemm.view(b), attrs.transposeB ? -1 : -2, leading, batchRank),
    // A variable's columns may change with the shape, and the kernel should not.
    ...describeSink(gemm, matrixAxes(product, !weights || product.columns % RUN !== 0)),
  };
}
