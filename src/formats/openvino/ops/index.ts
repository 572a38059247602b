import { KilnError } from "../../../base/errors.js";
import type { Node } from "../../../graph/graph.js";
import type { Lowering } from "../../format.js";
import { AttributeReader } from "../attributes.js";
import { keptOfNode } from "../kept.js";
import { CONTROL } from "./control.js";
import { CONVOLUTION } from "./convolution.js";
import { DECODING } from "./decoding.js";
import { DETECTION } from "./detection.js";
import { DETECTRON } from "./detectron.js";
import { ELEMENTWISE } from "./elementwise.js";
import { IMAGES } from "./images.js";
import { INDEXING } from "./indexing.js";
import { INTERPOLATION } from "./interpolation.js";
import { MOVEMENT } from "./movement.js";
import { NORMALIZATION } from "./normalization.js";
import type { Layer, Operations } from "./operation.js";
import { POOLING } from "./pooling.js";
import { PRIORS } from "./priors.js";
import { RECURRENT } from "./recurrent.js";
import { REDUCTION } from "./reduction.js";
import { SHAPES } from "./shapes.js";
import { SIGNAL } from "./signal.js";
import { SUPPRESSION } from "./suppression.js";
import { TRANSFORMERS } from "./transformers.js";

const NEWEST_OPSET = 17;

/** What early converters wrote as the version of operations that joined an opset later, with their first meaning. */
const PROVISIONAL_SETS = ["experimental", "extension"];

const OPERATIONS: Operations = {
  ...ELEMENTWISE,
  ...CONVOLUTION,
  ...POOLING,
  ...INTERPOLATION,
  ...NORMALIZATION,
  ...REDUCTION,
  ...SHAPES,
  ...MOVEMENT,
  ...INDEXING,
  ...CONTROL,
  ...DETECTRON,
  ...IMAGES,
  ...SIGNAL,
  ...TRANSFORMERS,
  ...RECURRENT,
  ...DETECTION,
  ...PRIORS,
  ...SUPPRESSION,
  ...DECODING,
};

/** OpenVINO matches types in any case: files have ReLU, Relu, SoftMax and Softmax. */
const BY_TYPE = new Map(
  Object.entries(OPERATIONS).map(([name, operation]) => [name.toLowerCase(), { name, ...operation }]),
);

/** The type as the table of operations spells it. */
export function canonicalType(type: string): string {
  return BY_TYPE.get(type.toLowerCase())?.name ?? type;
}

export function firstOpsetOf(type: string): number | undefined {
  return BY_TYPE.get(type.toLowerCase())?.since;
}

/** Every operation that can be built, by name, with the first opset that has it. */
export function supportedIrOperations(): { name: string; since: number }[] {
  const structural = ["Parameter", "Const", "Result"].map((name) => ({ name, since: 1 }));
  const computed = Object.entries(OPERATIONS).map(([name, { since }]) => ({ name, since }));
  return [...structural, ...computed].sort((a, b) => a.name.localeCompare(b.name, "en"));
}

const STATEFUL = /^(ReadValue|Assign|Memory)$/i;

function statefulModel(): KilnError {
  return new KilnError("UNSUPPORTED_FEATURE", "state that lasts from one run to the next is not implemented", {
    hint: "Export the model with its state as inputs and outputs.",
  });
}

export function loweringOf(node: Node): Lowering | undefined {
  const refusal = keptOfNode(node).refusal ?? (STATEFUL.test(node.op) ? statefulModel() : undefined);
  if (refusal) {
    return () => {
      throw refusal;
    };
  }
  const operation = BY_TYPE.get(node.op.toLowerCase());
  const opset = node.version ?? operation?.since ?? 1;
  if (!operation || opset > NEWEST_OPSET || (node.domain && !PROVISIONAL_SETS.includes(node.domain))) return undefined;
  return (context) => {
    const attrs = new AttributeReader(node.attrs);
    const layer: Layer = { ...context, attrs, opset, x: context.input(0) };
    const results = operation.lower(layer);
    // Hints for OpenVINO's own kernels.
    attrs.ignore("PrimitivesPriority", "alt_width");
    attrs.finish();
    return results;
  };
}
