import { checkLimit, limits } from "../base/limits.js";
import { elementCount, type Shape } from "../base/tensor.js";
import type { Weights } from "../base/weights.js";
import type { CoreNode } from "../graph/graph.js";
import { definitionOf } from "./registry.js";

/** The reference computes in doubles, whatever the dtype. */
const BYTES_PER_ELEMENT = 8;
const FLOPS_PER_BYTE = 4;
/** How often over a model's stored weights may be rewritten for free, as unpacking and dequantising them does. */
const FREE_PASSES = 64;
const [FREE_ELEMENTS, MOST_GROWTH] = [2 ** 21, 8];

/** The memory and time that computing a model's constants takes, beyond a multiple of what its files hold. */
export class FoldingBudget {
  private spent = 0;
  private storedElements = 0;
  /** By the accessor of their bytes, which views share. */
  private readonly known = new WeakSet<Weights["bytes"]>();

  /** Whether to fold a node that could wait for the run. Its sizes are all numbers. */
  allows(node: CoreNode): boolean {
    const isAffordable = this.totalWith(node) <= limits.foldedBytes;
    // A plan's constants count as stored when an engine folds again, so they must stay in proportion to the file's.
    const mostElements = Math.max(FREE_ELEMENTS, MOST_GROWTH * this.storedElements);
    return isAffordable && node.outputs.every(({ shape }) => elementCount(shape as Shape) <= mostElements);
  }

  /** Refuses a node that would pass the limit. */
  charge(node: CoreNode): void {
    const total = this.totalWith(node);
    checkLimit("foldedBytes", total, "the cost in bytes of computing the model's constants");
    this.spent = total;
  }

  /** A result that becomes a constant earns nothing when it is read in turn. */
  computed(weights: Weights): Weights {
    this.known.add(weights.bytes);
    return weights;
  }

  private totalWith({ op, inputs, attrs, outputs }: CoreNode): number {
    for (const { constant } of inputs) {
      if (!constant || constant.isGenerated || this.known.has(constant.bytes)) continue;
      this.known.add(constant.bytes);
      this.storedElements += constant.elementCount;
      this.spent -= FREE_PASSES * BYTES_PER_ELEMENT * constant.elementCount;
    }
    const [read, written] = [inputs, outputs].map((values) =>
      values.reduce((total, { shape }) => total + elementCount(shape as Shape), 0),
    );
    const flops = Math.max(read, Number(definitionOf(op).flops?.(inputs, attrs, outputs) ?? 0));
    return this.spent + BYTES_PER_ELEMENT * written + Math.ceil(flops / FLOPS_PER_BYTE);
  }
}
