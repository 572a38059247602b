import { apply, type Expr, type Primitive } from "./expr.js";

/** A named pointwise function. Its operands share one dtype, except for the condition of `where`. */
export interface PointwiseFunction {
  readonly arity: number;
  /** How many numbers of the node's `params` it takes. */
  readonly paramCount: number;
  /** Whether the result is `bool` rather than of the operands' type. */
  readonly givesBool?: boolean;
  /** The meaning on floats. Absent for a function of integers alone. */
  readonly expr?: (args: readonly Expr[], params: readonly number[]) => Expr;
  /** The exact meaning on integers and bools. Without it they go through `expr`, and the result is truncated. */
  readonly integer?: (a: bigint, b: bigint, c: bigint) => bigint;
}

type Operand = Expr | number;
type IntegerForm = PointwiseFunction["integer"];

const add = (a: Operand, b: Operand): Expr => apply("add", a, b);
const sub = (a: Operand, b: Operand): Expr => apply("sub", a, b);
const mul = (a: Operand, b: Operand): Expr => apply("mul", a, b);
const div = (a: Operand, b: Operand): Expr => apply("div", a, b);
const exp = (a: Operand): Expr => apply("exp", a);
const ifLess = (a: Operand, b: Operand, then: Operand, otherwise: Operand): Expr =>
  apply("select", apply("less", a, b), then, otherwise);
const clamp = (x: Operand, low: Operand, high: Operand): Expr => apply("min", apply("max", x, low), high);
const sigmoid = (x: Expr): Expr => div(1, add(1, exp(apply("neg", x))));
const softplus = (x: Expr): Expr => add(apply("max", x, 0), apply("log", add(1, exp(apply("neg", apply("abs", x))))));
const elu = (x: Expr, alpha: number): Expr => ifLess(x, 0, mul(sub(exp(x), 1), alpha), x);

const truth = (condition: boolean): bigint => (condition ? 1n : 0n);
/** Division by zero gives 0 rather than stopping the run. */
const quotient = (a: bigint, b: bigint): bigint => (b === 0n ? 0n : a / b);
const remainder = (a: bigint, b: bigint): bigint => (b === 0n ? 0n : a % b);
const modulo = (a: bigint, b: bigint): bigint => remainder(remainder(a, b) + b, b);

/** Wraps at 64 bits. A negative exponent truncates, as division does. */
function integerPower(base: bigint, exponent: bigint): bigint {
  if (exponent < 0n) return base * base === 1n ? integerPower(base, -exponent) : 0n;
  if (exponent === 0n) return 1n;
  const half = integerPower(base, exponent >> 1n);
  return BigInt.asIntN(64, half * half * (exponent & 1n ? base : 1n));
}

function primitive(name: Primitive, arity: number, integer?: IntegerForm): PointwiseFunction {
  return { arity, paramCount: 0, expr: (args) => apply(name, ...args), integer };
}

function unary(paramCount: number, form: (x: Expr, ...params: number[]) => Expr): PointwiseFunction {
  return { arity: 1, paramCount, expr: ([x], params) => form(x, ...params) };
}

function binary(form: (a: Expr, b: Expr) => Expr, integer?: IntegerForm): PointwiseFunction {
  return { arity: 2, paramCount: 0, expr: ([a, b]) => form(a, b), integer };
}

const predicate = (base: PointwiseFunction): PointwiseFunction => ({ ...base, givesBool: true });
const bitwise = (arity: number, integer: IntegerForm): PointwiseFunction => ({ arity, paramCount: 0, integer });

export const POINTWISE_FUNCTIONS = {
  add: primitive("add", 2, (a, b) => a + b),
  sub: primitive("sub", 2, (a, b) => a - b),
  mul: primitive("mul", 2, (a, b) => a * b),
  /** Integers truncate. */
  div: primitive("div", 2, quotient),
  floorDiv: binary(
    (a, b) => apply("floor", div(a, b)),
    (a, b) => quotient(a - modulo(a, b), b),
  ),
  /** The remainder with the dividend's sign. */
  fmod: primitive("fmod", 2, remainder),
  /** The remainder with the divisor's sign. */
  mod: binary((a, b) => {
    const rest = apply("fmod", a, b);
    return ifLess(mul(rest, b), 0, add(rest, b), rest);
  }, modulo),
  pow: primitive("pow", 2, integerPower),
  max: primitive("max", 2, (a, b) => (a > b ? a : b)),
  min: primitive("min", 2, (a, b) => (a < b ? a : b)),
  neg: primitive("neg", 1, (a) => -a),
  abs: primitive("abs", 1, (a) => (a < 0n ? -a : a)),
  sign: unary(0, (x) => ifLess(x, 0, -1, ifLess(0, x, 1, x))),
  reciprocal: unary(0, (x) => div(1, x)),
  sqrt: primitive("sqrt", 1),
  floor: primitive("floor", 1, (a) => a),
  ceil: primitive("ceil", 1, (a) => a),
  /** Ties go to even. */
  round: primitive("round", 1, (a) => a),
  exp: primitive("exp", 1),
  log: primitive("log", 1),
  erf: primitive("erf", 1),
  sin: primitive("sin", 1),
  cos: primitive("cos", 1),
  tan: primitive("tan", 1),
  asin: primitive("asin", 1),
  acos: primitive("acos", 1),
  atan: primitive("atan", 1),
  sinh: primitive("sinh", 1),
  cosh: primitive("cosh", 1),
  tanh: primitive("tanh", 1),
  asinh: primitive("asinh", 1),
  acosh: primitive("acosh", 1),
  atanh: primitive("atanh", 1),

  relu: { ...unary(0, (x) => apply("max", x, 0)), integer: (a) => (a > 0n ? a : 0n) },
  leakyRelu: unary(1, (x, slope) => ifLess(x, 0, mul(x, slope), x)),
  prelu: binary(
    (x, slope) => ifLess(x, 0, mul(x, slope), x),
    (x, slope) => (x < 0n ? x * slope : x),
  ),
  /** The bounds may be infinite. With low above high the result is high. */
  clip: unary(2, (x, low, high) => clamp(x, low, high)),
  sigmoid: unary(0, sigmoid),
  hardSigmoid: unary(2, (x, alpha, beta) => clamp(add(mul(x, alpha), beta), 0, 1)),
  hardSwish: unary(0, (x) => mul(x, clamp(add(mul(x, 1 / 6), 0.5), 0, 1))),
  /** x * sigmoid(beta * x). */
  swish: unary(1, (x, beta) => div(x, add(1, exp(mul(x, -beta))))),
  mish: unary(0, (x) => mul(x, apply("tanh", softplus(x)))),
  softplus: unary(0, softplus),
  elu: unary(1, elu),
  selu: unary(2, (x, alpha, gamma) => mul(elu(x, alpha), gamma)),
  gelu: unary(0, (x) => mul(mul(x, 0.5), add(1, apply("erf", mul(x, Math.SQRT1_2))))),
  geluTanh: unary(0, (x) => {
    const inner = mul(mul(x, Math.sqrt(2 / Math.PI)), add(1, mul(mul(x, x), 0.044715)));
    return mul(mul(x, 0.5), add(1, apply("tanh", inner)));
  }),

  equal: predicate(primitive("equal", 2, (a, b) => truth(a === b))),
  less: predicate(primitive("less", 2, (a, b) => truth(a < b))),
  lessOrEqual: predicate(primitive("lessOrEqual", 2, (a, b) => truth(a <= b))),
  and: predicate(primitive("min", 2, (a, b) => truth(a !== 0n && b !== 0n))),
  or: predicate(primitive("max", 2, (a, b) => truth(a !== 0n || b !== 0n))),
  xor: predicate(
    binary(
      (a, b) => sub(1, apply("equal", a, b)),
      (a, b) => truth((a !== 0n) !== (b !== 0n)),
    ),
  ),
  not: predicate(unary(0, (x) => apply("equal", x, 0))),
  /** The first operand is the `bool` condition. */
  where: primitive("select", 3, (condition, a, b) => (condition !== 0n ? a : b)),

  bitwiseAnd: bitwise(2, (a, b) => a & b),
  bitwiseOr: bitwise(2, (a, b) => a | b),
  bitwiseXor: bitwise(2, (a, b) => a ^ b),
  bitwiseNot: bitwise(1, (a) => ~a),
  shiftLeft: bitwise(2, (a, b) => (b < 0n || b > 63n ? 0n : a << b)),
  shiftRight: bitwise(2, (a, b) => a >> (b < 0n || b > 63n ? 64n : b)),
} as const satisfies Record<string, PointwiseFunction>;

export type FunctionName = keyof typeof POINTWISE_FUNCTIONS;
