/** Attention, Einsum and embeddings. */
import * as dims from "../../../dims/index.js";
import type { CoreValue } from "../../../graph/graph.js";
import { attention, causalMask, maskScores } from "../../../ops/composite/attention.js";
import { einsum } from "../../../ops/composite/einsum.js";
import { alignToAxis, filled, sliceAxis, squeeze, unsqueeze } from "../../../ops/composite/shapes.js";
import { unsupported } from "../attributes.js";
import { countBelow, positionsAlong } from "./indexing.js";
import { allInputs, type Layer, type Operation, type Operations, since, sizeAt } from "./operation.js";

function scaledDotProduct({ b, x, attrs, inputs, input }: Layer): CoreValue {
  const [, , , mask, scale, sink] = inputs;
  if (sink) unsupported("an attention sink");
  const isCausal = attrs.flag("causal", false);
  const adjustScores = (scores: CoreValue): CoreValue => {
    const [queries, keys] = scores.shape.slice(-2);
    if (isCausal) return maskScores(b, scores, causalMask(b, queries, keys));
    // A scalar only holds the place in front of the scale.
    return mask && mask.shape.length > 0 ? maskScores(b, scores, mask) : scores;
  };
  return attention(b, x, input(1), input(2), { scale, adjustScores });
}

const isMean = ({ attrs }: Layer): boolean => attrs.choice("reduction", { sum: false, mean: true }, "sum");

function lookUp({ b, x, input }: Layer, weights: CoreValue | undefined): CoreValue {
  const rows = b.op("gather", [x, input(1)], { axis: 0 });
  return weights ? b.mul(rows, alignToAxis(b, weights, 0, rows.shape.length)) : rows;
}

function packedBags(layer: Layer): CoreValue {
  const { b, inputs } = layer;
  return squeeze(b, b.reduce(isMean(layer) ? "mean" : "sum", lookUp(layer, inputs[2]), [1]), [1]);
}

/** Adds each index's row to the bag that `owners` names. An empty bag gets the default row, or zeros. */
function fillBags(
  layer: Layer,
  owners: CoreValue,
  bags: dims.Dim,
  fallback?: CoreValue,
  weights?: CoreValue,
): CoreValue {
  const { b, x } = layer;
  const rank = b.check.rank(x, 1, Number.POSITIVE_INFINITY, "the table");
  for (const list of [owners, layer.input(1)]) b.check.rank(list, 1, 1, "the indices and their bags");
  const add = (terms: CoreValue): CoreValue =>
    b.op("scatterND", [filled(b, terms.shape.with(0, bags), 0, x.dtype), unsqueeze(b, owners, [1]), terms], {
      reduction: "add",
    });
  const counts = alignToAxis(b, add(filled(b, owners.shape, 1, x.dtype)), 0, rank);
  const sums = add(lookUp(layer, weights));
  const result = isMean(layer) ? b.div(sums, b.map("max", counts, 1)) : sums;
  if (!fallback) return result;
  const index = b.reshape(fallback, []);
  const usesDefault = b.map("and", b.map("equal", counts, 0), b.map("lessOrEqual", 0, index));
  return b.map("where", usesDefault, b.op("gather", [x, index], { axis: 0 }), result);
}

function offsetBags(opset: number): Operation {
  return since(opset, (layer) => {
    const { b, inputs, input } = layer;
    b.check.rank(input(2), 1, 1, "the offsets");
    const [bags] = input(2).shape;
    // A spare first bag takes the indices in front of the first offset.
    const owners = countBelow(b, positionsAlong(b, input(1), 0), b.cast(input(2), "int64"), true);
    return sliceAxis(b, fillBags(layer, owners, dims.add(bags, 1), inputs[3], inputs[4]), 0, 1, bags);
  });
}

export const TRANSFORMERS: Operations = {
  ScaledDotProductAttention: since(13, scaledDotProduct),
  Einsum: since(7, (layer) => einsum(layer.b, layer.attrs.text("equation"), allInputs(layer))),
  EmbeddingBagPackedSum: since(3, packedBags),
  EmbeddingBagPacked: since(15, packedBags),
  EmbeddingBagOffsetsSum: offsetBags(3),
  EmbeddingBagOffsets: offsetBags(15),
  EmbeddingSegmentsSum: since(3, (layer) => {
    const { inputs, input } = layer;
    return fillBags(layer, input(2), sizeAt(layer, 3), inputs[4], inputs[5]);
  }),
};
