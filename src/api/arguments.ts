/** Checks for callers in plain JavaScript, whom no compiler warns. */
import { isDType } from "../base/dtype.js";
import { KilnError } from "../base/errors.js";
import { Level, log } from "../base/logger.js";
import type { Tensor } from "../base/tensor.js";
import { checkTensor } from "../runtime/run-tensors.js";
import { type Kind, record } from "./kinds.js";

const LONGEST_SHOWN = 60;

export const isRecord = (value: unknown): boolean => record.accepts(value);

export function expectArgument(isValid: boolean, problem: string): asserts isValid {
  if (!isValid) throw new KilnError("INVALID_ARGUMENT", problem);
}

/** Gives `value` if it is of that kind. `what` names it in the refusal. */
export function checkArgument<T>(value: T, kind: Kind, what: string): T {
  if (kind.accepts(value)) return value;
  const shown = typeof value === "string" ? JSON.stringify(value.slice(0, LONGEST_SHOWN)) : value;
  const found = Object(value) === value ? "" : `, but is ${typeof value === "bigint" ? `${value}n` : String(shown)}`;
  throw new KilnError("INVALID_ARGUMENT", `${what} must be ${kind.expected}${found}`);
}

/** A tensor of any element type, whose data is of that type and fills its shape. */
export function checkHostTensor(given: Tensor, what: string): Tensor {
  const isTensor = isDType(given?.dtype) && ArrayBuffer.isView(given.data);
  expectArgument(isTensor, `${what} must be given as { dtype, shape, data }`);
  return checkTensor(given, given.dtype, "", what) as Tensor;
}

/** A misspelt option would otherwise leave its default in force without a word. */
export function checkOptions<T extends object>(caller: string, options: T, known: readonly (keyof T & string)[]): T {
  checkArgument(options, record, `the options of ${caller}`);
  for (const key of Object.keys(options).filter((each) => !known.some((name) => name === each)))
    log(Level.Warning, `${caller} has no option ${JSON.stringify(key)}. Its options are ${known.join(", ")}.`);
  return options;
}

/** As `checkOptions`, and checks each value too. Gives a copy without those that are `null` or `undefined`. */
export function readOptions<T extends object>(caller: string, options: T, kinds: Record<keyof T, Kind>): T {
  const known = Object.keys(kinds) as (keyof T & string)[];
  checkOptions(caller, options, known);
  const given = known.filter((name) => options[name] !== undefined && options[name] !== null);
  for (const name of given) checkArgument(options[name], kinds[name], `${caller}'s ${name}`);
  return Object.fromEntries(given.map((name) => [name, options[name]])) as T;
}
