/** Decides what a network is and how to feed it: from the caller, the plan, the metadata, and the family's habit. */
import { KilnError } from "../base/errors.js";
import { Level, log } from "../base/logger.js";
import { formatShape } from "../base/tensor.js";
import type { Plan } from "../index.js";
import type { Decoder, Network } from "./decoders/decoder.js";
import { DECODERS } from "./decoders/index.js";
import { endingOf, normalisesItself } from "./graph-clues.js";
import { COCO_LABELS } from "./labels.js";
import { converterHabit, RAW_PIXELS, settingsInMetadata } from "./metadata.js";
import { type Batch, describeTensors, inputShapes, type PictureInput } from "./picture-input.js";
import { DECODER_NAMES, type DecoderName, type ResolvedSettings, type Settings } from "./settings.js";
import { layered, storedSettings } from "./stored-settings.js";

const DEFAULTS = {
  fit: "stretch",
  cropFraction: 1,
  padValue: 0,
  resize: "bilinear",
  channels: "rgb",
  mean: [0],
  scale: [255],
  threshold: 0.25,
  iou: 0.45,
  top: 300,
} as const satisfies Settings;

/** What Caffe's ImageNet models were trained on. */
const CAFFE_HABIT: Settings = { channels: "bgr", mean: [104, 117, 123], scale: [1] };

export interface Evidence {
  readonly given: Settings;
  /** What only the model's own file tells. */
  readonly ofModel: Settings;
  readonly isCaffe: boolean;
}

/** The outputs that the decoder is to read, at one shape of the input. */
export function networkAt(plan: Plan, input: PictureInput, batch: Batch, settings: Settings): Network {
  const shapes = new Map(Object.entries(plan.outputShapes(inputShapes(input, batch))));
  const outputs = (settings.outputs ?? plan.outputs.map(({ name }) => name)).map((name) => {
    const [shape, dtype] = [shapes.get(name), plan.outputs.find((output) => output.name === name)?.dtype];
    if (shape && dtype) return { name, dtype, shape: shape.map((size) => size ?? Number.NaN), ...endingOf(plan, name) };
    throw new KilnError("UNKNOWN_NAME", `there is no output named ${JSON.stringify(name)}`, {
      hint: `The outputs are ${[...shapes.keys()].join(", ")}.`,
    });
  });
  return { input: batch, takesPictureSize: input.sizeInput !== undefined, outputs, settings };
}

function chooseDecoder(network: Network): DecoderName {
  const { task, decoder } = network.settings;
  if (decoder && task && DECODERS[decoder].task !== task)
    throw new KilnError(
      "INVALID_ARGUMENT",
      `decoder ${decoder} is for the task ${DECODERS[decoder].task}, not ${task}`,
    );
  const fitting = DECODER_NAMES.filter((name) => DECODERS[name].fits(network));
  const allowed = fitting.filter((name) => (decoder ? name === decoder : !task || DECODERS[name].task === task));
  const likely = allowed.filter((name) => DECODERS[name].isLikely?.(network) ?? true);
  if (likely.length === 1) return likely[0];
  if (allowed.length === 1 && (task || decoder)) return allowed[0];

  const shapes = network.outputs.map(({ name, shape }) => ({
    name,
    shape: shape.map((size) => (size >= 0 ? size : null)),
  }));
  const outputs = `the outputs (${describeTensors(shapes)})`;
  const list = (names: readonly DecoderName[]): string =>
    names.map((name) => `--decoder=${name} (${DECODERS[name].task})`).join(", ");
  if (allowed.length > 0)
    throw new KilnError("INVALID_ARGUMENT", `${outputs} do not tell what the model is`, {
      hint: `Choose among ${list(likely.length > 1 ? likely : allowed)}.`,
    });
  const problem = decoder
    ? `decoder ${decoder} reads ${DECODERS[decoder].reads}, but not ${outputs}`
    : `no decoder${task ? ` for the task ${task}` : ""} reads ${outputs}`;
  const hint =
    fitting.length > 0 ? `These do: ${list(fitting)}.` : "--outputs picks among them; engine.run gives raw tensors.";
  throw new KilnError("UNSUPPORTED_FEATURE", problem, { hint });
}

function spell(name: string, value: unknown): string {
  if (name === "labels") return `${(value as string[]).length} labels`;
  if (typeof value === "object" && value && "shape" in value)
    return `a ${formatShape(value.shape as number[])} mean image`;
  return `${name} ${Array.isArray(value) ? value.join(name === "size" ? "x" : ",") : value}`;
}

/** Says where each setting came from. */
function logSources(settings: Settings, sources: readonly (readonly [string, Settings])[]): void {
  const unused = {
    cropFraction: settings.fit !== "crop",
    padValue: settings.fit === "crop" || settings.fit === "stretch",
    threshold: settings.task === "image",
    top: settings.task === "image",
    outputScale: settings.task !== "image",
    iou: !/yolo(?!.*nms)|fastestdet/.test(settings.decoder ?? ""),
  };
  const left = new Map(Object.entries(settings).filter(([name]) => !unused[name as keyof typeof unused]));
  for (const [source, layer] of sources.toReversed()) {
    const own = Object.entries(layer).filter(([name, value]) => left.get(name) === value && left.delete(name));
    if (own.length > 0) log(Level.Info, `From ${source}: ${own.map(([name, value]) => spell(name, value)).join(", ")}`);
  }
}

function checkLabels({ labels }: Settings, classes: number | undefined): void {
  if (!labels || classes === undefined || labels.length === classes) return;
  const hint =
    Math.abs(labels.length - classes) === 1
      ? 'A heading, or a first class "background" that only one of them has, would shift every name.'
      : "Give one label a line for each class, or check the decoder.";
  throw new KilnError("INVALID_ARGUMENT", `there are ${labels.length} labels for the model's ${classes} classes`, {
    hint,
  });
}

function habitOf(decoder: Decoder, input: PictureInput, classes: number | undefined, isCaffe: boolean): Settings {
  const habit = { ...DEFAULTS, ...decoder.habit, ...(isCaffe && decoder.isLoose && CAFFE_HABIT) };
  const isColoured = [habit.mean, habit.scale].some((values) => (values as number[]).length > 1);
  return {
    ...habit,
    ...(input.channels === 1 && isColoured && { mean: [0], scale: [255], cropFraction: 1 }),
    ...(classes === COCO_LABELS.length && decoder.task !== "classify" && { labels: COCO_LABELS }),
  };
}

export function resolveSettings(plan: Plan, input: PictureInput, trial: Batch, evidence: Evidence): ResolvedSettings {
  const { given, ofModel, isCaffe } = evidence;
  const takesRawPixels = input.dtype === "uint8" || normalisesItself(plan, input.name);
  const known: [string, Settings][] = [
    ["the graph", { layout: input.layout, ...(takesRawPixels && RAW_PIXELS), ...ofModel }],
    ["the model's metadata", settingsInMetadata(plan.metadata)],
    ["the plan's settings", storedSettings(plan.metadata)],
    ["the options", given],
  ];
  const stated = layered(...known.map(([, layer]) => layer));
  const network = networkAt(plan, input, trial, stated);
  const name = chooseDecoder(network);
  const decoder = DECODERS[name];
  const classes = decoder.classes?.(network);
  checkLabels(stated, classes);

  // A mean and a scale belong together: the habit's half of another recipe would be wrong.
  const isRecipeStated = decoder.isLoose && (stated.mean ?? stated.scale) !== undefined;
  const habit = {
    ...habitOf(decoder, input, classes, isCaffe),
    ...converterHabit(plan.metadata),
    ...(isRecipeStated && RAW_PIXELS),
  };
  const choice = { task: decoder.task, decoder: name };
  const settings = { ...habit, ...stated, ...choice } as ResolvedSettings;
  logSources(settings, [["the family's habit", habit], ["the outputs' shapes", choice], ...known]);
  if (decoder.isLoose && !isRecipeStated)
    log(Level.Warning, "The model does not say how it was trained: check the mean, scale and channel order");
  if (given.scale?.some((each) => each < 1))
    log(Level.Warning, "Pixels run from 0 to 255 and are divided by the scale, so a scale below 1 enlarges them");
  return settings;
}
