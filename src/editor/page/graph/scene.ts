/** A graph as boxes and wires, in the drawing's own coordinates. */
import type { GraphView, NodeView, TensorView } from "../../protocol.js";
import { requestLayout } from "../layout/client.js";
import { type Model, present } from "../model.js";
import { shapeText, typeText } from "../text.js";
import { kindOf } from "./kinds.js";
import { BOX_HEIGHT, type Point, type Rect, ROW_HEIGHT, union, type Wire, wireThrough } from "./wires.js";

const [NODE_WIDTH, TERMINAL_WIDTH] = [188, 164];

interface Item {
  readonly key: string;
  /** What a click selects: the node, or the tensor of an input or output. */
  readonly id: number;
  readonly node?: NodeView;
  readonly kind: string;
  readonly title: string;
  readonly subtitle: string;
  readonly detail?: string;
  /** The tensors that arrive by wire, each with its place among the node's inputs. A captured one has none. */
  readonly reads: readonly { readonly tensor: number; readonly index?: number }[];
  readonly gives: readonly number[];
}

export type Box = Item & Rect;

export interface Scene {
  readonly graph: number;
  readonly boxes: readonly Box[];
  readonly wires: readonly Wire[];
  readonly bounds: Rect;
}

const share = (port: number, count: number): number => (port + 1) / (count + 1);

export const inputPort = (box: Box, port: number): Point => ({
  x: box.x + box.width * share(port, box.reads.length),
  y: box.y,
});

export const outputPort = (box: Box, port: number): Point => ({
  x: box.x + box.width * share(port, box.gives.length),
  y: box.y + box.height,
});

function nodeItem(model: Model, node: NodeView): Item {
  const isWired = (id: number): boolean => !model.tensor(id).isWeight;
  const stored = present(node.inputs).flatMap((id) => (isWired(id) ? [] : model.tensor(id)));
  const weights = stored.find(({ dtype, shape }) => shape?.length && !/^u?int(32|64)$/.test(`${dtype}`));
  const bodies = node.subgraphs?.length;
  return {
    key: `${node.id}`,
    id: node.id,
    node,
    kind: kindOf(node.op),
    title: node.op,
    subtitle: node.name,
    detail: bodies ? `${bodies} subgraph${bodies > 1 ? "s" : ""}` : weights && shapeText(weights.shape),
    reads: [
      ...node.inputs.flatMap((tensor, index) => (tensor !== null && isWired(tensor) ? { tensor, index } : [])),
      ...(node.captures ?? []).filter(isWired).map((tensor) => ({ tensor })),
    ],
    gives: present(node.outputs),
  };
}

function itemsOf(model: Model, graph: GraphView): Item[] {
  const terminal = (key: string, tensor: TensorView, title = tensor.name): Item => ({
    key,
    id: tensor.id,
    kind: "terminal",
    title,
    subtitle: typeText(tensor),
    reads: [],
    gives: [tensor.id],
  });
  const isListedWithReaders = (id: number): boolean => model.tensor(id).isWeight === true && model.consumers.has(id);
  const nodes = graph.nodes
    .filter(({ outputs }) => outputs.length !== 1 || !present(outputs).some(isListedWithReaders))
    .map((node) => nodeItem(model, node));
  const outputs = graph.outputs.map(({ name, tensor }, i) => ({
    ...terminal(`output ${i}`, model.tensor(tensor), name),
    reads: [{ tensor }],
    gives: [],
  }));
  const given = new Set(nodes.flatMap(({ gives }) => gives));
  const read = [...nodes, ...outputs].flatMap(({ reads }) => reads.map(({ tensor }) => tensor));
  const entering = new Set([...graph.inputs, ...read.filter((id) => !given.has(id))]);
  return [...[...entering].map((id) => terminal(`${id}`, model.tensor(id))), ...nodes, ...outputs];
}

export async function buildScene(model: Model, graph: GraphView): Promise<Scene> {
  const items = itemsOf(model, graph);
  const nets = items.flatMap(({ gives }, source) =>
    gives.map((tensor, port) => ({ tensor, source, port, targets: [] as { box: number; port: number }[] })),
  );
  const byTensor = new Map(nets.map((net) => [net.tensor, net]));
  for (const [box, { reads }] of items.entries())
    for (const [i, { tensor }] of reads.entries())
      byTensor.get(tensor)?.targets.push({ box, port: share(i, reads.length) });
  const widths = items.map(({ node }) => (node ? NODE_WIDTH : TERMINAL_WIDTH));
  const layout = await requestLayout({ widths, nets });

  const boxes = items.map((item, i): Box => {
    const [{ row, x }, width] = [layout.boxes[i], widths[i]];
    return { ...item, x: x - width / 2, y: row * ROW_HEIGHT, width, height: BOX_HEIGHT };
  });
  const wires = nets.flatMap(({ tensor, source, port, targets }, i) => {
    const ends = targets.map(({ box, port }) => ({ x: boxes[box].x + boxes[box].width * port, y: boxes[box].y }));
    const isLabelled = boxes[source].node !== undefined;
    const label = isLabelled ? shapeText(model.tensor(tensor).shape) : undefined;
    return { ...wireThrough(outputPort(boxes[source], port), layout.trunks[i], ends), tensor, label };
  });
  return { graph: graph.id, boxes, wires, bounds: union([...boxes, ...wires]) };
}

/** The box of a node, or the one nearest to a tensor. */
export function boxOf({ boxes }: Scene, id: number): Box | undefined {
  return (
    boxes.find((box) => box.id === id) ??
    boxes.find(({ gives }) => gives.includes(id)) ??
    boxes.find(({ node }) => node?.inputs.includes(id))
  );
}
