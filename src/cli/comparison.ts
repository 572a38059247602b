/** Tolerance options and the report of a comparison, for `kiln compare` and for `--verify`. */
import type { Command } from "commander";
import { KilnError } from "../base/errors.js";
import { atLevel, getReportableLogLevel, Level } from "../base/logger.js";
import { printable } from "../base/printable.js";
import { formatShape } from "../base/tensor.js";
import { type Comparison, compare, loadModel, type Model, type OutputDifference } from "../index.js";
import { numberIn } from "./options.js";
import { print, table } from "./terminal.js";

const HALF_WEIGHTS_TOLERANCE = 1e-2;

export function withToleranceOption(command: Command): Command {
  const description = "the error that passes, over an output's largest value (default: 1e-4, or 1e-2 with fp16)";
  return command.option("--tolerance <X>", description, numberIn("--tolerance", 0));
}

const short = (value: number): string => (value === 0 || !Number.isFinite(value) ? `${value}` : value.toExponential(2));

function verdictOf({ passed, problem, mismatches, count, worst }: OutputDifference): string {
  if (passed) return "ok";
  const values = worst && `${Number(worst.actual.toPrecision(6))} for ${Number(worst.expected.toPrecision(6))}`;
  return `FAILED: ${problem ?? `${mismatches} of ${count} values, at worst ${values} at index ${worst?.index}`}`;
}

export function printComparison({ devices, shapes, outputs, passed, firstDivergence }: Comparison): void {
  const inputs = Object.entries(shapes).map(([name, shape]) => `${name}:${formatShape(shape)}`);
  print(printable(`Compared at ${inputs.join(",") || "no inputs"} on ${[...new Set(devices)].join(" and ")}`));
  const rows = outputs.map((output) => {
    const { name, maxAbsolute, maxRelative, meanAbsolute, cosineDistance } = output;
    return [name, ...[maxAbsolute, maxRelative, meanAbsolute, cosineDistance].map(short), verdictOf(output)];
  });
  print(table([["Output", "Max error", "Relative", "Mean error", "1 - cosine", ""], ...rows], [1, 2, 3, 4]).join("\n"));
  if (passed) return;
  if (!firstDivergence) print("No layer was found to diverge among those whose results both sides name alike.");
  else {
    const { layer, name, maxRelative, problem = `relative error ${short(maxRelative)}` } = firstDivergence;
    print(printable(`First layer that diverges: ${layer} (tensor ${name}, ${problem})`));
  }
}

export function assertPassed({ outputs }: Comparison, hint?: string): void {
  const failed = outputs.filter(({ passed }) => !passed);
  if (failed.length === 0) return;
  const problem = `${failed.length} of ${outputs.length} outputs differ past the tolerance, first ${JSON.stringify(failed[0].name)}`;
  throw new KilnError("VERIFICATION_FAILED", problem, { hint });
}

export interface VerifyOptions {
  readonly verify?: boolean;
  readonly tolerance?: number;
  /** Whether the weights were saved as halves. */
  readonly fp16?: boolean;
}

export function withVerifyOptions(command: Command): Command {
  return withToleranceOption(command.option("--verify", "read the saved file back, and compare it with the original"));
}

/**
 * With `--verify`, compares the saved file with `original`, a model as it was before any change. That is done at the
 * original's own sizes where the file takes them; otherwise the original is reshaped in memory.
 */
export async function verifySaved(original: Model, path: string, options: VerifyOptions): Promise<void> {
  if (!options.verify) return;
  const { tolerance = options.fp16 ? HALF_WEIGHTS_TOLERANCE : undefined } = options;
  const comparison = await atLevel(Math.min(getReportableLogLevel(), Level.Warning), async () => {
    const saved = await loadModel(path);
    return await compare({ subject: original, device: "cpu" }, { subject: saved, device: "cpu" }, { tolerance });
  }).catch((error) => {
    if (!(error instanceof KilnError)) throw error;
    const way = `${path} was saved, but not verified. kiln compare takes --shapes and --load-inputs.`;
    throw new KilnError(error.code, error.problem, {
      ...error.details,
      hint: `${error.details.hint ?? ""} ${way}`.trim(),
    });
  });
  printComparison(comparison);
  assertPassed(comparison, `${path} was saved, and should not be trusted.`);
  print("Verified.");
}
