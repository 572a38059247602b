import { fitsHalves, narrowToHalves } from "../base/half.js";
import { Weights } from "../base/weights.js";
import * as edit from "../graph/edit.js";
import type { CoreNode } from "../graph/graph.js";
import { allGraphs, isOutput } from "../graph/traverse.js";
import { type PlanData, precisionOf } from "./plan.js";

function asHalves(weights: Weights): Weights | undefined {
  const values = weights.floats();
  if (!fitsHalves(values)) return undefined;
  return Weights.fromTensor({ dtype: "float16", shape: weights.shape, data: narrowToHalves(values) }).as("float32");
}

/**
 * Reads every constant, so that the plan needs the model's files no more, and missing weights fail now. The weights of
 * fp16 convolutions and matrix products are stored as halves, unless half's range would damage them.
 */
export function storeWeights(plan: PlanData): void {
  for (const graph of allGraphs(plan.graph)) {
    for (const value of graph.constants) {
      const { dtype, storedDType, shape, bytes } = value.constant as Weights;
      const read = Weights.fromBytes(storedDType, shape, bytes()).as(dtype);
      const isHalfOperand = (node: CoreNode): boolean =>
        ["conv", "convTranspose", "matmul"].includes(node.op) &&
        node.inputs.lastIndexOf(value) === 1 &&
        precisionOf(plan, node.sources).precision === "fp16";
      const narrows =
        storedDType === "float32" &&
        dtype === "float32" &&
        !isOutput(value) &&
        [...value.consumers].every(isHalfOperand);
      edit.setConstant(value, (narrows && asHalves(read)) || read);
    }
  }
}
