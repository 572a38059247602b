/**
 * The nodes that become expressions, and so fuse: pointwise functions, casts and linear quantisation.
 *
 * A segment holds integers and bools as floats. That is exact for the narrow types. A wider one is rounded on its way
 * in, so all that may read it are casts for which that makes no difference.
 */
import { type DType, integerRange, isFloat } from "../../base/dtype.js";
import { Memo } from "../../base/memo.js";
import { apply, type Expr, exprKey } from "../../expr/expr.js";
import type { FunctionName } from "../../expr/functions.js";
import { pointwiseExpr } from "../../ops/pointwise.js";
import type { BoundNode } from "../../runtime/backend.js";
import { keyOf } from "./kernel-cache.js";

const EXACT_TYPES: readonly DType[] = ["float32", "bool", "int8", "uint8", "int16", "uint16"];
/** These mean the same on integers as on floats. */
const ORDER_FUNCTIONS: readonly FunctionName[] = ["where", "not", "equal", "less", "lessOrEqual", "max", "min", "relu"];
const LOGIC_FUNCTIONS: readonly FunctionName[] = ["and", "or", "xor"];

export const isExactAsFloat = (dtype: DType): boolean => EXACT_TYPES.includes(dtype);

const rangeOf = (dtype: DType): number[] => integerRange(dtype).map(Number);
const ifLess = (a: Expr, b: number, then: Expr | number, otherwise: Expr | number): Expr =>
  apply("select", apply("less", a, b), then, otherwise);

/** Wraps a whole number into the type's range. Every step is exact. What is not finite gives 0. */
function wrapped(whole: Expr, dtype: DType): Expr {
  const [lowest, highest] = rangeOf(dtype);
  const period = lowest < 0 ? -2 * lowest : highest + 1;
  const turns = apply(lowest < 0 ? "round" : "floor", apply("mul", whole, 1 / period));
  const rest = apply("sub", whole, apply("mul", turns, period));
  const inRange = lowest < 0 ? ifLess(rest, -lowest, rest, lowest) : rest;
  return apply("select", apply("equal", rest, rest), inRange, 0);
}

function castExpr(x: Expr, from: DType, to: DType): Expr | undefined {
  if (from === "float16" || to === "float16") return undefined;
  if (to === "float32") return x;
  if (to === "bool") return from === "float64" ? undefined : apply("select", x, 1, 0);
  if (!isExactAsFloat(from)) return undefined;
  if (isFloat(to)) return x;
  const [lowest, highest] = rangeOf(to);
  if (!isFloat(from) && rangeOf(from).every((limit) => limit >= lowest && limit <= highest)) return x;
  // A negative number would wrap to one that no float holds.
  if (to === "uint32" || to === "uint64") return undefined;
  return wrapped(isFloat(from) ? ifLess(x, 0, apply("ceil", x), apply("floor", x)) : x, to);
}

/** Most layers repeat a few functions, which every new shape asks for again. */
const expressions = new Memo<Expr | undefined>();

/** The node's result over the given arguments, if it has such a form. */
export function expressionOf(node: BoundNode, args: readonly Expr[]): Expr | undefined {
  const { op, attrs, inputs, outputs } = node;
  if (op !== "pointwise" && op !== "cast" && op !== "quantize" && op !== "dequantize") return undefined;
  let key = `${op} ${keyOf(attrs)} ${outputs[0].dtype}`;
  for (let index = 0; index < inputs.length; index++) key += ` ${inputs[index].dtype} ${exprKey(args[index])}`;
  return expressions.get(key, () => buildExpression(node, args.slice(0, inputs.length)));
}

function buildExpression(node: BoundNode, args: readonly Expr[]): Expr | undefined {
  const types = node.inputs.map(({ dtype }) => dtype);
  const result = node.outputs[0].dtype;
  if (node.op === "cast") return castExpr(args[0], types[0], result);
  if (!types.every(isExactAsFloat) || !isExactAsFloat(result)) return undefined;
  const [x, scale, zeroPoint] = args;
  if (node.op === "dequantize") return apply("mul", apply("sub", x, zeroPoint), scale);
  if (node.op === "quantize") {
    const [lowest, highest] = rangeOf(result);
    const { low = lowest, high = highest } = node.attrs;
    if (low < lowest || high > highest) return undefined;
    const level = apply("add", apply("round", apply("div", x, scale)), zeroPoint);
    return apply("select", apply("equal", level, level), apply("min", apply("max", level, low), high), 0);
  }
  if (node.op !== "pointwise") return undefined;
  const { fn } = node.attrs;
  const only = LOGIC_FUNCTIONS.includes(fn) ? "bool" : "float32";
  return ORDER_FUNCTIONS.includes(fn) || types.every((dtype) => dtype === only)
    ? pointwiseExpr(node.attrs, args)
    : undefined;
}
