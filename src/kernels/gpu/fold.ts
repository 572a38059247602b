/** Reductions, softmax and norms: a team of threads folds each row, once or several times, and then writes results. */
import { at, type Kernel, type Register } from "../../asm/ptx/index.js";
import { elementCount } from "../../base/tensor.js";
import type { Expr } from "../../expr/expr.js";
import { Access, allOf, asFloat, isLive, type Lanes, laneCount, lanesFrom, ONE_LANE } from "./access.js";
import type { DeviceFacts } from "./device.js";
import { awaitEarlierKernels } from "./early-start.js";
import { emitExpression, extreme } from "./expression.js";
import type { Launch } from "./launch.js";
import { layoutOf, mergeAxes, paddedAxisOf } from "./layout.js";
import { BLOCK_THREADS, Source, WARP } from "./source.js";
import { applyFormula, type Formula, loadAt, type Site } from "./sweep.js";
import type { View } from "./view.js";

const IDENTITIES = { sum: 0, prod: 1, max: Number.NEGATIVE_INFINITY, min: Number.POSITIVE_INFINITY } as const;

export type FoldKind = keyof typeof IDENTITIES;

/**
 * An expression's arguments are the position in the row (of a fold over one axis), the elements of the inputs, and
 * the totals of the earlier folds.
 */
export interface Fold {
  readonly kind: FoldKind;
  readonly term: Expr;
  /** Multiplies the total. */
  readonly scale?: number;
}

/** All views have one shape. */
export interface FoldProblem {
  readonly inputs: readonly View[];
  readonly axes: readonly number[];
  readonly folds: readonly Fold[];
  readonly result: Expr;
  /** Whether each element has a result. Otherwise each row has one, of the totals alone, and the output repeats it. */
  readonly isPerElement: boolean;
  /** If its rows are padded, then along the first input's packed axis, which is not folded away. */
  readonly output: View;
  readonly formula?: Formula;
  /** Cuts each row into parts, whose results lie `stride` elements apart. */
  readonly split?: { readonly parts: number; readonly stride: number };
}

/** How rows are shared out among threads. */
export interface Teams {
  readonly views: readonly View[];
  readonly kept: readonly number[];
  readonly folded: readonly number[];
  readonly lanesAxis: number | undefined;
  readonly laneCount: number;
  /** Each axis's size, in groups of lanes. */
  readonly sizes: readonly number[];
  readonly rows: number;
  readonly rowLength: number;
  /** Threads for one row: a power of two. */
  readonly size: number;
  /** The distance between neighbouring members' thread numbers. */
  readonly spacing: number;
  readonly blocks: number;
}

export function formTeams({ inputs, output, formula, axes }: FoldProblem, facts: DeviceFacts): Teams {
  const { order } = layoutOf(inputs[0]);
  const groups = [false, true].map((isFolded) => order.filter((axis) => axes.includes(axis) === isFolded));
  const merged = mergeAxes([output, ...inputs, ...(formula?.operands ?? [])], groups, 1, paddedAxisOf(output));
  const [kept, folded] = merged.groups;
  const main = merged.views[1];
  const [lanesAxis, lanes] = [main.packedAxis, main.packedAxis === undefined ? 1 : laneCount([main, output])];
  const sizes = main.shape.map((size, axis) => (axis === lanesAxis ? Math.ceil(size / lanes) : size));
  const [rows, rowLength] = [kept, folded].map((group) => elementCount(group.map((axis) => sizes[axis])));

  // Few sizes of team, so that a new shape seldom needs new code. Neighbouring threads read neighbouring memory.
  const rowsAreContiguous = folded.includes(layoutOf(main).order[sizes.length - 1]);
  const fillsCard = (size: number): boolean => rows * size >= facts.multiprocessors * facts.threadsPerMultiprocessor;
  const suffices = (size: number): boolean =>
    rowLength <= 2 * size || (fillsCard(2 * size) && (!rowsAreContiguous || size === WARP));
  const choices = rowsAreContiguous ? [1, 8, WARP, BLOCK_THREADS] : [1, 8, 64];
  const size = choices.find(suffices) ?? choices[choices.length - 1];
  const spacing = rowsAreContiguous ? 1 : BLOCK_THREADS / size;
  const blocks = Math.ceil((rows * size) / BLOCK_THREADS);
  return {
    views: merged.views,
    kept,
    folded,
    lanesAxis,
    laneCount: lanes,
    sizes,
    rows,
    rowLength,
    size,
    spacing,
    blocks,
  };
}

function combine(k: Kernel, kind: FoldKind, a: Register, b: Register): Register {
  if (kind === "sum") return k.add(a, b);
  return kind === "prod" ? k.mul(a, b) : extreme(k, kind, a, b);
}

/** Combines a value among the threads whose numbers differ in the bits from `low` up to, but without, `high`. */
export function acrossWarp(k: Kernel, kind: FoldKind, own: Register, low: number, high: number): Register {
  let total = own;
  for (let distance = low; distance < high; distance *= 2) {
    total = combine(k, kind, total, k.compute("shfl.sync.bfly.b32", "f32", total, distance, WARP - 1, 0xffffffff));
  }
  return total;
}

/** Gives every member its team's totals: by shuffles within a warp, and through shared memory between warps. */
function shareTotals(k: Kernel, { size, spacing }: Teams, kind: FoldKind, own: readonly Register[]): Register[] {
  const distance = Math.max(spacing, Math.min(WARP, size * spacing));
  const totals = own.map((total) => acrossWarp(k, kind, total, spacing, distance));
  if (distance === size * spacing) return totals;
  const shared = k.shared(4 * BLOCK_THREADS * totals.length);
  const thread = k.special("tid.x");
  const [mine, first] = [thread, k.and(thread, distance - 1)].map((slot) => k.mad(slot, 4, shared));
  for (const [lane, total] of totals.entries()) k.emit("st.shared.f32", at(mine, 4 * BLOCK_THREADS * lane), total);
  k.barrier();
  return totals.map((_, lane) =>
    Array.from({ length: BLOCK_THREADS / distance }, (_, partner) =>
      k.compute("ld.shared.f32", "f32", at(first, 4 * (BLOCK_THREADS * lane + partner * distance))),
    ).reduce((a, b) => combine(k, kind, a, b)),
  );
}

export function foldKernel(problem: FoldProblem, facts: DeviceFacts): Launch {
  const teams = formTeams(problem, facts);
  const { kept, folded, sizes, lanesAxis, size, spacing } = teams;
  const [output, ...others] = teams.views;
  const [inputs, operands] = [others.slice(0, problem.inputs.length), others.slice(problem.inputs.length)];
  const source = new Source("fold", facts.tier);
  const { k } = source;
  const [thread, block, part] = (["tid.x", "ctaid.x", "ctaid.y"] as const).map((name) =>
    k.variable("s32", k.special(name)),
  );
  const member = k.and(k.shr(thread, Math.log2(spacing)), size - 1);
  const team = spacing === 1 ? k.shr(thread, Math.log2(size)) : k.and(thread, spacing - 1);
  // Spare teams repeat the last row, as every thread must take part in the shuffles and barriers.
  const row = k.mad(block, BLOCK_THREADS / size, team);
  const isOwnRow = k.compare(row, "lt", source.integer(teams.rows));
  const sizesOf = (group: readonly number[]): number[] => group.map((axis) => sizes[axis]);
  const rowCoordinates = source.coordinates(k.min(row, source.integer(teams.rows - 1)), sizesOf(kept));
  const foldsLanes = lanesAxis !== undefined && folded.includes(lanesAxis);

  const siteAt = (position: Register, withLanes: boolean): Site => {
    const coordinates = [...rowCoordinates, ...source.coordinates(position, sizesOf(folded))];
    let lanes: Lanes = ONE_LANE;
    if (lanesAxis !== undefined && withLanes) {
      coordinates[lanesAxis] = k.mul(coordinates[lanesAxis], teams.laneCount);
      lanes = lanesFrom(source, lanesAxis, teams.laneCount, coordinates[lanesAxis], output.shape[lanesAxis]);
    }
    return { source, k, coordinates, lanes };
  };
  const totals: Register[][] = [];
  const evaluate = (site: Site, expr: Expr, exact: boolean): Register[] => {
    const columns = inputs.map((input) => loadAt(site, input));
    return columns[0].map((_, lane) => {
      const position = k.add(site.coordinates[sizes.length - 1], foldsLanes ? lane : 0);
      const elements = columns.map((column) => asFloat(k, column[lane]));
      const own = totals.map((total) => total[foldsLanes ? 0 : lane]);
      return emitExpression(k, expr, [k.compute("cvt.rn.f32.s32", "f32", position), ...elements, ...own], exact);
    });
  };
  const forEachElement = (body: (site: Site) => void): void => {
    const step = source.integer(size * (problem.split?.parts ?? 1));
    k.loop(k.mad(part, size, member), source.integer(teams.rowLength), step, (position) =>
      body(siteAt(position, true)),
    );
  };

  awaitEarlierKernels(k);
  for (const { kind, term, scale } of problem.folds) {
    const running = Array.from({ length: teams.laneCount }, () => k.variable("f32", IDENTITIES[kind]));
    forEachElement((site) => {
      for (const [lane, value] of evaluate(site, term, true).entries()) {
        const next = combine(k, kind, running[lane], value);
        k.predicated(isLive(k, site.lanes, lane), () => k.assign(running[lane], next));
      }
    });
    const own = foldsLanes ? [running.reduce((a, b) => combine(k, kind, a, b))] : running;
    const shared = shareTotals(k, teams, kind, own);
    const factor = scale === undefined ? undefined : source.float(scale);
    totals.push(factor ? shared.map((total) => k.mul(total, factor)) : shared);
  }

  const write = (site: Site, guard: Register | undefined): void => {
    const values = evaluate(site, problem.result, output.dtype !== "float16");
    const results = problem.formula ? applyFormula(site, { ...problem.formula, operands }, [values], output) : values;
    const target = new Access(source, output, site.lanes);
    const start = problem.split && k.mul(part, source.integer(problem.split.stride));
    target.store(target.offset(site.coordinates, start), results, guard);
  };
  if (problem.isPerElement) forEachElement((site) => write(site, isOwnRow));
  else write(siteAt(k.variable("s32", 0), !foldsLanes), allOf(k, isOwnRow, k.compare(member, "eq", 0)));
  return source.launch([teams.blocks, problem.split?.parts ?? 1]);
}
