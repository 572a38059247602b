import { type ErrorCode, KilnError, located } from "../base/errors.js";
import { extensionOf, type OutputFile } from "../base/files.js";
import type { FormatName, WriteOptions } from "../formats/format.js";
import { opsetOf } from "../formats/onnx/extras.js";
import { FORMAT_OF_EXTENSION } from "../formats/read.js";
import { FORMATS } from "../formats/registry.js";
import { sortNodes } from "../graph/traverse.js";
import { refreshTypes } from "../surgery/declare.js";
import { tentatively } from "../surgery/tentative.js";
import { checkArgument, readOptions } from "./arguments.js";
import { type ConvertOptions, convertModel } from "./convert.js";
import * as kinds from "./kinds.js";
import type { ModelState } from "./model-state.js";

export interface SaveOptions extends WriteOptions, ConvertOptions {
  /** By default it follows from the extension. */
  readonly format?: FormatName;
  /** Saves a model even if it has invalid nodes. Unknown ops never stop a save. */
  readonly allowBroken?: boolean;
}

const OPTIONS = {
  format: kinds.format,
  opset: kinds.integer(1),
  irVersion: { expected: "10 or 11", accepts: (version: unknown): boolean => version === 10 || version === 11 },
  fp16: kinds.flag,
  allowBroken: kinds.flag,
};

/** What is our lack and no flaw of the model, so that other runtimes may well run the file. */
const NO_FLAWS: readonly ErrorCode[] = [
  "UNSUPPORTED_OP",
  "UNSUPPORTED_FEATURE",
  "MISSING_WEIGHTS",
  "INVALID_PROFILE",
  "PLUGIN_ERROR",
];

function refuseBroken({ source, lowered }: ModelState): void {
  const way = "Nothing was saved: mend the model, or pass allowBroken.";
  const error = lowered.diagnostics.find((each) => !NO_FLAWS.includes(each.error.code))?.error;
  if (error)
    throw new KilnError(error.code, error.problem, {
      ...error.details,
      hint: [error.details.hint, way].filter(Boolean).join(" "),
    });
  if (source.graph.outputs.length === 0)
    throw new KilnError("INVALID_MODEL", "the model has no outputs", { hint: way });
}

function formatOf(path: string, { format = FORMAT_OF_EXTENSION.get(extensionOf(path)) }: SaveOptions): FormatName {
  if (format) return format;
  const hint = "End its name in .onnx, .xml or .prototxt.";
  throw new KilnError("INVALID_ARGUMENT", "it is not clear in which format to save this file", { file: path, hint });
}

/** Hands the model's files to `consume`, with the nodes in order and the declared types true. The model stays as it is. */
export function withFiles<T>(
  state: ModelState,
  path: string,
  given: SaveOptions,
  consume: (files: OutputFile[]) => T,
): T {
  checkArgument(path, kinds.text, "the path to save to");
  const options = readOptions("save", given, OPTIONS);
  const { source } = state;
  const format = formatOf(path, options);
  if (options.opset !== undefined && format !== "onnx")
    throw new KilnError("INVALID_ARGUMENT", "an opset applies only to ONNX files", { file: path });
  if (options.irVersion !== undefined && format !== "ir")
    throw new KilnError("INVALID_ARGUMENT", "an IR version applies only to .xml files", { file: path });
  const write = (): T => {
    if (!options.allowBroken) refuseBroken(state);
    const keepsOpset = options.opset === undefined || options.opset === opsetOf(source.graph);
    if (format !== source.format || !keepsOpset || options.fp16)
      return consume(FORMATS[format].write(convertModel(source, format, options), path, options));
    refreshTypes(source.graph, state.lowered);
    if (!state.lowered.diagnostics.some(({ node }) => !node)) sortNodes(source.graph);
    return consume(FORMATS[format].write(source, path, options));
  };
  return located({ file: source.file }, () => tentatively(source.graph, write, () => false));
}
