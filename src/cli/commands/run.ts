import type { Command } from "commander";
import { checkWritable, openFile, realPath } from "#host";
import type { KilnError } from "../../base/errors.js";
import { Level, log } from "../../base/logger.js";
import { loadMean } from "../../index.js";
import { isPlanFile } from "../../plan/file.js";
import { TASKS } from "../../vision/answer.js";
import { stepOf } from "../../vision/frame.js";
import {
  createPipeline,
  drawAnswer,
  type Encoding,
  type PipelineOptions,
  readLabels,
  writeImage,
} from "../../vision/index.js";
import { CHANNEL_ORDERS, DECODER_NAMES, FITS, LAYOUTS, RESIZES, SETTING_NAMES } from "../../vision/settings.js";
import { type ModelOptions, openModelOrPlan, withModelOptions } from "../model-options.js";
import { badArgument, collectList, integerIn, numberIn, oneOf } from "../options.js";
import { drawingPaths, jsonLine, textLines } from "../run/reports.js";
import { fileBatches, listFiles, type Picture, streamedFrames } from "../run/sources.js";
import { print, progressBar } from "../terminal.js";

interface Flags extends ModelOptions, Omit<PipelineOptions, "labels" | "mean"> {
  readonly labels?: string;
  readonly mean?: string;
  readonly fp16?: boolean;
  readonly out?: string;
  readonly json?: boolean;
  readonly save?: string;
  readonly frame?: number[];
  readonly encoding?: Encoding;
  readonly step?: number;
}

const DEFAULT_BATCH = 4;

const numbersFor = (flag: string) => (text: string) =>
  text
    .replace(/^\s*[[(]|[\])]\s*$/g, "")
    .trim()
    .split(/\s*,\s*|\s+/)
    .map(numberIn(flag, -1e9, 1e9));

const sizeFor = (flag: string) => (text: string) => {
  const sides = text.split(/x/i);
  if (sides.length > 2) badArgument(`${flag} needs WIDTHxHEIGHT, but got ${JSON.stringify(text)}`);
  return [sides[0], sides[1] ?? sides[0]].map(integerIn(flag, 1));
};

async function pipelineOptions(flags: Flags, batch: number): Promise<PipelineOptions> {
  const { labels, mean, device, threads, fp16 } = flags;
  const isMeanFile = mean !== undefined && /[^\d\s,.+\-e[\]()]/.test(mean);
  return {
    ...Object.fromEntries(SETTING_NAMES.map((name) => [name, flags[name]])),
    device,
    threads,
    batch,
    precision: fp16 ? "fp16" : undefined,
    labels: labels === undefined ? undefined : await readLabels(labels),
    mean: mean === undefined ? undefined : isMeanFile ? await loadMean(mean) : numbersFor("--mean")(mean),
  };
}

/** The frames on standard input, if "-" asks for them. */
function standardInput(
  paths: readonly string[],
  { frame, encoding, step }: Flags,
): AsyncGenerator<Picture[]> | undefined {
  if (!paths.includes("-")) {
    if (frame || encoding || step)
      badArgument("--frame, --encoding and --step describe standard input", 'Give "-" as the picture.');
    return undefined;
  }
  if (paths.length > 1) badArgument("standard input cannot be mixed with files");
  if (!frame) badArgument("raw frames need their size", "Give --frame=WIDTHxHEIGHT.");
  const format = { width: frame[0], height: frame[1], encoding: encoding ?? "rgb8", step };
  return streamedFrames(process.stdin, { ...format, step: stepOf(format) });
}

async function run(model: string, paths: string[], flags: Flags): Promise<void> {
  if (paths.length === 0 && !flags.save)
    badArgument("there is no picture", 'Give files, folders, or "-" for raw frames.');
  const stream = standardInput(paths, flags);
  const files = stream ? [] : listFiles(paths);
  const pathOfDrawing = flags.out === undefined ? undefined : drawingPaths(flags.out, files);
  if (flags.save) checkWritable(flags.save);
  if (flags.save && realPath(flags.save) === realPath(model) && !isPlanFile(openFile(model)))
    badArgument("--save would overwrite the model", "Name a .plan file.");
  const batch = flags.batch ?? Math.max(1, Math.min(DEFAULT_BATCH, files.length));
  const options = await pipelineOptions(flags, batch);
  const pipeline = await createPipeline(await openModelOrPlan(model, flags), options);

  const bar = progressBar("Pictures");
  let [done, broken] = [0, 0];
  const onBroken = (error: KilnError): void => {
    log(Level.Error, `${error.message} [${error.code}]`);
    broken++;
  };
  try {
    if (flags.save) {
      await pipeline.engine.plan.save(flags.save);
      log(Level.Info, `Saved ${flags.save}, with these settings`);
    }
    if (pipeline.settings.task === "image" && !flags.out && paths.length > 0)
      log(Level.Warning, "The answers are pictures, which only --out keeps");
    for await (const pictures of stream ?? fileBatches(files, batch, onBroken)) {
      const answers = await pipeline.runAll(pictures.map(({ frame }) => frame));
      for (const [i, { name }] of pictures.entries())
        print(flags.json ? jsonLine(name, answers[i]) : textLines(name, answers[i]).join("\n"));
      if (pathOfDrawing)
        await Promise.all(
          pictures.map(async ({ name, frame }, i) =>
            writeImage(pathOfDrawing(name), await drawAnswer(frame, answers[i])),
          ),
        );
      done += pictures.length;
      if (files.length > 1) bar.update(done + broken, files.length);
    }
  } finally {
    bar.finish();
    pipeline.dispose();
  }
  if (broken > 0) process.exitCode = 1;
  if (broken > 0 && files.length > 1) log(Level.Error, `${broken} of ${files.length} pictures could not be read`);
}

export function configure(command: Command): void {
  const choice = (flag: string, choices: readonly string[], what: string): Command =>
    command.option(`${flag} <name>`, `${what}: ${choices.join(", ")}`, oneOf(flag, choices));
  const fraction = (flag: string, what: string): Command =>
    command.option(`${flag} <0..1>`, what, numberIn(flag, 0, 1));
  command
    .argument("<model>", "a model or a plan")
    .argument("[picture...]", 'files, folders, or "-" for raw frames on standard input')
    .option("-o, --out <path>", "draw the answer into this file, or for many pictures into this folder")
    .option("--json", "print one object a picture, each on a line")
    .option("--save <plan>", "save the plan, with the settings in it");
  choice("--task", TASKS, "what the model does");
  choice("--decoder", DECODER_NAMES, "the model's family");
  command
    .option("--outputs <names>", "the outputs to decode, where there are others too", collectList)
    .option("--labels <file>", "class names: one a line, JSON, or a YOLO data.yaml");
  fraction("--threshold", "the least score");
  fraction("--iou", "the overlap past which the weaker of two boxes is dropped");
  fraction("--keypoint-threshold", "the least score of a keypoint");
  command
    .option("--top <count>", "the most answers for one picture", integerIn("--top", 1))
    .option("--keypoint-shape <count,values>", "of a YOLO pose head, such as 17,3", numbersFor("--keypoint-shape"))
    .option("--anchors <w,h,...>", "of YOLOv3 or v4, from the finest head on", numbersFor("--anchors"))
    .option("--output-scale <factor>", "turns an image model's output into pixel values", numberIn("--output-scale", 0))
    .option("--size <WxH>", "the network's input size", sizeFor("--size"));
  choice("--fit", FITS, "how the picture gets that size");
  fraction("--crop-fraction", "the share of the shorter side that crop keeps");
  choice("--resize", RESIZES, "OpenCV's kind or Pillow's");
  choice("--channels", CHANNEL_ORDERS, "the order that the network takes");
  choice("--layout", LAYOUTS, "the input's axes");
  command
    .option("--pad-value <0..255>", "the padding's pixel value", numberIn("--pad-value", 0, 255))
    .option("--mean <numbers|file>", "subtracted from pixels of 0 to 255; or a .binaryproto")
    .option("--scale <numbers>", "what they are then divided by", numbersFor("--scale"))
    .option("--frame <WxH>", "the size of raw frames", sizeFor("--frame"))
    .option("--encoding <name>", "of raw frames, by its ROS or ffmpeg name (default: rgb8)")
    .option("--step <bytes>", "from one row of a raw frame to the next", integerIn("--step", 1))
    .option("--batch <count>", `the most files in one run (default: ${DEFAULT_BATCH})`, integerIn("--batch", 1, 1024))
    .option("--device <name>", "auto, cpu, cuda, cuda:N, wasm or reference", "auto")
    .option("--threads <count>", "CPU threads", integerIn("--threads", 1))
    .option("--fp16", "build a model with half precision");
  withModelOptions(command).action(run);
}
