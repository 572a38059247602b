import { isFloat } from "../../base/dtype.js";
import { located } from "../../base/errors.js";
import { byteSize, numbersOf } from "../../base/tensor.js";
import { Weights } from "../../base/weights.js";
import { allNumbers } from "../../dims/dim.js";
import type { CoreNode, CoreValue } from "../../graph/graph.js";
import type { BoundType } from "../../ops/definition.js";
import { FoldingBudget } from "../../ops/folding-budget.js";
import { evaluateNode, isSelfContained } from "../../ops/knowledge.js";
import type { Rule } from "../rule.js";

/** The number in a constant of one element. */
export function scalarOf(value: CoreValue): number | undefined {
  return value.constant?.elementCount === 1 ? numbersOf(value.constant.tensor())[0] : undefined;
}

/** The result where it can share the input's bytes. */
function asView({ op, inputs: [input], outputs: [output] }: CoreNode): Weights | undefined {
  const weights = input?.constant;
  if (op === "reshape") return weights?.reshaped(output.shape as readonly number[]);
  const widens =
    op === "cast" && weights?.dtype === "float16" && weights.storedDType === "float16" && isFloat(output.dtype);
  return widens ? weights.as(output.dtype) : undefined;
}

/** Past this, a constant is cheaper to make when it is needed than to store. */
const LARGEST_EXPANSION = 2 ** 20;
/** A cast or a dequantisation adds at most this many bytes to each stored one, so the file's own size bounds it. */
const MOST_WIDENING = 7;

/** Computes nodes whose inputs are all constants, except those of the ops in `keep`. */
export function foldConstants(keep: readonly string[]): Rule {
  const budget = new FoldingBudget();
  return {
    name: "fold constants",
    root: "any",
    apply(node, b) {
      const inputs = node.inputs.flatMap((input) => input.constant ?? []);
      if (inputs.length < node.inputs.length || keep.includes(node.op)) return "an input is not constant";
      if (!isSelfContained(node) || !node.outputs.every((output) => allNumbers(output.shape)))
        return "it depends on sizes";
      if (node.inputs.some((input) => input.graph !== node.graph) && node.op === "reshape")
        return "it brings a value into a body";
      const view = asView(node);
      if (view) return { results: [b.constant(view)] };

      const bytesOf = (types: readonly BoundType[]): number => types.reduce((total, type) => total + byteSize(type), 0);
      const growth = bytesOf(node.outputs as readonly BoundType[]) - bytesOf(inputs);
      if ((growth > MOST_WIDENING * bytesOf(inputs) && growth > LARGEST_EXPANSION) || !budget.allows(node))
        return "the result is too large";
      budget.charge(node);
      const results = located({ node: node.name }, () =>
        evaluateNode(
          node,
          inputs.map((weights) => weights.tensor()),
        ),
      );
      return { results: results.map((tensor) => b.constant(budget.computed(Weights.fromTensor(tensor)))) };
    },
  };
}
