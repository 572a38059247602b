/** From symbols to numbers. Shapes are inferred again on the numbers, so no backend depends on the symbolic algebra. */
import { KilnError, located } from "../base/errors.js";
import { checkLimit } from "../base/limits.js";
import { allocateTensor, byteSize, elementCount, formatShape, type Shape, type Tensor } from "../base/tensor.js";
import { Weights } from "../base/weights.js";
import { asSymbol, type Bindings, type Dim, evaluate } from "../dims/dim.js";
import type { Attributes, CoreNode, CoreValue } from "../graph/graph.js";
import type { BoundType } from "../ops/definition.js";
import { bindAttributes, checksFor, inferTypes } from "../ops/infer.js";
import { definitionOf } from "../ops/registry.js";
import { type PlanData, precisionOf } from "../plan/plan.js";
import type { BoundNode, BoundValue } from "./backend.js";
import { type Cost, costOf, operationsOf, type RunBudget } from "./run-budget.js";
import type { Stage } from "./stages.js";

/**
 * Gives each symbol in `declared` that has no value yet the size that stands in its place, and checks all else.
 * Returns the first axis that does not fit, with what it needs.
 */
export function unify(
  declared: readonly Dim[],
  actual: ArrayLike<number>,
  bindings: Map<string, number>,
): string | undefined {
  if (declared.length !== actual.length) return `its rank must be ${declared.length}`;
  for (let axis = 0; axis < declared.length; axis++) {
    const size = actual[axis];
    const symbol = asSymbol(declared[axis]);
    if (symbol && !bindings.has(symbol.name)) {
      if (size < symbol.min) return `axis ${axis} is ${size}, and must be at least ${symbol.min}`;
      if (size > symbol.max) return `axis ${axis} is ${size}, and must be at most ${symbol.max}`;
      bindings.set(symbol.name, size);
      continue;
    }
    const needed = evaluate(declared[axis], bindings);
    if (needed !== size)
      return `axis ${axis} is ${size}, and must be ${needed}${symbol ? `, as ${symbol.name} is elsewhere` : ""}`;
  }
  return undefined;
}

/** Checks a node on numbers, and gives its attributes and result types. Sizes that the node itself defines are NaN. */
export function bindNode(
  node: CoreNode,
  inputs: readonly BoundType[],
  bindings: Bindings,
): { attrs: Attributes; outputs: BoundType[] } {
  return located({ node: node.name }, () => {
    const attrs = bindAttributes(node.attrs, bindings);
    const isOpen = definitionOf(node.op).defines !== undefined;
    const undecided = (): void => {
      throw new KilnError("INVALID_PLAN", "a size has no value");
    };
    // An op that defines symbols is checked with them still symbolic, since NaN would fail any check.
    const check = checksFor(() => node.name, isOpen ? () => {} : undecided);
    const types = inferTypes(node.op, inputs, isOpen ? bindAttributes(node.attrs, bindings, true) : attrs, check);
    const outputs = types.map(({ dtype, shape }) => ({ dtype, shape: shape.map((dim) => evaluate(dim, bindings)) }));
    for (const output of isOpen ? [] : outputs) {
      if (!output.shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
        throw new KilnError("SHAPE_MISMATCH", `the result would be ${formatShape(output.shape)}`);
      }
      checkLimit("tensorBytes", byteSize(output), () => `the size in bytes of the ${formatShape(output.shape)} result`);
    }
    return { attrs, outputs };
  });
}

const decoded = new WeakMap<Weights, Tensor>();

/** A constant that JavaScript reads on every run is widened or aligned only once. */
export function constantTensor({ constant }: { readonly constant?: Weights }): Tensor | undefined {
  if (constant && !decoded.has(constant)) decoded.set(constant, constant.tensor());
  return constant && decoded.get(constant);
}

export function runReference(
  node: { op: string; name: string; attrs: object },
  inputs: readonly Tensor[],
  outputs: readonly BoundType[],
): Tensor[] {
  return located({ node: node.name }, () =>
    [definitionOf(node.op).run?.(inputs, node.attrs as Attributes, outputs) ?? []].flat(),
  );
}

export interface BoundStage {
  /** Without the nodes whose results are empty or follow from the sizes alone: those results are constants. */
  readonly nodes: readonly BoundNode[];
  readonly inputs: readonly BoundValue[];
  readonly outputs: readonly BoundValue[];
  readonly cost: Cost;
}

/** What a stage needs to know of the run that meets it. */
export interface RunState {
  readonly bindings: Bindings;
  /** The input symbols at the profile's optimum. */
  readonly optimum: Bindings;
  readonly budget: RunBudget;
}

export function bindStage(
  stage: Stage,
  inputShapes: readonly Shape[],
  { bindings, optimum, budget }: RunState,
  plan: PlanData,
): BoundStage {
  const bound = new Map<CoreValue, BoundValue>();
  const define = (value: CoreValue, shape: Shape, contents?: Tensor): BoundValue => {
    const optShape = value.shape.map((dim, axis) => {
      const size = evaluate(dim, optimum);
      return size >= 1 ? size : shape[axis];
    });
    const constant = contents ? Weights.fromTensor(contents) : value.constant;
    const result = { name: value.name, dtype: value.dtype, shape, optShape, constant, varies: contents !== undefined };
    bound.set(value, result);
    return result;
  };
  const boundOf = (value: CoreValue): BoundValue => bound.get(value) ?? define(value, value.shape as Shape);
  const isEmpty = (type: BoundType): boolean => elementCount(type.shape) === 0;

  const inputs = stage.inputs.map((value, i) => define(value, inputShapes[i]));
  const nodes: BoundNode[] = [];
  let computedBytes = 0;
  for (const node of stage.nodes) {
    let operands = node.inputs.map(boundOf);
    const { attrs, outputs } = bindNode(node, operands, bindings);
    if (outputs.every(isEmpty) || operands.every((operand) => operand.constant || isEmpty(operand))) {
      const sized = { op: node.op, name: node.name, attrs };
      // A reshape shares its input's data.
      if (node.op !== "reshape") for (const output of outputs) computedBytes += byteSize(output);
      located({ node: node.name }, () =>
        checkLimit("foldedBytes", computedBytes, "the size in bytes of the constants that follow from the input sizes"),
      );
      budget.spend({
        operations: operationsOf({ ...sized, inputs: operands, outputs }),
        peakBytes: 0,
        heaviest: node.name,
      });
      const read = (operand: BoundValue): Tensor =>
        constantTensor(operand) ?? allocateTensor(operand.dtype, operand.shape);
      const results = outputs.every(isEmpty)
        ? outputs.map(({ dtype, shape }) => allocateTensor(dtype, shape))
        : runReference(sized, operands.map(read), outputs);
      for (const [i, value] of node.outputs.entries()) define(value, outputs[i].shape, results[i]);
      continue;
    }
    if (node.op === "concat") operands = operands.filter((operand) => !isEmpty(operand));
    const results = node.outputs.map((value, i) => define(value, outputs[i].shape));
    const { op, name, sources } = node;
    const { precision, pinned } = precisionOf(plan, sources);
    nodes.push({
      op,
      name,
      sources,
      attrs,
      inputs: operands,
      outputs: results,
      precision,
      pinned,
    } as unknown as BoundNode);
  }
  const outputs = stage.outputs.map(boundOf);
  return { nodes, inputs, outputs, cost: costOf(nodes, outputs) };
}
