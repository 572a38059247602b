import type { DType } from "../base/dtype.js";
import { KilnError } from "../base/errors.js";
import { copyTensor, elementCount, formatShape, type Shape, type Tensor } from "../base/tensor.js";
import { Weights } from "../base/weights.js";
import { allNumbers } from "../dims/dim.js";
import * as edit from "../graph/edit.js";
import type { Value } from "../graph/graph.js";
import { makeConstant, makeInputs } from "../surgery/cut.js";
import { checkReadable, refuseTakenName } from "../surgery/lookup.js";
import { checkArgument } from "./arguments.js";
import { checkName, type Handles } from "./graph-handles.js";
import type { GraphNode } from "./graph-node.js";
import { type ConstantData, weightsOf } from "./graph-values.js";
import * as kinds from "./kinds.js";
import type { SizeInfo } from "./model-state.js";

/** An input, a constant or a node's result. Every method that changes it is one step of the model's history. */
export class GraphTensor {
  readonly #value: Value;
  readonly #handles: Handles;

  /** @internal */
  constructor(value: Value, handles: Handles) {
    this.#value = value;
    this.#handles = handles;
  }

  get name(): string {
    return this.#value.name;
  }

  /** Inferred, or else as the file declares it. */
  get dtype(): DType | undefined {
    return this.#handles.state.typeOf(this.#value).dtype;
  }

  /** Inferred, or else as the file declares it. */
  get shape(): SizeInfo[] | undefined {
    return this.#handles.state.infoOf(this.#value).shape;
  }

  get producer(): GraphNode | undefined {
    const { producer } = this.#value;
    return producer && this.#handles.nodes.of(producer);
  }

  get consumers(): GraphNode[] {
    return [...this.#value.consumers].map(this.#handles.nodes.of);
  }

  /** Whether the file stores its values. The result of an ONNX Constant node has a producer instead. */
  get isConstant(): boolean {
    return this.#value.constant !== undefined;
  }

  get isInput(): boolean {
    return this.#value.graph.inputs.includes(this.#value);
  }

  get isOutput(): boolean {
    return this.#value.graph.outputs.some(({ value }) => value === this.#value);
  }

  /** A copy of the values of a constant, or of a result that follows from constants. Otherwise `undefined`. */
  values(): Tensor | undefined {
    const tensor = this.#weights()?.tensor();
    return tensor && copyTensor(tensor);
  }

  /** Gives a constant other values, or makes a constant of any other tensor. Nodes that only computed it go. */
  setValues(data: ConstantData): void {
    const { dtype, shape } = this.#handles.state.typeOf(this.#value);
    const weights = weightsOf(data, { dtype, shape: shape && allNumbers(shape) ? shape : undefined });
    this.#change("Set the values of", () => makeConstant(this.#value, weights));
  }

  /** Gives a constant's values another shape. One size may be -1. Stored weights are not copied. */
  reshape(shape: Shape): void {
    checkArgument(shape, kinds.list(kinds.real), "the shape");
    const weights = this.#weights();
    if (!weights) {
      const hint = "Inputs change their shapes by model.reshape.";
      throw new KilnError("INVALID_EDIT", `${JSON.stringify(this.name)} is not a constant`, { hint });
    }
    const open = shape.indexOf(-1);
    const sizes = open < 0 ? [...shape] : shape.with(open, weights.elementCount / -elementCount(shape));
    if (!sizes.every((size) => Number.isInteger(size) && size >= 0) || elementCount(sizes) !== weights.elementCount) {
      const problem = `${JSON.stringify(this.name)} is ${formatShape(weights.shape)}, which does not fill ${formatShape(shape)}`;
      throw new KilnError("INVALID_EDIT", problem);
    }
    this.#change("Reshape", () => makeConstant(this.#value, weights.reshaped(sizes)));
  }

  rename(name: string): void {
    refuseTakenName(this.#value.graph, checkName(name), this.#value);
    this.#change("Rename", () => {
      const { graph, aliases } = this.#value;
      const exposed = graph.outputs.filter(({ value }) => value === this.#value);
      // An output may go by one of the tensor's other names, and it is the name that callers see.
      if (exposed.length === 1) edit.nameValue(this.#value, exposed[0].name);
      edit.renameValue(this.#value, name);
      if (aliases.length > 0) edit.updateValue(this.#value, { aliases: [] });
    });
  }

  /** Makes every reader, and every output, take `other` instead. The producer of `other` keeps reading this one. */
  replaceWith(other: GraphTensor): void {
    const [old, value] = [this.#value, this.#handles.tensors.inner(other)];
    for (const reader of old.consumers) if (reader !== value.producer) checkReadable(value, reader.graph, reader);
    checkReadable(value, old.graph);
    this.#change("Replace", () => edit.replaceUses(old, value));
  }

  /** Has no effect on an output. */
  markOutput(): void {
    checkReadable(this.#value, this.#value.graph);
    if (this.isOutput) return;
    // Caffe's in-place layers give one name to several tensors, but outputs must differ in name.
    if (this.#value.graph.outputs.some(({ name }) => name === this.name))
      refuseTakenName(this.#value.graph, this.name, this.#value);
    this.#change("Mark output", () => edit.markOutput(this.#value.graph, this.#value));
  }

  unmarkOutput(): void {
    const { graph } = this.#value;
    const outputs = graph.outputs.filter(({ value }) => value !== this.#value);
    this.#change("Unmark output", () => edit.updateGraph(graph, { outputs }));
  }

  /** Makes it an input of its inferred type. Nodes that only computed it go. */
  markInput(): void {
    const { graph } = this.#value;
    if (graph.parent) throw new KilnError("INVALID_EDIT", `${JSON.stringify(this.name)} lies inside a subgraph`);
    const { lowered } = this.#handles.state;
    this.#change("Mark input", () => makeInputs(graph, [this.#value], lowered));
  }

  toString(): string {
    const { dtype, shape } = this.#handles.state.typeOf(this.#value);
    return `${this.name}: ${dtype ?? "?"}${shape ? ` ${formatShape(shape)}` : ""}`;
  }

  #weights(): Weights | undefined {
    if (!this.#value.producer) return this.#value.constant;
    const { values, builder } = this.#handles.state.lowered;
    const core = values.get(this.#value);
    const tensor = core && !core.constant ? builder.constantOf(core) : undefined;
    return tensor ? Weights.fromTensor(tensor) : core?.constant;
  }

  #change(verb: string, work: () => void): void {
    this.#handles.state.change(`${verb} ${this.name}`, work);
  }
}
