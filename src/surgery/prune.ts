import * as edit from "../graph/edit.js";
import { present, type Value } from "../graph/graph.js";
import { isOutput } from "../graph/traverse.js";

function isUsed(value: Value): boolean {
  return value.consumers.size > 0 || value.graph.inputs.includes(value) || isOutput(value);
}

/** Removes a value that nothing reads, and what served only to compute it. Other dead nodes are left alone. */
export function removeIfUnused(start: Value): void {
  const pending = [start];
  for (let value = pending.pop(); value; value = pending.pop()) {
    const { producer } = value;
    if (isUsed(value)) continue;
    if (value.constant) edit.setConstant(value, undefined);
    if (!producer || present(producer.outputs).some(isUsed)) continue;
    pending.push(...present(producer.inputs));
    edit.removeNode(producer);
  }
}
