/** The types that a file declares for its values, against those that lowering infers. */
import { asSymbol, type Dim, evaluate, symbolsOf } from "../dims/dim.js";
import type { Lowered } from "../formats/lower.js";
import * as edit from "../graph/edit.js";
import { type DeclaredShape, type Graph, present, type Value } from "../graph/graph.js";
import { allGraphs } from "../graph/traverse.js";

/** A size that many strides divide, to try a network at where any usual one will do. */
export const ROUND_SIZE = 960;

/** The symbols in the shapes of the inputs. */
export function inputSymbols({ core }: Lowered): Set<string> {
  return new Set(core.inputs.flatMap(({ shape }) => shape.flatMap((dim) => [...symbolsOf(dim).keys()])));
}

const followsFrom = (dim: Dim, symbols: ReadonlySet<string>): boolean =>
  [...symbolsOf(dim).keys()].every((name) => symbols.has(name));

/** A size that only a run can tell has no name outside the core graph. */
export function publicShape(shape: readonly Dim[], symbols: ReadonlySet<string>): DeclaredShape {
  return shape.map((dim) => (followsFrom(dim, symbols) ? dim : null));
}

const resultsOf = (graph: Graph): Value[] => graph.nodes.flatMap((node) => present(node.outputs));

/** The results whose declared type cannot be right at every size that the inputs allow. */
export function staleValues(graph: Graph, lowered: Lowered): Value[] {
  const symbols = inputSymbols(lowered);
  const trials = [ROUND_SIZE, 2 * ROUND_SIZE].map((size) => new Map([...symbols].map((name) => [name, size])));
  const contradicts = (declared: Dim | null, inferred: Dim): boolean =>
    typeof declared === "number" &&
    followsFrom(inferred, symbols) &&
    trials.some((sizes) => evaluate(inferred, sizes) !== declared);
  return resultsOf(graph).filter((value) => {
    const [inferred, { dtype, shape }] = [lowered.values.get(value), value];
    if (!inferred || lowered.diagnostics.some(({ node }) => node === value.producer)) return false;
    if (dtype && dtype !== inferred.dtype) return true;
    return (
      shape && (shape.length !== inferred.shape.length || shape.some((dim, i) => contradicts(dim, inferred.shape[i])))
    );
  });
}

/** Writes the inferred types over the declared ones. A file's own name for a derived size stays. */
export function refreshTypes(graph: Graph, lowered: Lowered, values: readonly Value[] = resultsOf(graph)): void {
  const symbols = inputSymbols(lowered);
  const unknown = new Set(lowered.diagnostics.map(({ node }) => node));
  for (const value of values) {
    const inferred = lowered.values.get(value);
    if (!inferred || unknown.has(value.producer)) continue;
    const declared = value.shape?.length === inferred.shape.length ? value.shape : undefined;
    const shape = publicShape(inferred.shape, symbols).map((dim, axis) => {
      const own = declared?.[axis] ?? null;
      const name = own === null ? undefined : asSymbol(own)?.name;
      const isDerived = dim === null || (typeof dim !== "number" && !asSymbol(dim));
      return isDerived && name !== undefined && !symbols.has(name) ? own : dim;
    });
    const isSame = value.dtype === inferred.dtype && declared?.every((dim, axis) => `${dim}` === `${shape[axis]}`);
    if (!isSame) edit.updateValue(value, { dtype: inferred.dtype, shape });
  }
}

/** After the inputs changed: keeps only the ranks of what lowering could not infer, in bodies too. */
export function redeclare(graph: Graph, lowered: Lowered): void {
  const unknown = new Set(lowered.diagnostics.map(({ node }) => node));
  const inBodies = allGraphs(graph)
    .slice(1)
    .flatMap((body) => [...body.inputs, ...resultsOf(body)]);
  for (const value of [...resultsOf(graph).filter(({ producer }) => !unknown.has(producer)), ...inBodies]) {
    if (value.shape?.length && !value.constant) edit.updateValue(value, { shape: value.shape.map(() => null) });
  }
  refreshTypes(graph, lowered);
}
