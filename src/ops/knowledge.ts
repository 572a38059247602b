import { isFloat } from "../base/dtype.js";
import { allocateTensor, elementCount, type Tensor } from "../base/tensor.js";
import { allNumbers, type Dim } from "../dims/dim.js";
import type { Attributes, CoreNode, CoreValue } from "../graph/graph.js";
import { type Contents, contentsOfTensor, MOST_CONTENTS, type Operand, propagateContents, whole } from "./contents.js";
import type { BoundType, TensorType } from "./definition.js";
import { FoldingBudget } from "./folding-budget.js";
import { isOp, symbolsInAttributes } from "./infer.js";
import { definitionOf } from "./registry.js";

const isSmall = (type: TensorType): type is BoundType =>
  allNumbers(type.shape) && elementCount(type.shape) <= MOST_CONTENTS;

/** Whether the reference can compute the node from its inputs alone, with no size to bind and no body to run. */
export function isSelfContained({ op, attrs }: CoreNode): boolean {
  const { run, defines } = definitionOf(op);
  return run !== undefined && defines === undefined && symbolsInAttributes(attrs).size === 0;
}

/** Runs a self-contained node on the reference. */
export function evaluateNode(node: CoreNode, inputs: readonly Tensor[]): Tensor[] {
  const outputs = node.outputs as readonly BoundType[];
  // The other axes of an empty tensor may be of any length, and a reference would walk them.
  if (outputs.every(({ shape }) => shape.includes(0)))
    return outputs.map(({ dtype, shape }) => allocateTensor(dtype, shape));
  return [definitionOf(node.op).run?.(inputs, node.attrs, outputs) ?? []].flat();
}

/** What is known of values while a graph is built. Nothing is computed from constants until someone asks. */
export class Knowledge {
  private readonly budget = new FoldingBudget();
  private readonly computable = new WeakSet<CoreValue>();
  private readonly computed = new WeakMap<CoreValue, Tensor>();
  private readonly symbolic = new WeakMap<CoreValue, Contents>();

  isConstant(value: CoreValue): boolean {
    return value.constant !== undefined || this.computable.has(value);
  }

  learn(node: CoreNode, contents: Contents | undefined): void {
    if (contents) this.symbolic.set(node.outputs[0], contents);
    else if (isOp(node, "fromDims")) this.symbolic.set(node.outputs[0], node.attrs.values.map(whole));
    if (!node.inputs.every((input) => this.isConstant(input)) || !isSelfContained(node)) return;
    for (const output of node.outputs) this.computable.add(output);
  }

  constantOf(wanted: CoreValue): Tensor | undefined {
    if (!this.isConstant(wanted)) return undefined;
    const read = (value: CoreValue): Tensor => (value.constant?.tensor() ?? this.computed.get(value)) as Tensor;
    const isPending = (value: CoreValue): boolean => !value.constant && !this.computed.has(value);
    for (const stack = [wanted]; stack.length > 0; ) {
      const value = stack[stack.length - 1];
      const node = isPending(value) ? value.producer : undefined;
      const missing = node?.inputs.filter(isPending) ?? [];
      if (missing.length > 0) {
        for (const input of missing) stack.push(input);
        continue;
      }
      stack.pop();
      if (!node) continue;
      this.budget.charge(node);
      for (const [i, result] of evaluateNode(node, node.inputs.map(read)).entries())
        this.computed.set(node.outputs[i], result);
    }
    return read(wanted);
  }

  /** For each element of a small tensor, its dim where that is known. */
  dimsOf(value: CoreValue): (Dim | undefined)[] | undefined {
    return this.operandOf(value)?.contents.map((element) => (element?.below === 1 ? element.above : undefined));
  }

  /** The contents that a new node's result would have, where symbols flow into it. */
  predict(
    op: string,
    inputs: readonly CoreValue[],
    attrs: Attributes,
    outputs: readonly TensorType[],
  ): Contents | undefined {
    const [output] = outputs;
    if (outputs.length !== 1 || !isSmall(output) || !inputs.every(isSmall)) return undefined;
    if (!inputs.some((input) => this.symbolic.has(input)) && op !== "concat") return undefined;
    if (inputs.every((input) => this.isConstant(input)) || symbolsInAttributes(attrs).size > 0) return undefined;
    if (isFloatData(inputs, this.symbolic)) return undefined;
    const contents = propagateContents(
      op,
      inputs.flatMap((input) => this.operandOf(input) ?? []),
      attrs,
      output,
    );
    return contents?.some((element) => element !== undefined) ? contents : undefined;
  }

  private operandOf(value: CoreValue): Operand | undefined {
    if (!isSmall(value)) return undefined;
    const constant = this.constantOf(value);
    const unknown = new Array<undefined>(elementCount(value.shape)).fill(undefined);
    const contents = this.symbolic.get(value) ?? (constant ? contentsOfTensor(constant) : unknown);
    return { dtype: value.dtype, shape: value.shape, contents };
  }
}

/** Floats into which no symbol flows are weights or data. Their values must not be baked in, or a refit would miss them. */
function isFloatData(inputs: readonly CoreValue[], symbolic: WeakMap<CoreValue, Contents>): boolean {
  return inputs.every((input) => isFloat(input.dtype) && !symbolic.has(input));
}
