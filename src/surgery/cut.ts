/** Edits that turn computed tensors into inputs or constants, and that remove nodes with what hangs on them. */
import { KilnError } from "../base/errors.js";
import type { Weights } from "../base/weights.js";
import { asSymbol, type Dim, evaluate, symbol } from "../dims/dim.js";
import type { SourceModel } from "../formats/format.js";
import { type Lowered, namedShape } from "../formats/lower.js";
import * as edit from "../graph/edit.js";
import { type Graph, type Node, present, type Value } from "../graph/graph.js";
import { isOutput, removeDeadNodes } from "../graph/traverse.js";
import { inputSymbols } from "./declare.js";
import { removeIfUnused } from "./prune.js";
import { bindingsOfRanges } from "./ranges.js";

export function dropInputs(graph: Graph, dropped: (input: Value) => boolean): void {
  const inputs = graph.inputs.filter((input) => !dropped(input));
  if (inputs.length === graph.inputs.length) return;
  const ranges = Object.entries(graph.ranges ?? {}).filter(([name]) => inputs.some((input) => input.name === name));
  edit.updateGraph(graph, { inputs, ranges: ranges.length > 0 ? Object.fromEntries(ranges) : undefined });
}

export const isUnread = (value: Value): boolean => value.consumers.size === 0 && !isOutput(value);

/** Takes a value from its producer, which goes if that leaves it without a use, with all that served it alone. */
function detach(value: Value): void {
  const { producer, graph } = value;
  if (!producer) return;
  const spare = edit.newValue(graph, `${value.name}_unused`, { dtype: value.dtype, shape: value.shape });
  edit.setOutputs(
    producer,
    producer.outputs.map((output) => (output === value ? spare : output)),
  );
  removeIfUnused(spare);
}

export function makeConstant(value: Value, weights: Weights): void {
  detach(value);
  dropInputs(value.graph, (input) => input === value);
  edit.setConstant(value, weights);
}

/** Makes inputs of values, with their inferred types. Derived sizes get symbols of their own, and inherit ranges. */
export function makeInputs(graph: Graph, values: readonly Value[], lowered: Lowered): void {
  const taken = inputSymbols(lowered);
  const [min, opt, max] = (["min", "opt", "max"] as const).map((end) => bindingsOfRanges(graph.ranges, lowered, end));
  const symbols = new Map<string, Dim>();
  for (const value of values.filter((each) => !graph.inputs.includes(each))) {
    const core = lowered.values.get(value);
    const fresh = namedShape(value.name, core?.shape.map(() => null) ?? []);
    const shape = core?.shape.map((dim, axis) => {
      if (typeof dim === "number" || taken.has(asSymbol(dim)?.name ?? "")) return dim;
      if (!symbols.has(dim.key)) symbols.set(dim.key, symbol(`${asSymbol(fresh[axis])?.name}`));
      return symbols.get(dim.key) ?? null;
    });
    const [low, usual, high] = [min, opt, max].map((sizes) => core?.shape.map((dim) => evaluate(dim, sizes)) ?? []);
    const hasRange =
      `${low}` !== `${high}` && low.every((size, axis) => size <= usual[axis] && usual[axis] <= high[axis]);
    const ranges = hasRange ? { ...graph.ranges, [value.name]: { min: low, opt: usual, max: high } } : graph.ranges;
    detach(value);
    edit.setConstant(value, undefined);
    edit.updateValue(value, { dtype: core?.dtype ?? value.dtype, shape: shape ?? value.shape });
    edit.updateGraph(graph, { inputs: [...graph.inputs, value], ranges });
  }
}

/** Keeps what lies between the inputs and the outputs. An original input stays for as long as something needs it. */
export function extract(
  { graph, file }: SourceModel,
  inputs: readonly Value[],
  outputs: Graph["outputs"] | undefined,
  lowered: Lowered,
): void {
  if (outputs) edit.updateGraph(graph, { outputs });
  makeInputs(graph, inputs, lowered);
  removeDeadNodes(graph);
  const idle = inputs.find(isUnread);
  if (idle) {
    throw new KilnError("INVALID_EDIT", `no output depends on ${JSON.stringify(idle.name)}`, {
      file,
      hint: "Name inputs that lie before the outputs, and not before each other.",
    });
  }
  dropInputs(graph, isUnread);
}

/** Removes a node, and lets all that read its first result read its first input. */
export function bypassNode(node: Node): void {
  const [[input], [result, ...others]] = [present(node.inputs), present(node.outputs)];
  const used = others.find((other) => !isUnread(other)) ?? (input || !result || isUnread(result) ? undefined : result);
  if (used) {
    throw new KilnError("INVALID_EDIT", `nothing could stand in for its result ${JSON.stringify(used.name)}`, {
      node: node.name,
      op: node.op,
      hint: "Rewire that result first, or remove what follows the node too.",
    });
  }
  const operands = present(node.inputs);
  if (result && input) {
    // An output's name is a promise to callers, so the tensor that takes its place takes the name too.
    if (isOutput(result) && !isOutput(input) && !node.graph.inputs.includes(input) && input.graph === node.graph)
      edit.nameValue(input, result.name);
    edit.replaceUses(result, input);
  }
  edit.removeNode(node);
  for (const operand of operands) if (operand.constant) removeIfUnused(operand);
}

/** Removes a node and all that depends on it. Tensors that this leaves unread become outputs. */
export function removeDownstream(first: Node): void {
  const { graph } = first;
  const doomed = new Set([first]);
  for (const node of doomed) {
    for (let consumer of present(node.outputs).flatMap(({ consumers }) => [...consumers])) {
      while (consumer.graph !== graph && consumer.graph.owner) consumer = consumer.graph.owner;
      doomed.add(consumer);
    }
  }
  const read = new Set([...doomed].flatMap((node) => present(node.inputs)));
  edit.updateGraph(graph, {
    outputs: graph.outputs.filter(({ value }) => !value.producer || !doomed.has(value.producer)),
  });
  doomed.forEach(edit.removeNode);
  for (const value of read) {
    if (value.constant || value.producer?.inputs.every((input) => !input || input.constant)) removeIfUnused(value);
    else if (value.producer && isUnread(value)) edit.markOutput(graph, value);
  }
}
