/** What the first and last ops of a plan tell about its input and outputs. */
import { dataOf } from "../api/plan.js";
import { numbersOf } from "../base/tensor.js";
import type { CoreValue } from "../graph/graph.js";
import { allNodes } from "../graph/traverse.js";
import type { Plan } from "../index.js";
import { isOp } from "../ops/infer.js";

const MOVES: readonly string[] = ["reshape", "transpose", "cast", "slice"];

/** The op or function that computes the first (0) or last (-1) part of a value, whatever moves it afterwards. */
function sourceOfPart(whole: CoreValue, part: 0 | -1): string | undefined {
  for (let value = whole; ; ) {
    if (value.dtype === "int32" || value.dtype === "int64") return "indices";
    const node = value.producer;
    if (!node) return undefined;
    if (isOp(node, "pointwise")) return node.attrs.fn;
    if (isOp(node, "softmax") && node.attrs.log) return "logSoftmax";
    if (node.op !== "concat" && !MOVES.includes(node.op)) return node.op;
    value = node.inputs[node.op === "concat" && part === -1 ? node.inputs.length - 1 : 0];
  }
}

/**
 * What computes an output's first and last part: "sigmoid", "softmax", "conv" and so on. Wide integers are
 * "indices", also once they are cast to floats, as the results of Caffe's ArgMax are.
 */
export interface Ending {
  readonly first?: string;
  readonly last?: string;
}

export function endingOf(plan: Plan, output: string): Ending {
  const value = dataOf(plan).graph.outputs.find(({ name }) => name === output)?.value;
  return value ? { first: sourceOfPart(value, 0), last: sourceOfPart(value, -1) } : {};
}

/** Whether the graph starts by shifting or shrinking its input so much that it must expect pixels from 0 to 255. */
export function normalisesItself(plan: Plan, input: string): boolean {
  const { graph } = dataOf(plan);
  let value = graph.inputs.find(({ name }) => name === input);
  for (const node of allNodes(graph)) {
    if (!value || !node.inputs.includes(value)) continue;
    if (MOVES.includes(node.op)) {
      [value] = node.outputs;
      continue;
    }
    const constant = node.inputs.find((each) => each.constant)?.constant;
    if (!constant || !isOp(node, "pointwise")) return false;
    const size = Math.abs(numbersOf(constant.tensor())[0]);
    return node.attrs.fn === "mul" ? size < 1 / 16 : ["add", "sub", "div"].includes(node.attrs.fn) && size > 16;
  }
  return false;
}
