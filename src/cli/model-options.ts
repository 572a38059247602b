import type { Command } from "commander";
import { openFile } from "#host";
import { extensionOf } from "../base/files.js";
import { type FormatName, type LoadOptions, loadModel, loadPlan, type Model, type Plan } from "../index.js";
import { isPlanFile, PLAN_EXTENSIONS } from "../plan/file.js";
import { collectList, integerIn, oneOf } from "./options.js";

export interface ModelOptions {
  readonly weights?: string;
  /** trtexec's name for the weights. */
  readonly model?: string;
  readonly format?: FormatName;
  readonly stage?: string[];
  readonly level?: number;
  readonly strict?: boolean;
}

/** Declares the options of every command that reads a model. */
export function withModelOptions(command: Command): Command {
  return command
    .option("-w, --weights <file>", "the caffemodel, or an IR's .bin where it is not beside the .xml")
    .option("--model <file>", "the same, as trtexec spells it")
    .option(
      "--format <name>",
      "caffe, onnx or ir, if not clear from the file",
      oneOf("--format", ["caffe", "onnx", "ir"]),
    )
    .option("--strict", "make no repairs as the model is read")
    .option("--stage <names>", "Caffe's stages, for include and exclude rules", collectList)
    .option("--level <N>", "Caffe's level, for include and exclude rules", integerIn("--level", -(2 ** 31)));
}

export function openModel(file: string, options: ModelOptions, more: LoadOptions = {}): Promise<Model> {
  const { model, weights = model, format, stage, level, strict } = options;
  return loadModel(file, { weights, format, stages: stage, level, strict, ...more });
}

/** A file that is only named like a plan is read as one too, so that the error says why it is none. */
export function openModelOrPlan(file: string, options: ModelOptions): Promise<Model | Plan> {
  const isNamedPlan = !options.format && PLAN_EXTENSIONS.includes(extensionOf(file));
  return isNamedPlan || isPlanFile(openFile(file)) ? loadPlan(file) : openModel(file, options);
}
