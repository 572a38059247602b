/** Stand-in weights, for timing a network of which there is only the prototxt. */
import { located } from "../../base/errors.js";
import { checkLimit } from "../../base/limits.js";
import { byteSize, elementCount, type Shape } from "../../base/tensor.js";
import { Weights } from "../../base/weights.js";
import * as edit from "../../graph/edit.js";
import type { SourceModel } from "../format.js";
import { lowerModel } from "../lower.js";
import { blobName } from "./extra.js";
import { absentSlot, type BlobSlot, filledFloats } from "./fillers.js";
import { bottomCount } from "./layer.js";
import { LAYER_TYPES } from "./layers/index.js";

/** Keeps activations of about one size from layer to layer, so that neither overflow nor denormals bend a timing. */
function valueRange({ node }: BlobSlot, shape: Shape): [low: number, high: number] {
  if (node.op === "BatchNorm" || node.op === "BN") return [0.5, 1.5];
  const bound = shape.length < 2 ? 0.1 : Math.sqrt(3 / elementCount(shape.slice(1)));
  return [-bound, bound];
}

function randomWeights(shape: Shape, [low, high]: readonly number[], seed: number): Weights {
  const step = (high - low) / 2 ** 32;
  const fill = (data: Float32Array): void => {
    // A 32-bit xorshift, whose state must not be zero.
    for (let i = 0, state = Math.imul(seed, 0x9e3779b1) | 1; i < data.length; i++) {
      state ^= state << 13;
      state ^= state >>> 17;
      state ^= state << 5;
      data[i] = low + (state >>> 0) * step;
    }
  };
  return Weights.deferred("float32", shape, () => filledFloats(shape, fill));
}

/** Gives every absent blob seeded random values, at the model's present input shapes. Returns how many there were. */
export function fillAbsentWeights(model: SourceModel, seed = 1): number {
  const absent = [...lowerModel(model, { diagnose: true }).core.constants].flatMap(({ constant, shape }) => {
    const slot = constant && absentSlot(constant);
    return slot ? { slot, shape: shape as Shape } : [];
  });
  let bytes = 0;
  for (const { slot, shape } of absent) {
    bytes += byteSize({ dtype: "float32", shape });
    located({ file: model.file, node: slot.node.name }, () =>
      checkLimit("randomWeightBytes", bytes, "the size in bytes of the random weights up to this layer"),
    );
  }
  for (const [i, { slot, shape }] of absent.entries()) {
    const { node, index } = slot;
    const weights = randomWeights(shape, valueRange(slot, shape), seed + 7919 * (i + 1));
    const position = bottomCount(node, LAYER_TYPES.get(node.op)) + index;
    edit.setInput(node, position, edit.addConstant(model.graph, blobName(node, index), weights));
  }
  return absent.length;
}
