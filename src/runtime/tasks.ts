/** Splits a bound stage into as few native segments as its reference nodes allow. */
import { elementCount } from "../base/tensor.js";
import type { Backend, BoundNode, BoundValue, Segment } from "./backend.js";
import type { BoundStage } from "./bind.js";

/** A segment for the backend, or a single node for the reference. */
export interface Task extends Segment {
  readonly isNative: boolean;
  /** The values that no later task reads. */
  readonly releases: BoundValue[];
}

/** After a cut that data decides, work this small costs less on the reference than a schedule for each new size. */
const SMALL_STAGE_ELEMENTS = 20_000;

function isSmall({ nodes }: BoundStage): boolean {
  const written = nodes.flatMap((node) => node.outputs).reduce((total, { shape }) => total + elementCount(shape), 0);
  return written < SMALL_STAGE_ELEMENTS && !nodes.some(({ op }) => ["conv", "convTranspose", "matmul"].includes(op));
}

export function splitIntoTasks(stage: BoundStage, backend: Backend, followsData: boolean): Task[] {
  const staysOnHost = followsData && isSmall(stage);
  const isEmpty = ({ shape }: BoundValue): boolean => shape.includes(0);
  const runsNatively = (node: BoundNode): boolean =>
    !staysOnHost && !node.inputs.some(isEmpty) && !node.outputs.some(isEmpty) && backend.supports(node);

  // Even phases run on the reference and odd ones natively; each node takes the earliest of its kind.
  const phaseOf = new Map<BoundValue, number>();
  const phases: BoundNode[][] = [];
  for (const node of stage.nodes) {
    const parity = runsNatively(node) ? 1 : 0;
    const ready = node.inputs.reduce((latest, input) => Math.max(latest, phaseOf.get(input) ?? 0), 0);
    const phase = ready % 2 === parity ? ready : ready + 1;
    for (const output of node.outputs) phaseOf.set(output, phase);
    phases[phase] ??= [];
    phases[phase].push(node);
  }
  const groups = phases.flatMap((nodes, phase) =>
    phase % 2 === 1 ? [{ nodes, isNative: true }] : nodes.map((node) => ({ nodes: [node], isNative: false })),
  );

  const needed = new Set(stage.outputs);
  const tasks = groups.toReversed().map(({ nodes, isNative }): Task => {
    const made = new Set(nodes.flatMap((node) => node.outputs));
    const inputs = [...new Set(nodes.flatMap((node) => node.inputs))].filter(
      (value) => !value.constant && !made.has(value),
    );
    const outputs = [...made].filter((value) => needed.has(value));
    const releases = inputs.filter((value) => !needed.has(value));
    for (const input of inputs) needed.add(input);
    return { nodes, inputs, outputs, isNative, releases };
  });
  return tasks.reverse().filter((task) => task.outputs.length > 0);
}
