/** Shapes as callers write them: numbers, symbols and ranges. */

import { KilnError } from "../base/errors.js";
import { formatShape } from "../base/tensor.js";
import { asSymbol, type Dim, symbol } from "../dims/dim.js";
import type { SourceModel } from "../formats/format.js";
import type { Profile, ShapeRange, Value } from "../graph/graph.js";
import { axisName, findInput } from "../surgery/inputs.js";
import { checkArgument } from "./arguments.js";
import * as kinds from "./kinds.js";

export interface SizeRange {
  readonly min: number;
  /** The size to tune for. By default the present size where that lies in the range, and else `max`. */
  readonly opt?: number;
  readonly max: number;
  /** The symbol for the size. */
  readonly name?: string;
}

/** A number, a symbol, or a range. Text is read as it is typed: "8" is a number, "1..4" a range, and "?" a free size. */
export type SizeSpec = number | string | SizeRange;

/** A size for each axis, or a profile's three shapes. */
export type ShapeSpec = readonly SizeSpec[] | (Omit<ShapeRange, "opt"> & Partial<ShapeRange>);

/** A size, a symbol, a range, or `null` for a free size without a name. */
type Parsed = Dim | SizeRange | null;

const isCount = (size: unknown): size is number => Number.isSafeInteger(size) && (size as number) >= 0;
const isRange = (size: Parsed): size is SizeRange => typeof size === "object" && size !== null && !("terms" in size);

export function parseSize(spec: SizeSpec, where: string): Parsed {
  if (spec === -1) return null;
  if (isCount(spec)) return spec;
  if (typeof spec === "string") {
    const text = spec.trim();
    if (text === "?" || text === "-1") return null;
    const sizes = /^\d+(\s*\.\.\s*\d+){0,2}$/.test(text) ? text.split("..").map(Number) : [];
    if (sizes.length === 1) return parseSize(sizes[0], where);
    if (sizes.length > 1)
      return parseSize({ min: sizes[0], opt: sizes[2] && sizes[1], max: sizes[sizes.length - 1] }, where);
    if (/^[\p{L}_]/u.test(text)) return symbol(text);
  } else if (
    typeof spec === "object" &&
    spec &&
    [spec.min, spec.opt === undefined ? 0 : spec.opt, spec.max].every(isCount)
  ) {
    const { min, opt, max, name } = spec;
    checkArgument(name, kinds.optional(kinds.text), `the name of ${where}`);
    if (min > max) throw new KilnError("INVALID_PROFILE", `${where} has its min, ${min}, above its max, ${max}`);
    if (opt !== undefined && (opt < min || opt > max))
      throw new KilnError("INVALID_PROFILE", `${where} has its opt, ${opt}, outside ${min}..${max}`);
    return min === max ? min : spec;
  }
  throw new KilnError(
    "INVALID_ARGUMENT",
    `${where} cannot be ${typeof spec === "object" ? "that" : JSON.stringify(`${spec}`)}`,
    {
      hint: 'A size is a whole number, a name such as "N", or a range such as "1..4".',
    },
  );
}

function parseShape(spec: ShapeSpec, name: string): Parsed[] {
  const input = `input ${JSON.stringify(name)}`;
  const parse = (size: SizeSpec, axis: number): Parsed => parseSize(size, `axis ${axis} of ${input}`);
  if (Array.isArray(spec)) return Array.from(spec, parse);
  const { min, opt, max } = (spec ?? {}) as Partial<ShapeRange>;
  if (!Array.isArray(min) || !Array.isArray(max))
    throw new KilnError("INVALID_ARGUMENT", `the shape of ${input} must be a list of sizes, or { min, opt, max }`);
  if (min.length !== max.length || min.length !== (opt ?? min).length)
    throw new KilnError("INVALID_PROFILE", `the min, opt and max of ${input} differ in rank`);
  return min.map((low, axis) => parse({ min: low, opt: opt?.[axis], max: max[axis] }, axis));
}

function defaultOptimum({ min, max }: SizeRange, present: Dim | null | undefined, axis: number): number {
  // A file that was frozen at the very bottom of its range holds a placeholder, except for a batch of 1.
  const fits = typeof present === "number" && present <= max && (axis === 0 ? present >= min : present > min);
  return fits ? present : axis === 0 ? min : max;
}

/** A free size without bounds keeps the range that it has, if it has one. */
function rangeOf(input: Value, sizes: readonly Parsed[], saved: ShapeRange | undefined): ShapeRange | undefined {
  if (!sizes.some(isRange)) return undefined;
  const axes = sizes.map((size, axis): [number, number, number] => {
    if (typeof size === "number") return [size, size, size];
    if (isRange(size))
      return [size.min, size.opt ?? defaultOptimum(size, saved?.opt[axis] ?? input.shape?.[axis], axis), size.max];
    if (saved && saved.min[axis] < saved.max[axis]) return [saved.min[axis], saved.opt[axis], saved.max[axis]];
    const spelled = formatShape(sizes.map((each) => (isRange(each) ? "range" : each)));
    throw new KilnError(
      "INVALID_PROFILE",
      `input ${JSON.stringify(input.name)} is ${spelled}, but a saved range needs bounds for axis ${axis} too`,
      {
        hint: "Give that axis a range, as in 1..8, or a number.",
      },
    );
  });
  const [min, opt, max] = [0, 1, 2].map((end) => axes.map((ends) => ends[end]));
  return { min, opt, max };
}

/** The shapes with a symbol for each range, and the ranges of the inputs that have any. */
export function resolveShapes(
  model: SourceModel,
  specs: Readonly<Record<string, ShapeSpec>>,
): { shapes: Record<string, Dim[]>; ranges: Profile } {
  if (!kinds.record.accepts(specs))
    throw new KilnError("INVALID_ARGUMENT", "shapes go by input name, as in { image: [1, 3, 224, 224] }");
  const parsed = Object.entries(specs).map(([name, spec]) => ({
    input: findInput(model, name),
    sizes: parseShape(spec, name),
  }));
  const others = model.graph.inputs.filter((input) => !parsed.some((each) => each.input === input));
  const named = [...parsed.flatMap(({ sizes }) => sizes), ...others.flatMap(({ shape }) => shape ?? [])];
  const taken = new Set(named.flatMap((size) => (isRange(size) ? size.name : asSymbol(size ?? 0)?.name) ?? []));
  const [shapes, ranges]: [[string, Dim[]][], [string, ShapeRange][]] = [[], []];
  for (const { input, sizes } of parsed) {
    const shape = sizes.map((size, axis) => {
      if (size !== null && !isRange(size)) return size;
      const own = size?.name ?? asSymbol(input.shape?.[axis] ?? 0)?.name;
      let name = own ?? axisName(model, input, axis, sizes);
      while (!own && taken.has(name)) name += "_";
      taken.add(name);
      return symbol(name);
    });
    const { ranges: saved = {} } = model.graph;
    const range = rangeOf(input, sizes, Object.hasOwn(saved, input.name) ? saved[input.name] : undefined);
    shapes.push([input.name, shape]);
    if (range) ranges.push([input.name, range]);
  }
  return { shapes: Object.fromEntries(shapes), ranges: Object.fromEntries(ranges) };
}
