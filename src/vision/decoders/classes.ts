import { best, type Decoder, isProbability, labelled, rowOf, sigmoid, soleOutput } from "./decoder.js";

function softmax(logits: readonly number[]): number[] {
  if (logits.length === 1) return logits.map(sigmoid);
  const largest = logits.reduce((a, b) => Math.max(a, b));
  const powers = logits.map((logit) => Math.exp(logit - largest));
  const sum = powers.reduce((a, b) => a + b);
  return powers.map((power) => power / sum);
}

/** A quantised softmax ends in other ops, but still shows in its values. */
function isDistribution(values: readonly number[]): boolean {
  return values.every((value) => value >= 0) && Math.abs(values.reduce((a, b) => a + b) - 1) < 0.02;
}

export const classes: Decoder = {
  task: "classify",
  reads: "one output of N x classes, with a score for each",
  habit: {
    fit: "crop",
    cropFraction: 0.875,
    resize: "antialias",
    threshold: 0,
    top: 5,
    mean: [123.675, 116.28, 103.53],
    scale: [58.395, 57.12, 57.375],
  },
  isLoose: true,
  sizeFor: () => ({ width: 224, height: 224 }),
  fits(network) {
    const output = soleOutput(network);
    const sizes = output && output.first !== "indices" ? output.shape.slice(1) : [];
    return sizes.length > 0 && sizes.every((size) => size >= 1) && sizes.filter((size) => size > 1).length <= 1;
  },
  classes: ({ outputs }) => Math.max(...outputs[0].shape.slice(1)),
  decode({ outputs: [output], row, settings }) {
    const values = Array.from(rowOf(output, row));
    const scores = isProbability(output.last) || isDistribution(values) ? values : softmax(values);
    return {
      classes: best(
        scores.map((score, id) => labelled(settings, id, score)),
        settings,
      ),
    };
  },
};
