/** What an added layer's lowering works with. */
import { type DType, isFloat, isInteger } from "../base/dtype.js";
import { KilnError } from "../base/errors.js";
import { formatShape } from "../base/tensor.js";
import type { Dim } from "../dims/dim.js";
import * as dims from "../dims/index.js";
import type { LoweringContext } from "../formats/format.js";
import { onnxFormat } from "../formats/onnx/index.js";
import { type Attributes, type CoreValue, Node, Value } from "../graph/graph.js";
import type { CoreBuilder } from "../ops/builder.js";
import { invalid } from "../ops/definition.js";
import { meaningOf } from "./checks.js";
import type { Dims } from "./weights.js";

/** The ONNX opset in whose operators added layers are expressed. */
export const OPSET = 20;

/** A list of numbers is an int64 constant. */
type Operand = CoreValue | Dims | undefined;

export class LayerBuilder {
  readonly b: CoreBuilder;

  constructor(
    readonly context: LoweringContext,
    readonly inputs: readonly (CoreValue | undefined)[],
    private readonly stored: ReadonlyMap<string, CoreValue>,
  ) {
    this.b = context.b;
  }

  /** The first input. */
  get x(): CoreValue {
    return this.input(0);
  }

  /** TensorRT's default for softmax, concatenation and scale: the C of CHW. */
  get channelAxis(): number {
    return Math.max(0, this.x.shape.length - 3);
  }

  input(index: number): CoreValue {
    return this.inputs[index] ?? invalid(`input ${index} is missing`);
  }

  /** The inputs from `start` on, with floats or integers of two widths widened alike. */
  promoted(start = 0): CoreValue[] {
    const inputs = this.inputs.slice(start).map((_, i) => this.input(start + i));
    const types = inputs.map(({ dtype }) => dtype);
    const wide: DType | undefined = types.every(isFloat) ? "float32" : types.every(isInteger) ? "int64" : undefined;
    return wide && new Set(types).size > 1 ? inputs.map((input) => this.b.cast(input, wide)) : inputs;
  }

  /** The weights in a property, given their shape and, by default, the first input's type. `undefined` if they are empty. */
  weights(property: string, shape: readonly Dim[], dtype: DType | null = this.x.dtype): CoreValue | undefined {
    const flat = this.stored.get(property);
    if (!flat) return undefined;
    const [given, needed] = [flat.shape[0], dims.product(shape)];
    if (typeof needed === "number" && needed !== given)
      throw new KilnError(
        "INVALID_WEIGHTS",
        `${property} has ${given} values, but ${formatShape(shape)} takes ${needed}`,
      );
    if (dtype && isFloat(flat.dtype) && !isFloat(dtype))
      invalid(`${property} holds floats, but the input is ${dtype}: cast the input to FLOAT first`);
    return this.b.reshape(this.b.cast(flat, dtype ?? flat.dtype), shape);
  }

  /** How many values a property's weights have. */
  weightCount(property: string): number {
    return (this.stored.get(property)?.shape[0] as number | undefined) ?? 0;
  }

  /** Indices in the type that the layer's `indicesType` asks for. */
  indices(values: CoreValue, dtype: DType): CoreValue {
    return this.b.cast(values, meaningOf({ int32: "int32", int64: "int64" } as const, dtype, "indicesType"));
  }

  /** The axes in a bit mask. */
  axesIn(mask: number): number[] {
    const rank = this.x.shape.length;
    if (!(Number.isInteger(mask) && mask > 0 && mask < 2 ** rank))
      invalid(`axes is a bit mask, and ${mask} is none for a tensor of rank ${rank}`);
    return [...this.x.shape.keys()].filter((axis) => mask & (1 << axis));
  }

  soleAxisIn(mask: number): number {
    const axes = this.axesIn(mask);
    return axes.length === 1 ? axes[0] : invalid(`the bit mask ${mask} must hold exactly one axis`);
  }

  /** The sizes in an input if that is set, and else those of a property. */
  sizes(index: number, fallback: Dims | null, what: string, least = 0): Dim[] {
    const input = this.inputs[index];
    if (input) return this.b.readDims(this.b.cast(input, "int64"), least);
    const isValid = Array.isArray(fallback) && fallback.every((size) => Number.isSafeInteger(size) && size >= least);
    return isValid ? [...fallback] : invalid(`${what} must be a list of whole numbers, or be given as input ${index}`);
  }

  /** The results of an ONNX operator. */
  onnxResults(op: string, operands: readonly Operand[], attrs: Attributes = {}, count = 1): CoreValue[] {
    const { context, b } = this;
    const { graph, name } = context.node;
    const outputs = Array.from({ length: count }, () => new Value(graph, name, undefined, undefined));
    const node = Object.assign(new Node(graph, "onnx", op, name), { attrs, version: OPSET, outputs });
    const inputs = operands.map((each) => (Array.isArray(each) ? b.vector(each, "int64") : (each as CoreValue)));
    const input = (index: number): CoreValue => inputs[index] ?? invalid(`input ${index} of ${op} is missing`);
    const lowering = onnxFormat.loweringOf(node, context.model) ?? invalid(`there is no operator ${op}`);
    return [lowering({ ...context, node, inputs, input })].flat() as CoreValue[];
  }

  onnx(op: string, operands: readonly Operand[], attrs?: Attributes): CoreValue {
    return this.onnxResults(op, operands, attrs)[0];
  }
}
