/** Binds a step's epilogue and its output to a kernel's `Sink`. */
import { elementCount } from "../../base/tensor.js";
import { FLOAT_BYTES } from "../../kernels/cpu/machine.js";
import { type OperandKind, PLAIN_SINK, SINK_STREAMS, type SinkSpec } from "../../kernels/cpu/sink.js";
import type { BoundValue } from "../../runtime/backend.js";
import type { FusedStep } from "../common/fusion.js";
import { addCopy } from "./loops.js";
import type { Planning } from "./planning.js";
import { advance, broadcast, newView, type Rows, rowStrideOf, type View, withInnermost } from "./view.js";
import type { Arguments } from "./work.js";

export class SinkPlan {
  readonly args: Arguments;

  constructor(
    readonly spec: SinkSpec,
    readonly out: Rows,
    private readonly operands: readonly Rows[],
  ) {
    this.args = this.argsFrom(0, 1);
  }

  /** Stores results as they are. */
  static plain(out: Rows): SinkPlan {
    return new SinkPlan(PLAIN_SINK, out, []);
  }

  /** Arguments under which the kernel's row r is row `first + r * step`. */
  argsFrom(first: number, step: number): Arguments {
    const args: Record<string, Arguments[string]> = {};
    for (let index = 0; index <= this.operands.length; index++) {
      const rows = index === 0 ? this.out : this.operands[index - 1];
      args[SINK_STREAMS[index].start] = advance(rows, first * rows.stride);
      args[SINK_STREAMS[index].stride] = step * rows.stride * FLOAT_BYTES;
    }
    return args;
  }
}

function operandRows(p: Planning, operand: BoundValue, output: BoundValue, axis: number): Rows & { kind: OperandKind } {
  const { shape } = output;
  const isUsable = (view: View): boolean => {
    const spread = broadcast(view, shape);
    return rowStrideOf(spread, axis) !== undefined && (spread.strides[axis] === 0 || spread.strides[axis] === 1);
  };
  const expanded = (): View => newView(shape, withInnermost(shape.length, axis), p.padded(shape[axis]));
  let view = p.view(operand);
  if (operand.shape.length === shape.length && elementCount(operand.shape) === elementCount(shape)) {
    view = p.arranged(operand, isUsable, expanded);
  } else if (!isUsable(view)) {
    const source = broadcast(view, shape);
    view = expanded();
    addCopy(p.work, source, view);
  }
  const spread = broadcast(view, shape);
  const kind = spread.strides[axis] === 0 ? "splat" : "lanes";
  return { buffer: view.buffer, offset: view.offset, stride: rowStrideOf(spread, axis) as number, kind };
}

/**
 * The step's epilogue over rows along `axis`, stored to `out`, which by default is a new place for the step's output.
 * It may add phases, so call it before the kernel's own.
 */
export function planSink(p: Planning, step: FusedStep, axis: number, out?: Rows): SinkPlan {
  const [output] = step.outputs;
  const operands = step.epilogue?.operands.slice(1).map((operand) => operandRows(p, operand, output, axis)) ?? [];
  const spec = { expr: step.epilogue?.expr, operands: operands.map(({ kind }) => kind) };
  return new SinkPlan(spec, out ?? p.createRows(output, axis), operands);
}
