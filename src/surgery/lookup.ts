import { KilnError } from "../base/errors.js";
import { type Graph, type Node, present, type Value } from "../graph/graph.js";
import { allGraphs, dependenciesOf, findValue, valuesOf } from "../graph/traverse.js";

const MOST_SUGGESTED = 8;

/** The error for a name that is not among `names`, with those that look most like it. */
export function unknownName(noun: string, name: string, names: readonly string[], file: string): KilnError {
  const wanted = `${name}`.toLowerCase();
  const likeness = (other: string): number => {
    const text = other.toLowerCase();
    let shared = 0;
    while (shared < wanted.length && wanted[shared] === text[shared]) shared++;
    return text.includes(wanted) ? wanted.length + 1 : shared;
  };
  const ranked = [...new Set(names)].map((each) => ({ each, score: likeness(each) })).sort((a, b) => b.score - a.score);
  const listed = ranked.slice(0, MOST_SUGGESTED).map(({ each }) => JSON.stringify(each));
  const lead = ranked.length > MOST_SUGGESTED ? "The most similar are" : "There are";
  const hint = listed.length > 0 ? `${lead} ${listed.join(", ")}.` : undefined;
  return new KilnError("UNKNOWN_NAME", `there is no ${noun} ${JSON.stringify(name)}`, { file, hint });
}

/** A body sees the values of the graphs around it. */
export function lookUpValue(graph: Graph, name: string): Value | undefined {
  return findValue(graph, name) ?? (graph.parent && lookUpValue(graph.parent, name));
}

export function requireValue(graph: Graph, name: string, file: string): Value {
  const value = lookUpValue(graph, name);
  if (value) return value;
  const layer = graph.nodes.find((node) => node.name === name);
  const results = layer ? present(layer.outputs).map((output) => JSON.stringify(output.name)) : [];
  if (results.length > 0) {
    const hint = `That is a node, whose results are ${results.join(", ")}.`;
    throw new KilnError("UNKNOWN_NAME", `there is no tensor ${JSON.stringify(name)}`, { file, hint });
  }
  throw unknownName(
    "tensor",
    name,
    valuesOf(graph).map((each) => each.name),
    file,
  );
}

export function refuseTakenName(graph: Graph, name: string, owner?: Value): void {
  const holder = allGraphs(graph.root)
    .map((each) => findValue(each, name))
    .find((value) => value && value !== owner);
  if (holder) throw new KilnError("INVALID_EDIT", `there is a tensor named ${JSON.stringify(name)} already`);
}

/** Refuses an input that a node of `graph` cannot see, that is gone, or that depends on `reader` itself. */
export function checkReadable(value: Value, graph: Graph, reader?: Node): void {
  const refuse = (problem: string): never => {
    throw new KilnError("INVALID_EDIT", `${JSON.stringify(value.name)} ${problem}`, {
      node: reader?.name,
      op: reader?.op,
    });
  };
  let scope: Graph | undefined = graph;
  while (scope && scope !== value.graph) scope = scope.parent;
  if (!scope) refuse("belongs to another subgraph");
  if (!value.producer && !value.constant && !value.graph.inputs.includes(value)) refuse("is no longer in the graph");
  const earlier = new Set(reader && value.producer ? [value.producer] : []);
  for (const node of earlier) {
    if (node === reader) refuse("depends on this node, so reading it would make a cycle");
    for (const { producer } of dependenciesOf(node)) if (producer) earlier.add(producer);
  }
}
