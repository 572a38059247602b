/** Two matrix products with a softmax between them, as one kernel. */
import { invariant } from "../../../base/errors.js";
import { sameItems } from "../../../base/tensor.js";
import { type DeviceFacts, isAtLeast } from "../../../kernels/gpu/device.js";
import { attentionLaunch, attentionSharedBytes } from "../../../kernels/gpu/gemm/attention.js";
import { type Product, RUN } from "../../../kernels/gpu/gemm/product.js";
import type { Launch } from "../../../kernels/gpu/launch.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import type { AttentionStep, Choices, GemmStep, Resources } from "../step.js";
import { describeAdjustment, describeSink } from "./layer.js";
import { matrixAxes, matrixSource } from "./matmul.js";

/** A query's results stay in registers. */
const MOST_CHANNELS = 128;

function productOf({ anchor }: GemmStep["step"]): BoundNodeOf<"matmul"> {
  invariant(anchor.op === "matmul", "attention is made of matrix products");
  return anchor;
}

export function acceptsAttention(scores: GemmStep["step"], result: GemmStep["step"], facts: DeviceFacts): boolean {
  const { attrs, inputs, outputs } = productOf(scores);
  const [{ shape }] = result.anchor.outputs;
  const [keySize, valueSize] = [
    inputs[0].shape[inputs[0].shape.length - (attrs.transposeA ? 2 : 1)],
    shape[shape.length - 1],
  ];
  return (
    isAtLeast(facts.tier, "sm_75") &&
    sameItems(outputs[0].shape.slice(0, -1), shape.slice(0, -1)) &&
    Math.max(keySize, valueSize) <= MOST_CHANNELS &&
    attentionSharedBytes(keySize, valueSize) <= facts.sharedBytesPerBlock
  );
}

export function attentionChoices({ scores, result, view, output }: AttentionStep): Choices {
  const [first, second] = [scores, result].map(productOf);
  const [batch, [queries, columns]] = [first.outputs[0].shape.slice(0, -2), first.outputs[0].shape.slice(-2)];
  const launches = (resources: Resources): Launch[] => {
    const left = matrixSource(view(first.inputs[0]), first.attrs.transposeA ? -2 : -1, batch, batch.length);
    const keys = matrixSource(view(first.inputs[1]), first.attrs.transposeB ? -1 : -2, batch, batch.length);
    const values = matrixSource(view(second.inputs[1]), second.attrs.transposeB ? -2 : -1, batch, batch.length);
    const product: Product = { batch, rows: [queries], columns, left, isPooled: false };
    const adjustment = describeAdjustment({ step: scores, view }, matrixAxes(product, true), resources);
    const resultAxes = matrixAxes({ ...product, columns: values.channels }, values.channels % RUN !== 0);
    const sink = describeSink({ step: result, view, output }, resultAxes).sink(resources);
    return [attentionLaunch(resources.facts.tier, { scores: product, keys, adjustment, values, sink })];
  };
  return { layer: "attention", candidates: [{ name: "mma attention", launches }] };
}
