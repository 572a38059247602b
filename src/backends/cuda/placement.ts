/** Looks ahead, so that each step writes its result as and where its readers need it. */
import { sameItems } from "../../base/tensor.js";
import { channelsLast, type Layout, rowMajor } from "../../kernels/gpu/layout.js";
import type { BoundValue } from "../../runtime/backend.js";
import type { FusedStep } from "../common/fusion.js";
import { reserveConcat } from "./ops/concat.js";
import { skipsGaps } from "./ops/convolution.js";
import { passHomeBack } from "./ops/movement.js";
import type { Planner } from "./planner.js";

type Readers = ReadonlyMap<BoundValue, readonly FusedStep[]>;

const WORK_CHANNELS_LAST = ["conv", "convTranspose", "pool", "lrn", "gridSample", "roiPool", "roiAlign"];
/** `undefined` stands for a step without an anchor: a map. */
const KEEP_THEIR_LAYOUT = [
  undefined,
  "concat",
  "pad",
  "resize",
  "slice",
  "cast",
  "normalize",
  "quantize",
  "dequantize",
];

export function readersOf(steps: readonly FusedStep[]): Readers {
  const readers = new Map<BoundValue, FusedStep[]>();
  for (const step of steps) {
    for (const input of step.inputs) if (!readers.get(input)?.push(step)) readers.set(input, [step]);
  }
  return readers;
}

/** From the last step to the first, so that the first reader of a value has its way. */
export function gatherWishes({ wishes }: Planner, steps: readonly FusedStep[], outputs: readonly BoundValue[]): void {
  for (const output of outputs) wishes.set(output, rowMajor(output.shape));
  for (const { anchor, inputs, outputs: results } of steps.toReversed()) {
    const [result] = results;
    const wish = wishes.get(result);
    if (anchor?.op === "matmul") {
      for (const input of anchor.inputs) wishes.set(input, rowMajor(input.shape, true));
    } else if (anchor && WORK_CHANNELS_LAST.includes(anchor.op)) {
      const alike = inputs.filter(
        (input) =>
          input === anchor.inputs[0] || (!anchor.inputs.includes(input) && sameItems(input.shape, result.shape)),
      );
      for (const input of alike) wishes.set(input, channelsLast(input.shape));
    } else if (wish?.padded && KEEP_THEIR_LAYOUT.includes(anchor?.op)) {
      for (const input of inputs) if (input.shape.length === result.shape.length) wishes.set(input, wish);
    }
  }
}

/** Gives each Concat its place, and offers its parts' producers theirs within it, also through reshapes and transposes. */
export function offerHomes(planner: Planner, steps: readonly FusedStep[], outputs: readonly BoundValue[]): void {
  const readers = readersOf(steps);
  const transposed = new Set(steps.flatMap(({ anchor }) => (anchor?.op === "transpose" ? anchor.outputs : [])));
  const images = new Set<BoundValue>();
  for (const { anchor, inputs, outputs: results } of steps) {
    const follows = KEEP_THEIR_LAYOUT.includes(anchor?.op) && inputs.some((input) => images.has(input));
    if (follows || (anchor && WORK_CHANNELS_LAST.includes(anchor.op))) images.add(results[0]);
  }
  for (const { anchor } of steps.toReversed()) {
    const [input] = anchor?.inputs ?? [];
    if (anchor && readers.get(input)?.length === 1) passHomeBack(planner, anchor, transposed.has(input));
    if (anchor?.op !== "concat") continue;
    const [result] = anchor.outputs;
    const natural: Layout = images.has(result) ? channelsLast(result.shape) : rowMajor(result.shape);
    const own = readers.get(result) ?? [];
    const allowsGaps = own.length > 0 && !outputs.includes(result) && own.every((step) => skipsGaps(step, result));
    reserveConcat(planner, anchor, planner.wishes.get(result) ?? natural, allowsGaps);
  }
}
