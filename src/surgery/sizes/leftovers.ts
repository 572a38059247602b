/** Sizes that stay baked although the shapes still fit: the cases that would give a wrong answer without an error. */
import { isFloat } from "../../base/dtype.js";
import { KilnError } from "../../base/errors.js";
import { numbersOf } from "../../base/tensor.js";
import * as dims from "../../dims/index.js";
import { labelOf } from "../../formats/lower.js";
import type { SliceSite } from "../../formats/sizes.js";
import { type CoreNode, type CoreValue, present, type Value } from "../../graph/graph.js";
import { isOp } from "../../ops/infer.js";
import { type Layout, layoutVaries, newSize, oldSize, sampled } from "./axes.js";
import type { NodeContext } from "./context.js";

/** The core nodes that read an input of the source node directly, on its behalf. */
function coreReaders({ node }: NodeContext, core: CoreValue | undefined): CoreNode[] {
  return [...(core?.consumers ?? [])].filter((reader) => reader.sources.includes(labelOf(node)));
}

interface Cut {
  readonly axis: number;
  readonly start: number;
  readonly end: number;
  readonly layout: Layout;
  readonly reachedEnd: boolean;
}

/** The cuts through varying axes that are as long as before, or shorter than the axis now needs. */
function bakedCuts(context: NodeContext): Cut[] {
  const { node, pass, progress } = context;
  const [input] = present(node.inputs);
  const [output] = present(node.outputs);
  const layouts = pass.axes.of(input);
  const [oldInput, oldOutput] = [pass.old.values.get(input), pass.old.values.get(output)];
  const [newInput, newOutput] = [progress.values.get(input), progress.values.get(output)];
  const rangesOf = (
    x: CoreValue | undefined,
    result: CoreValue | undefined,
  ): [dims.Dim, dims.Dim, number][] | undefined => {
    const cut = coreReaders(context, x).findLast((reader) => isOp(reader, "slice"));
    if (x && x === result) return x.shape.map((size) => [0, size, 1]);
    return isOp(cut, "slice")
      ? cut.attrs.starts.map((start, i) => [start, cut.attrs.sizes[i], cut.attrs.steps[i]])
      : undefined;
  };
  const [before, after] = [rangesOf(oldInput, oldOutput), rangesOf(newInput, newOutput)];
  if (!layouts || !before || !after) return [];
  return layouts.flatMap((layout, axis) => {
    const [start, count, step] = before[axis];
    if (!layoutVaries(layout) || typeof start !== "number" || typeof count !== "number" || step < 1) return [];
    const [now, length] = [after[axis], newSize(layout)];
    const toEnd = dims.ceilDiv(dims.sub(length, start), step);
    const isStuck = now[0] === start || (typeof now[0] !== "number" && sampled(now[0]) === start);
    if (!isStuck || sampled(now[1]) !== count || sampled(toEnd) === count) return [];
    const end = start + count * step;
    return { axis, start, end, layout, reachedEnd: end >= oldSize(layout) };
  });
}

/** After a slice is lowered: an end that was the axis's size meant "to the end". Returns whether the node changed. */
export function freeSlice(context: NodeContext, site: SliceSite): boolean {
  const cuts = bakedCuts(context);
  for (const { axis, start, end, layout, reachedEnd } of cuts) {
    const problem = `${site.holder} takes ${start}..${end} of axis ${axis}, which was ${oldSize(layout)} long and is now ${newSize(layout)}`;
    if (reachedEnd && start > oldSize(layout) / 4)
      throw context.refusal(`${problem}: it may mean the last elements, or all from ${start} on`);
    if (!reachedEnd && end > 1 && end >= oldSize(layout) / 2)
      context.warn(`${problem}; these positions stay as they are`);
  }
  const opened = cuts.filter(({ reachedEnd }) => reachedEnd);
  const axes = opened.map(({ axis }) => axis);
  if (axes.length === 0) return false;
  if (!site.openEnds(axes, context)) {
    throw context.refusal(
      `${site.holder} ends at the old size of axis ${axes[0]}, and the format cannot say "to the end"`,
    );
  }
  const ends = opened.map(({ layout }) => oldSize(layout));
  context.report(site.holder, `end ${ends.join(", ")}`, "to the end");
  return true;
}

/** The axes of an input along which a core op combines or picks elements. */
function combinedAxes(reader: CoreNode, input: CoreValue): readonly number[] {
  const rank = input.shape.length;
  if (isOp(reader, "matmul")) {
    const [a, b] = [reader.attrs.transposeA ? 2 : 1, reader.attrs.transposeB ? 1 : 2];
    return reader.inputs.flatMap((each, i) => (each === input ? rank - (i === 0 ? a : b) : []));
  }
  if (reader.inputs[0] !== input) return [];
  if (isOp(reader, "slice"))
    return [...input.shape.keys()].filter((i) => !dims.same(reader.attrs.sizes[i], input.shape[i]));
  if (isOp(reader, "conv") || isOp(reader, "pool")) return [...input.shape.keys()].slice(reader.op === "conv" ? 1 : 2);
  return [reader.attrs.axis ?? reader.attrs.axes ?? []].flat().filter((axis) => typeof axis === "number");
}

/** A batch that a rewrite merged into another axis is sound only while nothing mixes the elements of that axis. */
function refuseMixedBatch(context: NodeContext, input: Value, layouts: readonly Layout[]): void {
  const core = context.progress.values.get(input);
  for (const [axis, layout] of layouts.entries()) {
    const merger = layout.find(({ mergedBy }) => mergedBy)?.mergedBy;
    if (!merger || !core || !coreReaders(context, core).some((reader) => combinedAxes(reader, core).includes(axis)))
      continue;
    const problem = `its constant shape has no axis for a size that was 1, and merging that size into axis ${axis} would make ${JSON.stringify(labelOf(context.node))} combine elements that were apart`;
    const hint = "Keep that size at 1, or give the node a shape with such an axis.";
    throw new KilnError("CANNOT_RESHAPE", problem, { node: labelOf(merger), op: merger.op, hint });
  }
}

/** An average over the whole old map may have been a global one before the export. */
function warnOfWholeWindow(context: NodeContext, input: Value, layouts: readonly Layout[]): void {
  for (const reader of coreReaders(context, context.progress.values.get(input))) {
    if (!isOp(reader, "pool") || reader.attrs.kind !== "average") continue;
    const { kernel, padsBegin } = reader.attrs;
    const maps = layouts.slice(2);
    if (!maps.some(layoutVaries) || !maps.every((map, i) => kernel[i] === oldSize(map) && padsBegin[i] === 0)) continue;
    if (maps.every((map) => newSize(map) === oldSize(map))) continue;
    context.warn(
      `its ${kernel.join("x")} window covered the whole map, and stays that size; use global pooling if that was meant`,
    );
  }
}

/** Smaller numbers are too often something else. */
const SMALLEST_TELLING_SIZE = 48;

/** A factor that equals an old input size, or its reciprocal, probably normalises coordinates. */
export function warnOfScalars(context: NodeContext, changed: ReadonlySet<number>): void {
  const inputs = present(context.node.inputs);
  // On the picture itself, such a factor scales pixel values.
  if (
    inputs.some((input) => context.pass.axes.oldShape(input)?.some((size) => changed.has(sampled(size)) && size !== 1))
  )
    return;
  for (const input of inputs) {
    const core = context.progress.values.get(input);
    if (!core?.constant || !isFloat(core.dtype) || core.constant.elementCount > 4) continue;
    const isSize = (value: number): boolean =>
      [...changed].some(
        (size) => size >= SMALLEST_TELLING_SIZE && (value === size || Math.abs(value * size - 1) < 1e-6),
      );
    const values = numbersOf(core.constant.tensor());
    if (values.length > 0 && values.every(isSize))
      context.warn(`constant ${JSON.stringify(input.name)} looks like the old input size, and stays as it is`);
  }
}

/** For any node, once it is lowered. */
export function checkLeftovers(context: NodeContext): void {
  for (const input of present(context.node.inputs)) {
    const layouts = context.pass.axes.of(input);
    if (!layouts?.some(layoutVaries)) continue;
    refuseMixedBatch(context, input, layouts);
    warnOfWholeWindow(context, input, layouts);
  }
}
