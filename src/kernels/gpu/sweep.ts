/** The skeleton of kernels in which each thread computes a few neighbouring results on its own. */
import type { Kernel, Register } from "../../asm/ptx/index.js";
import { elementCount } from "../../base/tensor.js";
import type { Expr } from "../../expr/expr.js";
import { Access, asFloat, type Lanes, laneCount, lanesFrom, ONE_LANE } from "./access.js";
import type { Tier } from "./device.js";
import { awaitEarlierKernels } from "./early-start.js";
import { emitExpression, hoistLiterals } from "./expression.js";
import type { Launch } from "./launch.js";
import { layoutOf } from "./layout.js";
import { BLOCK_THREADS, Source } from "./source.js";
import type { View } from "./view.js";

/** Its arguments are what the kernel has computed, if anything, and then the operands, which have the output's shape. */
export interface Formula {
  readonly expr: Expr;
  readonly operands: readonly View[];
}

/** Where a thread stands. */
export interface Site {
  readonly source: Source;
  readonly k: Kernel;
  /** Of its first lane, in the output. */
  readonly coordinates: readonly Register[];
  readonly lanes: Lanes;
}

export interface Sweep {
  readonly name: string;
  readonly tier: Tier;
  readonly output: View;
  /** By default the output's packed axis. It must be that where the output's rows are padded. */
  readonly lanesAxis?: number;
  /** By default a vector of the output. */
  readonly laneCount?: number;
  /** The axes by which threads are numbered, slowest first. By default the output's layout. */
  readonly order?: readonly number[];
  /** Gives each thread this many neighbouring positions of another axis too. */
  readonly strip?: { readonly axis: number; readonly length: number };
  /** Runs before the inputs are ready, so it may read constants alone. */
  readonly prefetch?: (site: Site) => void;
  /** One register for each lane, for each position of the strip in turn. */
  readonly compute?: (site: Site) => Register[];
  readonly formula?: Formula;
}

export function loadAt({ source, lanes, coordinates }: Site, view: View): Register[] {
  const access = new Access(source, view, lanes);
  return access.load(access.offset(coordinates));
}

/** The formula for each lane. Each of `computed` is one of its first arguments, by lane. */
export function applyFormula(site: Site, formula: Formula, computed: readonly Register[][], output: View): Register[] {
  const { k, lanes } = site;
  const columns = [...computed, ...formula.operands.map((operand) => loadAt(site, operand))];
  const { expr, values } = hoistLiterals(formula.expr, columns.length);
  const literals = values.map((value) => site.source.float(value));
  return Array.from({ length: lanes.count }, (_, lane) => {
    const args = [...columns.map((column) => asFloat(k, column[lane])), ...literals];
    return emitExpression(k, expr, args, output.dtype !== "float16");
  });
}

/** Computes the lanes one at a time, for kernels whose reads do not lie side by side. Spare lanes repeat the last. */
export function eachLane(site: Site, compute: (site: Site) => Register[]): Register[] {
  const { k, lanes, coordinates } = site;
  if (lanes.count === 1) return compute(site);
  return Array.from({ length: lanes.count }, (_, lane) => {
    const step = lanes.remaining ? k.min(k.sub(lanes.remaining, 1), lane) : lane;
    const own = coordinates.with(lanes.axis, k.add(coordinates[lanes.axis], step));
    return compute({ ...site, coordinates: own, lanes: ONE_LANE })[0];
  });
}

/** One thread for each group of lanes of the output, which stores what `compute` and then `formula` give. */
export function sweep({ name, tier, output, compute, formula, strip, ...options }: Sweep): Launch {
  const source = new Source(name, tier);
  const { k } = source;
  const axis = options.lanesAxis ?? output.packedAxis;
  const count = axis === undefined ? 1 : (options.laneCount ?? laneCount([output]));
  const order = options.order ?? layoutOf(output).order;
  const spanOn = (each: number): number => (each === axis ? count : each === strip?.axis ? strip.length : 1);
  const sizes = order.map((each) => Math.ceil(output.shape[each] / spanOn(each)));
  const threads = elementCount(sizes);

  const position = k.mad(k.special("ctaid.x"), BLOCK_THREADS, k.special("tid.x"));
  k.returnIf(k.compare(position, "ge", source.integer(threads)));
  const ordered = source.coordinates(k.variable("s32", position), sizes);
  const coordinates = output.shape.map((_, each) => k.mul(ordered[order.indexOf(each)], spanOn(each)));
  const lanes = axis === undefined ? ONE_LANE : lanesFrom(source, axis, count, coordinates[axis], output.shape[axis]);

  const site = { source, k, coordinates, lanes };
  options.prefetch?.(site);
  awaitEarlierKernels(k);
  const computed = compute?.(site);
  const target = new Access(source, output, lanes);
  for (let step = 0; step < (strip?.length ?? 1); step++) {
    if (strip && step > 0) {
      coordinates[strip.axis] = k.add(coordinates[strip.axis], 1);
      k.returnIf(k.compare(coordinates[strip.axis], "ge", source.integer(output.shape[strip.axis])));
    }
    const own = computed ? [computed.slice(step * count, (step + 1) * count)] : [];
    target.store(target.offset(coordinates), formula ? applyFormula(site, formula, own, output) : own[0]);
  }
  return source.launch([Math.ceil(threads / BLOCK_THREADS)]);
}
