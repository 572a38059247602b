/** Floating-point formats narrower than float32, such as bfloat16 and the float8 family. */
import { numbersOf, tensorFrom } from "../../base/tensor.js";
import { roundHalfToEven } from "../../expr/expr.js";
import * as field from "../attributes.js";
import { defineOp } from "../definition.js";

const formatFields = {
  fractionBits: field.integer(0),
  /** Subtracted from the stored exponent. */
  bias: field.integer(0),
  largest: field.real,
  /** "ieee" has infinities and NaNs, "nan" NaNs above `largest`, and "nanForMinusZero" one NaN in place of -0. */
  specials: field.oneOf("ieee", "nan", "nanForMinusZero", "none"),
};

export type NarrowFloat = field.BoundForm<typeof formatFields>;

export const BFLOAT16: NarrowFloat = { fractionBits: 7, bias: 127, largest: 255 * 2 ** 120, specials: "ieee" };

/** The value of a code of `bits` bits, the highest of which is the sign. */
export function decodeNarrowFloat(code: number, bits: number, format: NarrowFloat): number {
  const { fractionBits, bias, largest, specials } = format;
  const signBit = 1 << (bits - 1);
  if (specials === "nanForMinusZero" && code === signBit) return Number.NaN;
  const [exponent, fraction] = [(code & (signBit - 1)) >> fractionBits, code & ((1 << fractionBits) - 1)];
  let magnitude = (fraction + (exponent ? 1 << fractionBits : 0)) * 2 ** (Math.max(exponent, 1) - bias - fractionBits);
  if (magnitude > largest) magnitude = specials === "ieee" && fraction === 0 ? Number.POSITIVE_INFINITY : Number.NaN;
  return code & signBit ? -magnitude : magnitude;
}

function roundTo({ fractionBits, bias, largest, specials }: NarrowFloat, saturate: boolean, value: number): number {
  const step = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), 1 - bias) - fractionBits);
  const rounded = Number.isFinite(value) ? roundHalfToEven(value / step) * step : value;
  if (!(Math.abs(rounded) > largest)) return rounded;
  if (saturate || specials === "none") return Math.sign(value) * largest;
  return specials === "ieee" ? value * Number.POSITIVE_INFINITY : Number.NaN;
}

/** The nearest value that the format holds, ties to even, as float32. With `saturate`, overflow gives the largest. */
export const roundFloat = defineOp({
  attributes: { ...formatFields, saturate: field.flag },
  inputs: [1, 1],
  infer: ([{ shape }]) => ({ dtype: "float32", shape }),
  run([x], attrs) {
    const rounded = new Float64Array(numbersOf(x)).map((value) => roundTo(attrs, attrs.saturate, value));
    return tensorFrom("float32", x.shape, rounded);
  },
});
