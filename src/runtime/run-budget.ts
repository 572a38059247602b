/** Bounds a run's memory and work by the data behind it, so that a small file on small inputs cannot ask for much. */
import { bytesPerElement } from "../base/dtype.js";
import { located } from "../base/errors.js";
import { checkLimit, limits } from "../base/limits.js";
import { elementCount } from "../base/tensor.js";
import type { Attributes, Graph, GraphKind } from "../graph/graph.js";
import { allGraphs, valuesOf } from "../graph/traverse.js";
import type { BoundType } from "../ops/definition.js";
import { definitionOf } from "../ops/registry.js";
import type { BoundNode, BoundValue } from "./backend.js";

/** Real networks' tensors stay below this multiple of their weights, plus a multiple of their inputs. */
const FREE_BYTES_PER_WEIGHT_BYTE = 64;

/** It takes weights to make many channels of an input. */
function freeBytesPerInputByte(weightBytes: number): number {
  return Math.min(2 ** 14, 64 + weightBytes / 32);
}

/** Backends hold narrow types as floats. A size that only data can tell counts as `unknownSize`. */
export function footprint({ dtype, shape }: BoundType, unknownSize = 0): number {
  let bytes = Math.max(bytesPerElement(dtype), Float32Array.BYTES_PER_ELEMENT);
  for (const size of shape) bytes *= Number.isNaN(size) ? unknownSize : size;
  return bytes;
}

/** A node on plain numbers. */
export interface SizedNode {
  readonly op: string;
  readonly name: string;
  readonly attrs: object;
  readonly inputs: readonly BoundType[];
  readonly outputs: readonly BoundType[];
}

export interface Cost {
  readonly operations: number;
  /** The most bytes of results that are alive at once, were nothing fused. */
  readonly peakBytes: number;
  /** The nodes that a refusal names: the one that works most, and the one at the peak. */
  readonly heaviest?: string;
  readonly fullest?: string;
}

export function flopsOf({ op, attrs, inputs, outputs }: Omit<SizedNode, "name">): number {
  return Number(definitionOf(op).flops?.(inputs, attrs as Attributes, outputs) ?? 0) || 0;
}

/** Its arithmetic or the elements that it writes, whichever is more. A size that only data can tell counts as none. */
export function operationsOf(node: SizedNode): number {
  return node.outputs.reduce((most, { shape }) => Math.max(most, elementCount(shape) || 0), flopsOf(node));
}

/** `kept` are the results that outlive the nodes. */
export function costOf(nodes: readonly BoundNode[], kept: readonly BoundValue[]): Cost {
  const cost: { -readonly [Key in keyof Cost]: Cost[Key] } = { operations: 0, peakBytes: 0 };
  const lastReaders = new Map<BoundValue, BoundNode>();
  for (const node of nodes) for (const input of node.inputs) lastReaders.set(input, node);
  for (const value of kept) lastReaders.delete(value);
  const alive = new Set<BoundValue>();
  let [bytes, mostOperations] = [0, 0];
  for (const node of nodes) {
    const operations = operationsOf(node);
    cost.operations += operations;
    if (operations > mostOperations) [mostOperations, cost.heaviest] = [operations, node.name];
    for (const output of node.outputs) {
      alive.add(output);
      bytes += footprint(output);
    }
    if (bytes > cost.peakBytes) [cost.peakBytes, cost.fullest] = [bytes, node.name];
    for (const input of node.inputs)
      if (lastReaders.get(input) === node && alive.delete(input)) bytes -= footprint(input);
  }
  return cost;
}

export function storedWeightBytes<K extends GraphKind>(graph: Graph<K>): number {
  const constants = allGraphs(graph).flatMap((each) => valuesOf(each).flatMap(({ constant }) => constant ?? []));
  return [...new Set(constants)].reduce((total, each) => total + (each.isGenerated ? 0 : each.byteLength), 0);
}

/** For random inputs of a size that the file alone dictates: unlike a user's data, they are ours to allocate. */
export function checkRandomInputs(inputs: readonly BoundType[], weightBytes: number): void {
  const bytes = inputs.reduce((total, input) => total + footprint(input), 0);
  const what = "the size in bytes of the random inputs, beyond what the weights account for,";
  checkLimit("randomInputBytes", bytes - FREE_BYTES_PER_WEIGHT_BYTE * weightBytes, what);
}

export class RunBudget {
  /** Both start below zero, by what the data earns. */
  private heldBytes: number;
  private operations: number;

  constructor(inputBytes: number, weightBytes: number) {
    this.heldBytes = -(freeBytesPerInputByte(weightBytes) * inputBytes + FREE_BYTES_PER_WEIGHT_BYTE * weightBytes);
    this.operations = -((inputBytes + weightBytes) ** 2);
  }

  /** Refuses work that would pass a limit, and otherwise counts it. */
  spend({ operations, peakBytes, heaviest, fullest }: Cost): void {
    this.operations += operations;
    const bytes = this.heldBytes + peakBytes;
    if (bytes <= limits.runBytes && this.operations <= limits.runOperations) return;
    const beyond = "beyond what its inputs and weights account for";
    located({ node: fullest }, () =>
      checkLimit("runBytes", bytes, `the size in bytes of the run's tensors, ${beyond},`),
    );
    located({ node: heaviest }, () =>
      checkLimit("runOperations", this.operations, `the number of operations in the run, ${beyond},`),
    );
  }

  /** For one node that runs by itself. No op finds more things than its largest input has elements. */
  spendOn(node: SizedNode): void {
    const most = Math.max(0, ...node.inputs.map(({ shape }) => elementCount(shape)));
    const peakBytes = node.outputs.reduce((total, output) => total + footprint(output, most), 0);
    this.spend({ operations: operationsOf(node), peakBytes, heaviest: node.name, fullest: node.name });
  }

  /** Counts results that the run keeps or, with a negative size, lets go. */
  hold(bytes: number): void {
    this.heldBytes += bytes;
  }
}
