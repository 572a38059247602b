/** Layers that slide a window, and the fully connected layer. */

import { KilnError } from "../../base/errors.js";
import * as dims from "../../dims/index.js";
import type { Attributes, CoreValue } from "../../graph/graph.js";
import { invalid } from "../../ops/definition.js";
import { meaningOf } from "../checks.js";
import { PaddingMode, PoolingType } from "../enums.js";
import { AddedLayer } from "../layer.js";
import type { LayerBuilder } from "../layer-builder.js";
import type { Dims, WeightsLike } from "../weights.js";

function noKernel(): never {
  throw new KilnError("MISSING_WEIGHTS", "the kernel is empty");
}

export abstract class WindowLayer extends AddedLayer {
  strideNd: Dims = [];
  prePadding: Dims = [];
  postPadding: Dims = [];
  paddingMode: PaddingMode = "EXPLICIT_ROUND_DOWN";

  get stride(): Dims {
    return this.strideNd;
  }

  set stride(sizes: Dims) {
    this.strideNd = sizes;
  }

  get paddingNd(): Dims {
    return this.prePadding;
  }

  set paddingNd(sizes: Dims) {
    [this.prePadding, this.postPadding] = [sizes, sizes];
  }

  get padding(): Dims {
    return this.paddingNd;
  }

  set padding(sizes: Dims) {
    this.paddingNd = sizes;
  }

  /** @internal Gives every setting a value for each of the window's axes. */
  withDefaults(rank: number): this {
    return Object.assign(this, { strideNd: new Array(rank).fill(1), paddingNd: new Array(rank).fill(0) });
  }

  /** @internal ONNX's attributes for the window. With `padsToRoundUp`, further padding does the rounding. */
  protected geometry({ b }: LayerBuilder, window: Dims, padsToRoundUp: boolean): Attributes {
    const mode = meaningOf(PaddingMode, this.paddingMode, "paddingMode");
    const common = { kernel_shape: window, strides: this.strideNd };
    if (mode.startsWith("SAME")) return { ...common, auto_pad: mode };
    b.check.lengths(window.length, { prePadding: this.prePadding, postPadding: this.postPadding });
    const extra = (axis: number): number => (padsToRoundUp && mode.endsWith("UP") ? this.strideNd[axis] - 1 : 0);
    return { ...common, pads: [...this.prePadding, ...this.postPadding.map((pad, axis) => pad + extra(axis))] };
  }
}

/** Applies `op` to [batch, channels, ...window axes], where the input has any number of batch axes, or none. */
function overBatch({ b, x }: LayerBuilder, window: Dims, op: (x: CoreValue) => CoreValue): CoreValue {
  const batchRank = x.shape.length - window.length - 1;
  if (batchRank < 0) invalid(`a ${window.length}-D window needs an input of rank ${window.length + 1} or more`);
  const batch = x.shape.slice(0, batchRank);
  const y = op(b.reshape(x, [dims.product(batch), ...x.shape.slice(batchRank)]));
  return b.reshape(y, [...batch, ...y.shape.slice(1)]);
}

export abstract class FilterLayer extends WindowLayer {
  /** @internal */
  static override readonly weightRoles = { kernel: "KERNEL", bias: "BIAS" } as const;
  /** @internal */
  static override readonly mostInputs = 3;
  numOutputMaps = 0;
  numGroups = 1;
  kernelSizeNd: Dims = [];
  dilationNd: Dims = [];
  kernel: WeightsLike | null = null;
  bias: WeightsLike | null = null;

  get kernelSize(): Dims {
    return this.kernelSizeNd;
  }

  set kernelSize(sizes: Dims) {
    this.kernelSizeNd = sizes;
  }

  get dilation(): Dims {
    return this.dilationNd;
  }

  set dilation(sizes: Dims) {
    this.dilationNd = sizes;
  }

  /** @internal */
  override withDefaults(rank: number): this {
    return Object.assign(super.withDefaults(rank), { dilationNd: new Array(rank).fill(1) });
  }

  /** @internal */
  protected filter(layer: LayerBuilder, op: "Conv" | "ConvTranspose"): CoreValue {
    const { numOutputMaps: maps, numGroups: group, kernelSizeNd: window } = this;
    if (![maps, group, ...window].every((size) => Number.isSafeInteger(size) && size > 0) || maps % group !== 0)
      invalid("numOutputMaps, numGroups and the kernel's sizes must be positive, and the groups must divide the maps");
    const attrs = { ...this.geometry(layer, window, op === "Conv"), group, dilations: this.dilationNd };
    return overBatch(layer, window, (x) => {
      // Where the channels are a free size, the kernel's own size tells how many there are.
      const stored = (layer.weightCount("kernel") * group) / window.reduce((count, size) => count * size, maps);
      const channels = typeof x.shape[1] === "number" ? x.shape[1] : Math.floor(stored);
      const shape = op === "Conv" ? [maps, Math.ceil(channels / group)] : [channels, maps / group];
      const kernel = layer.inputs[1] ?? layer.weights("kernel", [...shape, ...window]) ?? noKernel();
      const bias = layer.inputs[2] ? layer.b.reshape(layer.inputs[2], [maps]) : layer.weights("bias", [maps]);
      return layer.onnx(op, [x, kernel, bias], attrs);
    });
  }
}

/** The kernel is [maps, channels / groups, ...window]. */
export class IConvolutionLayer extends FilterLayer {
  /** @internal */
  static override readonly layerType = "CONVOLUTION";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return this.filter(layer, "Conv");
  }
}

/** The kernel is [channels, maps / groups, ...window]. */
export class IDeconvolutionLayer extends FilterLayer {
  /** @internal */
  static override readonly layerType = "DECONVOLUTION";

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    return this.filter(layer, "ConvTranspose");
  }
}

export class IPoolingLayer extends WindowLayer {
  /** @internal */
  static override readonly layerType = "POOLING";
  declare type: PoolingType;
  windowSizeNd: Dims = [];
  blendFactor = 0;
  averageCountExcludesPadding = true;

  get windowSize(): Dims {
    return this.windowSizeNd;
  }

  set windowSize(sizes: Dims) {
    this.windowSizeNd = sizes;
  }

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const [{ b }, type] = [layer, meaningOf(PoolingType, this.type, "the pooling type")];
    const { windowSizeNd: kernel, paddingMode, blendFactor } = this;
    const [attrs, countPads] = [this.geometry(layer, kernel, false), !this.averageCountExcludesPadding];
    return overBatch(layer, kernel, (x) => {
      const pool = (kind: "max" | "average"): CoreValue => {
        if (paddingMode.startsWith("SAME"))
          return kind === "max"
            ? layer.onnx("MaxPool", [x], attrs)
            : layer.onnx("AveragePool", [x], { ...attrs, count_include_pad: +countPads });
        const rounding =
          paddingMode === "CAFFE_ROUND_UP" ? "ceilInside" : paddingMode.endsWith("UP") ? "ceil" : "floor";
        const window = { kernel, strides: this.strideNd, dilations: kernel.map(() => 1), rounding } as const;
        return b.op("pool", [x], { ...window, padsBegin: this.prePadding, padsEnd: this.postPadding, kind, countPads });
      };
      if (type !== "MAX_AVERAGE_BLEND") return pool(type === "MAX" ? "max" : "average");
      return b.add(b.mul(pool("max"), 1 - blendFactor), b.mul(pool("average"), blendFactor));
    });
  }
}

export class ILRNLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "LRN";
  windowSize = 1;
  alpha = 0;
  beta = 0;
  k = 1;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const { windowSize: size, alpha, beta, k: bias } = this;
    return overBatch(layer, [1, 1], (x) => layer.onnx("LRN", [x], { size, alpha, beta, bias }));
  }
}

/** Works on the last three axes, and gives [..., outputs, 1, 1]. */
export class IFullyConnectedLayer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "FULLY_CONNECTED";
  /** @internal */
  static override readonly weightRoles = { kernel: "KERNEL", bias: "BIAS" } as const;
  numOutputChannels = 0;
  kernel: WeightsLike | null = null;
  bias: WeightsLike | null = null;

  /** @internal */
  lower(layer: LayerBuilder): CoreValue {
    const [{ b }, count] = [layer, this.numOutputChannels];
    if (!(Number.isSafeInteger(count) && count > 0)) invalid("the number of outputs must be positive");
    return overBatch(layer, [1, 1], (x) => {
      const features = dims.product(x.shape.slice(1));
      const width = typeof features === "number" ? features : Math.floor(layer.weightCount("kernel") / count);
      const operands = [b.reshape(x, [x.shape[0], width]), layer.weights("kernel", [count, width]) ?? noKernel()];
      const product = layer.onnx("Gemm", [...operands, layer.weights("bias", [count])], { transB: 1 });
      return b.reshape(product, [x.shape[0], count, 1, 1]);
    });
  }
}
