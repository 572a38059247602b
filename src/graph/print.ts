import { formatShape } from "../base/tensor.js";
import { Weights } from "../base/weights.js";
import { Polynomial } from "../dims/dim.js";
import type { AttributeValue, Graph, GraphKind, Node, Value } from "./graph.js";

const LONGEST_LIST = 16;

export function printAttribute(value: AttributeValue | undefined): string {
  if (value instanceof Weights) return `<${value.dtype} ${formatShape(value.shape)}>`;
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value !== "object" || value === null || value instanceof Polynomial) return `${value}`;
  if (Array.isArray(value)) {
    const shown = value.slice(0, LONGEST_LIST).map(printAttribute);
    return `[${shown.join(", ")}${value.length > LONGEST_LIST ? ", ..." : ""}]`;
  }
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  return `{${fields.map(([name, field]) => `${name}: ${printAttribute(field)}`).join(", ")}}`;
}

function printValue<K extends GraphKind>(value: Value<K>): string {
  return `${value.name}: ${value.dtype ?? "?"}${value.shape ? ` ${formatShape(value.shape)}` : ""}`;
}

function printNode<K extends GraphKind>(node: Node<K>, indent = ""): string {
  const outputs = node.outputs.map((value) => (value ? printValue(value) : "-")).join(", ");
  const inputs = node.inputs.map((value) => value?.name ?? "-").join(", ");
  const attrs = Object.keys(node.attrs).length > 0 ? ` ${printAttribute(node.attrs)}` : "";
  const bodies = Object.entries(node.bodies).map(
    ([name, body]) => `\n${indent}  ${name}:\n${printGraph(body, `${indent}    `)}`,
  );
  return `${indent}${outputs} = ${node.op}(${inputs})${attrs}  # ${node.name}${bodies.join("")}`;
}

export function printGraph<K extends GraphKind>(graph: Graph<K>, indent = ""): string {
  return [
    ...graph.inputs.map((value) => `${indent}input ${printValue(value)}`),
    ...graph.nodes.map((node) => printNode(node, indent)),
    ...graph.outputs.map(({ name, value }) => `${indent}output ${name} = ${value.name}`),
  ].join("\n");
}
