/** What all conversions share: the walk over a core graph, symbolic sizes as tensors, and ops spelled in simpler ones. */
import { KilnError, located } from "../base/errors.js";
import { fitsHalves } from "../base/half.js";
import { Weights } from "../base/weights.js";
import type { Atom, Dim } from "../dims/index.js";
import * as dims from "../dims/index.js";
import * as edit from "../graph/edit.js";
import { type CoreGraph, type CoreNode, type CoreValue, Graph, type Value } from "../graph/graph.js";
import { CoreBuilder } from "../ops/builder.js";
import { isOp } from "../ops/infer.js";

export function cannotExpress(format: string, what: string): never {
  throw new KilnError("CANNOT_CONVERT", `${format} cannot express ${what}`, {
    hint: "Cut the model in front of this node with kiln extract, or keep its own format.",
  });
}

const WEIGHTED_OPS = ["conv", "convTranspose", "matmul", "gather"];

/** Filters, matrices and embeddings in half precision, where they fit its range. Other constants stay exact. */
export function halvedWeights({ consumers }: CoreValue, weights: Weights): Weights {
  const isWeights = weights.shape.length > 1 && [...consumers].every(({ op }) => WEIGHTED_OPS.includes(op));
  if (!isWeights || weights.storedDType !== "float32" || weights.dtype !== "float32") return weights;
  if (!fitsHalves(weights.floats())) return weights;
  return Weights.deferred("float16", weights.shape, () => weights.halves()).as("float32");
}

/** Builds the nodes that stand in for one, with symbols that the graph's own cannot meet. */
class StandInBuilder extends CoreBuilder {
  private static symbols = 0;

  override freshSymbol(min = 0, max = Number.POSITIVE_INFINITY): Dim {
    return dims.symbol(`ζ${++StandInBuilder.symbols}`, min, max);
  }
}

export type SizeOperation = "add" | "mul" | "floorDiv" | "min" | "max";

/** Raises one graph or body into `graph`. A format supplies the abstract parts. Sizes are int64 vectors. */
export abstract class Raiser {
  private readonly values = new Map<CoreValue, Value>();
  /** How to compute each size that was seen or asked for, by its key. */
  private readonly sizeMakers = new Map<string, () => Value>();

  constructor(
    readonly graph: Graph,
    /** For a body. It reads outer values directly. */
    private readonly parent?: Raiser,
  ) {}

  protected abstract constant(value: CoreValue, weights: Weights): Value;
  /** A result may be left out if nothing reads it. */
  protected abstract raiseNode(node: CoreNode): readonly (Value | undefined)[];
  protected abstract integers(values: readonly number[]): Value;
  protected abstract shapeOf(tensor: Value): Value;
  /** One element of an integer tensor of any shape, as a vector. */
  protected abstract elementOf(tensor: Value, index: number): Value;
  protected abstract combine(operation: SizeOperation, left: Value, right: Value): Value;
  protected abstract join(parts: readonly Value[]): Value;

  /** Gives `graph` the core graph's inputs, nodes and outputs. */
  raiseGraph(core: CoreGraph): Graph {
    for (const input of core.inputs) this.bind(input, edit.addInput(this.graph, input.name, declaredType(input)));
    this.raiseNodes(core.nodes);
    const outputs = core.outputs.map(({ name, value }) => ({ name, value: this.valueOf(value) }));
    const { name, metadata, ranges } = core;
    edit.updateGraph(this.graph, { name, metadata, ranges, outputs });
    return this.graph;
  }

  valueOf(value: CoreValue): Value {
    const known = this.values.get(value);
    if (known) return known;
    if (!value.constant) {
      if (this.parent) return this.parent.valueOf(value);
      throw new KilnError("CANNOT_CONVERT", `the target format has no counterpart of ${JSON.stringify(value.name)}`);
    }
    const constant = this.constant(value, value.constant);
    this.values.set(value, constant);
    return constant;
  }

  /** Raises what `build` makes of core ops, for an op that the format lacks. */
  standIn(node: CoreNode, build: (b: CoreBuilder) => CoreValue | readonly CoreValue[]): Value[] {
    const b = new StandInBuilder(new Graph(node.graph));
    b.allowNodes(0);
    b.origin = { name: `${node.name}/${node.op}`, sources: node.sources };
    const results = [build(b)].flat();
    this.raiseNodes(b.graph.nodes);
    const raised = results.map((result) => this.valueOf(result));
    // The core graph's values must not go on listing these as their consumers.
    b.graph.nodes.forEach(edit.removeNode);
    return raised;
  }

  /** A vector that holds these sizes. */
  sizes(sizes: readonly Dim[]): Value {
    if (dims.allNumbers(sizes)) return this.integers(sizes);
    return sizes.length === 1 ? this.size(sizes[0]) : this.join(sizes.map((size) => this.size(size)));
  }

  private raiseNodes(nodes: readonly CoreNode[]): void {
    for (const node of nodes) {
      const lastBefore = this.graph.last;
      const results = located({ node: node.name }, () =>
        isOp(node, "readDims") ? this.readDims(node) : this.raiseNode(node),
      );
      const made = new Set<Value | undefined>();
      for (let added = this.graph.last; added && added !== lastBefore; added = added.previous)
        for (const output of added.outputs) made.add(output);
      for (const [index, output] of node.outputs.entries()) {
        const result = results[index];
        if (!result) continue;
        if (made.delete(result)) {
          edit.nameValue(result, output.name);
          edit.updateValue(result, declaredType(output));
        }
        this.bind(output, result);
      }
    }
  }

  private readDims({ inputs: [input], attrs }: CoreNode & { attrs: { symbols: readonly Dim[] } }): Value[] {
    const tensor = this.valueOf(input);
    for (const [index, symbol] of attrs.symbols.entries()) this.offerSize(symbol, () => this.elementOf(tensor, index));
    return [tensor];
  }

  /** A size that some tensor has is read off that tensor, which is shorter than its arithmetic. */
  private bind(value: CoreValue, raised: Value): void {
    this.values.set(value, raised);
    const shape = once(() => this.shapeOf(raised));
    for (const [axis, size] of value.shape.entries()) this.offerSize(size, () => this.elementOf(shape(), axis));
  }

  private offerSize(size: Dim, make: () => Value): void {
    if (typeof size !== "number" && !this.sizeMakers.has(size.key)) this.sizeMakers.set(size.key, once(make));
  }

  private size(size: Dim): Value {
    if (typeof size === "number") return this.integers([size]);
    this.offerSize(size, () => {
      const atom = dims.soleAtom(size);
      if (atom) return this.atom(atom);
      const terms = size.terms.map(({ coefficient, atoms }) =>
        [...atoms.map(dims.fromAtom), ...(coefficient === 1 && atoms.length > 0 ? [] : [coefficient])]
          .map((factor) => this.size(factor))
          .reduce((left, right) => this.combine("mul", left, right)),
      );
      return terms.reduce((left, right) => this.combine("add", left, right));
    });
    const value = (this.sizeMakers.get(size.key) as () => Value)();
    edit.updateValue(value, { dtype: "int64", shape: [1] });
    return value;
  }

  private atom(atom: Atom): Value {
    if (atom.kind === "symbol") {
      if (this.parent) return this.parent.size(dims.fromAtom(atom));
      throw new KilnError("CANNOT_CONVERT", `no tensor of the converted model has the size ${atom.name}`);
    }
    // Of two sizes that broadcast, the larger is the result unless the other is 0.
    if (atom.kind !== "broadcast") return this.combine(atom.kind, this.size(atom.left), this.size(atom.right));
    const larger = dims.max(atom.left, atom.right);
    return this.size(dims.mul(larger, dims.min(dims.min(atom.left, atom.right), 1)));
  }
}

/** Symbols keep their names, and other expressions become unknown sizes. */
function declaredType({ dtype, shape }: CoreValue): Pick<Value, "dtype" | "shape"> {
  return { dtype, shape: shape.map((size) => (typeof size === "number" || dims.asSymbol(size) ? size : null)) };
}

function once<T>(make: () => T): () => T {
  let made: T | undefined;
  return () => {
    made ??= make();
    return made;
  };
}

/**
 * The target of a Reshape, with 0 for a size that stays and -1 for one that follows from the others, so that it mostly
 * needs no arithmetic. Where a size may really be 0, nothing is replaced and `zeroCopies` is false.
 */
export function reshapeTarget(
  from: readonly Dim[],
  to: readonly Dim[],
): { sizes: readonly Dim[]; zeroCopies: boolean } {
  const mayBeEmpty = (size: Dim): boolean =>
    size === 0 || [...dims.symbolsOf(size).values()].some(({ min }) => min < 1);
  if (to.some(mayBeEmpty)) return { sizes: to, zeroCopies: false };
  const sizes = to.map((size, axis) =>
    typeof size !== "number" && axis < from.length && dims.same(size, from[axis]) ? 0 : size,
  );
  const open = sizes.findLastIndex((size) => typeof size !== "number");
  return { sizes: open < 0 ? sizes : sizes.with(open, -1), zeroCopies: true };
}
