/** Max and average pooling over one or two spatial axes. */
import { FLOAT_BYTES } from "../../../kernels/cpu/machine.js";
import { POOL_BLOCK_VECTORS, poolKernel } from "../../../kernels/cpu/pool.js";
import { windowCounts } from "../../../ops/pool.js";
import type { BoundNodeOf } from "../../../runtime/backend.js";
import { planSink } from "../epilogue.js";
import type { Planner } from "../planning.js";
import { advance } from "../view.js";
import { cellOf, forEachImage, windowAxes, windowRuns, withRank } from "./window.js";

/** For each spatial axis, the cells under each window. */
function countsOf(
  { inputs: [input], outputs: [output], attrs }: BoundNodeOf<"pool">,
  withPads: boolean,
): Float64Array[] {
  return attrs.kernel.map((_, axis) =>
    windowCounts(input.shape[axis + 2], output.shape[axis + 2], attrs, axis, withPads),
  );
}

export const pool: Planner<"pool"> = {
  supports: (node) =>
    node.inputs[0].dtype === "float32" &&
    node.attrs.kernel.length <= 2 &&
    countsOf(node, false).every((counts) => !counts.includes(0)),
  takesEpilogue: true,
  plan(p, node, step) {
    const { inputs, outputs, attrs } = node;
    const [images, channels] = inputs[0].shape;
    const [down, across] = withRank(windowAxes(inputs[0].shape, outputs[0].shape, attrs.kernel, attrs), 2);
    const [rowCounts, columnCounts] = [[1], ...countsOf(node, attrs.countPads === true)].slice(-2);
    const input = p.rows(inputs[0], 1);
    const sink = planSink(p, step, 1);
    const block = POOL_BLOCK_VECTORS * p.target.lanes;
    const kernel = p.work.kernel(poolKernel, { kind: attrs.kind, restChannels: channels % block, sink: sink.spec });
    const [pixelBytes, rowBytes] = [1, across.cells].map((pixels) => pixels * input.stride * FLOAT_BYTES);
    const shared = {
      ...sink.args,
      blocks: Math.floor(channels / block),
      inputRowBytes: down.stride * rowBytes,
      inputColumnBytes: across.stride * pixelBytes,
      tapRowBytes: down.dilation * rowBytes,
      tapColumnBytes: across.dilation * pixelBytes,
    };
    const columnRuns = windowRuns(across, 0, across.windows, (x) => columnCounts[x]);

    const addRows = (image: number, top: number, bottom: number): void => {
      for (const rows of windowRuns(down, top, bottom, (y) => rowCounts[y])) {
        for (const columns of columnRuns) {
          const y = image * down.cells + cellOf(down, rows.first, rows.firstTap);
          const cells = rowCounts[rows.first] * columnCounts[columns.first];
          const args = {
            input: advance(input, (y * across.cells + cellOf(across, columns.first, columns.firstTap)) * input.stride),
            rows: rows.count,
            columns: columns.count,
            tapRows: rows.taps,
            tapColumns: columns.taps,
            scale: attrs.kind === "max" ? undefined : p.table(`1/${cells}`, () => Float32Array.of(1 / cells)),
            row: (image * down.windows + rows.first) * across.windows + columns.first,
            rowGap: across.windows - columns.count,
          };
          p.work.call(kernel, args, shared);
        }
      }
    };
    const rows = images * down.windows;
    const cycles = 2 * rows * across.windows * down.taps * across.taps * Math.ceil(channels / p.target.lanes);
    p.work.split(rows, cycles, (first, end) => forEachImage(first, end, down.windows, addRows));
    return `${attrs.kind} pool`;
  },
};
