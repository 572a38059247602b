import { add, ceilDiv, floorDiv, max, min, mul, sub } from "../dims/arithmetic.js";
import { type Dim, isDim } from "../dims/dim.js";
import { expectArgument } from "./arguments.js";

type Operation = (a: Dim, b: Dim) => Dim;

function checked(operation: Operation): Operation {
  return (a, b) => {
    expectArgument(isDim(a) && isDim(b), "arithmetic on sizes takes two whole numbers or symbolic sizes");
    return operation(a, b);
  };
}

/** Arithmetic on sizes that may be symbolic, for a plugin's shape rule. */
export const sizes = Object.freeze({
  add: checked(add),
  sub: checked(sub),
  mul: checked(mul),
  floorDiv: checked(floorDiv),
  ceilDiv: checked(ceilDiv),
  min: checked(min),
  max: checked(max),
});
