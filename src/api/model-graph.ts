import type { DType } from "../base/dtype.js";
import { KilnError } from "../base/errors.js";
import type { FormatName } from "../formats/format.js";
import { labelOf } from "../formats/lower.js";
import { addOnnxNode } from "../formats/onnx/create.js";
import { firstOpsetOf } from "../formats/openvino/ops/index.js";
import * as edit from "../graph/edit.js";
import type { Attributes, Graph, Value } from "../graph/graph.js";
import { removeDeadNodes, sortNodes, valuesOf } from "../graph/traverse.js";
import { dropInputs, isUnread } from "../surgery/cut.js";
import { checkReadable, lookUpValue, refuseTakenName, requireValue, unknownName } from "../surgery/lookup.js";
import { nameSource } from "../surgery/names.js";
import { foldConstants } from "../surgery/simplify.js";
import { checkArgument, expectArgument, readOptions } from "./arguments.js";
import { checkName, type Handles, HandleTable } from "./graph-handles.js";
import { GraphNode } from "./graph-node.js";
import { findMatches, type Match, type NodePattern } from "./graph-pattern.js";
import { GraphTensor } from "./graph-tensor.js";
import { type AttributeData, type ConstantData, storedAttribute, weightsOf } from "./graph-values.js";
import * as kinds from "./kinds.js";
import { type ModelState, type SizeInfo, spellSize } from "./model-state.js";
import { parseSize } from "./shape-spec.js";

export interface NewNode {
  readonly op: string;
  /**
   * Tensors, their names, or data for new constants. A list of whole numbers is int64, as for a shape, and a single
   * number takes the type of the first input.
   */
  readonly inputs?: readonly (GraphTensor | string | ConstantData | undefined)[];
  readonly attributes?: Readonly<Record<string, AttributeData>>;
  readonly name?: string;
  /** The results' names, or their number. By default one, named after the node. */
  readonly outputs?: readonly string[] | number;
  /** By default the model's format. A model that mixes dialects builds and converts, but its own format cannot hold it. */
  readonly dialect?: FormatName;
  readonly domain?: string;
  /** The opset. By default the model's for ONNX, and the op's first for IR. */
  readonly version?: number;
}

const NEW_NODE = {
  op: kinds.text,
  inputs: kinds.list(kinds.optional(kinds.anything)),
  attributes: kinds.record,
  name: kinds.text,
  outputs: kinds.either(kinds.names, kinds.integer(0)),
  dialect: kinds.format,
  domain: kinds.text,
  version: kinds.integer(1),
};

/** A model's nodes and tensors, or those of a subgraph. Lists are snapshots, so editing during a loop is safe. */
export class ModelGraph {
  readonly #graph: Graph;
  readonly #handles: Handles;

  /** @internal */
  constructor(graph: Graph, handles: Handles) {
    this.#graph = graph;
    this.#handles = handles;
  }

  get nodes(): GraphNode[] {
    return this.#graph.nodes.map(this.#handles.nodes.of);
  }

  /** Inputs, constants, then results. */
  get tensors(): GraphTensor[] {
    return valuesOf(this.#graph).map(this.#handles.tensors.of);
  }

  get inputs(): GraphTensor[] {
    return this.#graph.inputs.map(this.#handles.tensors.of);
  }

  get outputs(): GraphTensor[] {
    return this.#graph.outputs.map(({ value }) => this.#handles.tensors.of(value));
  }

  /** Of the whole model. A multiply-add counts as two, and the body of a loop once. */
  get flops(): SizeInfo {
    return spellSize(this.#handles.state.costs.total.flops);
  }

  /** Of the whole model. Shared weights count once. */
  get parameters(): number {
    return this.#handles.state.costs.total.parameters;
  }

  /** A Caffe blob is meant after its last in-place layer. */
  tensor(name: string): GraphTensor {
    return this.#handles.tensors.of(
      requireValue(this.#graph, checkArgument(name, kinds.text, "a tensor's name"), this.#handles.state.source.file),
    );
  }

  findTensor(name: string): GraphTensor | undefined {
    const value = lookUpValue(this.#graph, name);
    return value && this.#handles.tensors.of(value);
  }

  node(name: string): GraphNode {
    const node = this.findNode(checkArgument(name, kinds.text, "a node's name"));
    if (!node) throw unknownName("node", name, this.#graph.nodes.map(labelOf), this.#handles.state.source.file);
    return node;
  }

  findNode(name: string): GraphNode | undefined {
    const node = this.#graph.nodes.find((each) => labelOf(each) === name);
    return node && this.#handles.nodes.of(node);
  }

  /** Every node at which the pattern fits, in order. */
  match(pattern: NodePattern): Match[] {
    return findMatches(pattern, this.nodes);
  }

  addConstant(name: string, data: ConstantData, dtype?: DType): GraphTensor {
    refuseTakenName(this.#graph, checkName(name));
    checkArgument(dtype, kinds.optional(kinds.dtype), "the dtype");
    const weights = weightsOf(data, { dtype });
    expectArgument(weights.dtype === (dtype ?? weights.dtype), `the tensor is ${weights.dtype}, not ${dtype}`);
    const add = (): Value => edit.addConstant(this.#graph, name, weights);
    return this.#handles.tensors.of(this.#handles.state.change(`Add constant ${name}`, add));
  }

  addInput(name: string, dtype: DType, shape: readonly (number | string)[]): GraphTensor {
    refuseTakenName(this.#graph, checkName(name));
    checkArgument(dtype, kinds.dtype, "the dtype");
    checkArgument(shape, kinds.list(kinds.anything), "the shape");
    const sizes = shape.map((spec, axis) => {
      const size = parseSize(spec, `axis ${axis} of input ${JSON.stringify(name)}`);
      if (typeof size === "number" || size === null || "terms" in size) return size;
      throw new KilnError("INVALID_ARGUMENT", "a new input takes numbers and symbols", {
        hint: "Give it ranges with model.reshape.",
      });
    });
    const add = (): Value => edit.addInput(this.#graph, name, { dtype, shape: sizes });
    return this.#handles.tensors.of(this.#handles.state.change(`Add input ${name}`, add));
  }

  /** Adds a node at the end. A save puts the nodes in order. */
  addNode(node: NewNode): GraphNode {
    const init = readOptions("addNode", node, NEW_NODE);
    checkName(init.op);
    const [graph, { state, nodes }] = [this.#graph, this.#handles];
    const { op, dialect = state.source.format, domain, outputs: wanted = 1 } = init;
    const freshName = nameSource(graph);
    const name = init.name ?? freshName(op);
    if (init.name !== undefined && this.findNode(checkName(name)))
      throw new KilnError("INVALID_EDIT", `there is a node named ${JSON.stringify(name)} already`);
    if (typeof wanted !== "number") for (const each of wanted) refuseTakenName(graph, checkName(each));
    const firstName = lookUpValue(graph, name) ? undefined : name;
    const names =
      typeof wanted === "number"
        ? Array.from({ length: wanted }, (_, i) => (i === 0 && firstName) || freshName(`${name}_${i}`))
        : wanted;
    const attrs = storedAttribute(init.attributes ?? {}) as Attributes;
    const add = (): GraphNode => {
      const inputs = this.#operands(init.inputs ?? [], () => freshName(`${name}_constant`));
      const outputs = names.map((each) => edit.newValue(graph, each));
      if (dialect === "onnx")
        return nodes.of(addOnnxNode(graph, op, inputs, attrs, { name, outputs, domain, version: init.version }));
      const version = init.version ?? (dialect === "ir" ? firstOpsetOf(op) : undefined);
      return nodes.of(edit.addNode(graph, { dialect, op, name, domain, version, attrs, inputs, outputs }));
    };
    return state.change(`Add ${name}`, add);
  }

  /** Removes the nodes and constants that no output needs, and with `inputs` such inputs too. Gives the number of nodes. */
  cleanup(options: { inputs?: boolean } = {}): number {
    const { inputs } = readOptions("cleanup", options, { inputs: kinds.flag });
    return this.#handles.state.change("Clean up", () => {
      const removed = removeDeadNodes(this.#graph);
      if (inputs && !this.#graph.parent) dropInputs(this.#graph, isUnread);
      return removed;
    });
  }

  /** Puts producers before their consumers, and keeps an order that is valid already. */
  sort(): void {
    this.#handles.state.change("Sort", () => sortNodes(this.#graph));
  }

  /** Replaces what follows from constants and fixed shapes by constants. Gives the number of nodes that went. */
  foldConstants(): number {
    const { state } = this.#handles;
    return state.change("Fold constants", () => foldConstants(this.#graph, state.lowered));
  }

  toString(): string {
    const lines = this.nodes.flatMap((node) => [
      `${node}`,
      ...Object.entries(node.subgraphs).map(([name, body]) => `  ${name}:\n${`${body}`.replace(/^/gm, "    ")}`),
    ]);
    const outputs = this.#graph.outputs.map(({ name }) => `output ${name}`);
    return [...this.inputs.map((input) => `input ${input}`), ...lines, ...outputs].join("\n");
  }

  #operands(given: NonNullable<NewNode["inputs"]>, freshName: () => string): (Value | undefined)[] {
    const { state, tensors } = this.#handles;
    const existing = given.map((input) => {
      const tensor = typeof input === "string" ? this.tensor(input) : input;
      return tensor instanceof GraphTensor ? tensors.inner(tensor) : undefined;
    });
    for (const value of existing) if (value) checkReadable(value, this.#graph);
    const typed = existing.find(Boolean);
    return given.map((input, i) => {
      if (input === undefined || existing[i]) return existing[i];
      const dtype = typeof input === "number" && typed ? state.typeOf(typed).dtype : undefined;
      return edit.addConstant(this.#graph, freshName(), weightsOf(input as ConstantData, { dtype }));
    });
  }
}

export function createHandles(state: ModelState): Handles {
  const handles: Handles = {
    state,
    nodes: new HandleTable("node", (node) => new GraphNode(node, handles)),
    tensors: new HandleTable("tensor", (value) => new GraphTensor(value, handles)),
    graphs: new HandleTable("graph", (graph) => new ModelGraph(graph, handles)),
  };
  return handles;
}
