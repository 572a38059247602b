import { checkArgument, expectArgument } from "../api/arguments.js";
import * as kinds from "../api/kinds.js";
import { Model } from "../api/model.js";
import { Plan } from "../api/plan.js";
import { KilnError, located } from "../base/errors.js";
import { allocateTensor, numbersOf, sameItems, type Tensor, tensorFrom } from "../base/tensor.js";
import { createEngineSync, type Engine, type EngineOptions, type Precision } from "../index.js";
import type { Answer } from "./answer.js";
import type { Decoder, Network } from "./decoders/decoder.js";
import { DECODERS } from "./decoders/index.js";
import { checkFrame, type Frame, type Size } from "./frame.js";
import { anchorsIn, planForPictures } from "./from-model.js";
import { readImage } from "./image-files.js";
import { exportedSize } from "./metadata.js";
import { AcceptedSizes, type Batch, findPictureInput, inputShapes, type PictureInput } from "./picture-input.js";
import { place } from "./placement.js";
import { Preprocessor } from "./preprocess.js";
import { networkAt, resolveSettings } from "./resolve.js";
import { checkSettings, type ResolvedSettings, type Settings } from "./settings.js";
import { storedSettings, withSettings } from "./stored-settings.js";

/** A raw frame, a picture file's path, or its bytes. */
export type Picture = Frame | string | Uint8Array;

export interface PipelineOptions extends Settings, Pick<EngineOptions, "device" | "threads"> {
  /** The most pictures in one run of the network, where its rows are independent. By default 1. */
  readonly batch?: number;
  /** For a model. A plan has its own. */
  readonly precision?: Precision;
}

/** The size at which a network with free sizes is recognised. */
const TRIAL_SIZE = { width: 448, height: 448 };

const sizeOf = ([width, height]: readonly number[]): Size => ({ width, height });

/** A network with its pre- and post-processing. */
export class Pipeline {
  readonly #input: PictureInput;
  readonly #sizes: AcceptedSizes;
  readonly #decoder: Decoder;
  readonly #preprocessor: Preprocessor;
  readonly #batch: number;
  readonly #exportedSize?: number[];
  /** The last run's input. Fresh memory for every frame would cost more than filling it does. */
  #spare?: Tensor;

  /** Pipelines come from `createPipeline`. */
  constructor(
    /** Its plan carries the settings, so `engine.plan.save` keeps them. */
    readonly engine: Engine,
    readonly settings: ResolvedSettings,
    { batch = 1, threads }: PipelineOptions,
  ) {
    this.#input = findPictureInput(engine.inputs, settings.layout);
    this.#sizes = new AcceptedSizes(engine.plan, this.#input);
    this.#decoder = DECODERS[settings.decoder];
    this.#batch = batch > 1 && engine.plan.batchable ? batch : 1;
    this.#exportedSize = exportedSize(engine.plan.metadata);
    const device = engine.device as EngineOptions["device"];
    this.#preprocessor = new Preprocessor(this.#input, settings, { device, threads });
  }

  /** Calls may overlap. Leave a frame's data unchanged until the promise settles. */
  async run(picture: Picture): Promise<Answer> {
    return (await this.runAll([picture]))[0];
  }

  /** Neighbours that get the same input size share a run of the network. */
  async runAll(pictures: readonly Picture[]): Promise<Answer[]> {
    if (!Array.isArray(pictures)) throw new KilnError("INVALID_ARGUMENT", "runAll takes a list of pictures");
    const frames = await Promise.all(
      Array.from(pictures, async (picture: Picture) =>
        typeof picture === "string" || picture instanceof Uint8Array ? await readImage(picture) : checkFrame(picture),
      ),
    );
    const shapes = frames.map((frame) => this.#shapeFor(frame));
    const answers: Answer[] = [];
    for (let start = 0, end = 1; start < frames.length; start = end++) {
      const { width, height, rows, mostRows } = shapes[start];
      const limit = start + Math.max(rows, Math.min(mostRows, this.#batch));
      while (end < limit && shapes[end]?.width === width && shapes[end].height === height) end++;
      const batch = { width, height, rows: Math.max(rows, end - start) };
      answers.push(...(await this.#runBatch(frames.slice(start, end), batch)));
    }
    return answers;
  }

  dispose(): void {
    this.#preprocessor.dispose();
    this.engine.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #shapeFor(frame: Frame): Batch & { mostRows: number } {
    const size = this.settings.size ?? this.#exportedSize;
    if (size) return this.#sizes.nearest(sizeOf(size));
    return this.#sizes.nearest(this.#decoder.sizeFor?.(frame) ?? frame, this.#decoder.multiple);
  }

  /** Rows past the frames, which a plan with a fixed batch demands, are run and ignored. */
  async #runBatch(frames: readonly Frame[], batch: Batch): Promise<Answer[]> {
    const { name, dtype, sizeInput } = this.#input;
    const placements = frames.map((frame) => place(frame, batch, this.settings));
    const shape = inputShapes(this.#input, batch)[name];
    const pictures = this.#spare && sameItems(this.#spare.shape, shape) ? this.#spare : allocateTensor(dtype, shape);
    this.#spare = undefined;
    const rowLength = pictures.data.length / batch.rows;
    for (const [row, frame] of frames.entries())
      await this.#preprocessor.write(
        frame,
        placements[row],
        pictures.data.subarray(row * rowLength, (row + 1) * rowLength),
      );

    const inputs: [string, Tensor][] = [[name, pictures]];
    if (sizeInput) {
      const sizes = Array.from({ length: batch.rows }, (_, row) => frames[row] ?? batch);
      const values = sizes.flatMap(({ height, width }) => [height, width]);
      inputs.push([sizeInput.name, tensorFrom(sizeInput.dtype, [batch.rows, 2], values)]);
    }
    const results = await this.engine.run(Object.fromEntries(inputs));
    this.#spare = pictures;

    const network: Network = networkAt(this.engine.plan, this.#input, batch, this.settings);
    const outputs = network.outputs.map((output) => {
      const result = results[output.name];
      return { ...output, shape: result.shape, values: numbersOf(result) };
    });
    const { settings } = this;
    return placements.map((placement, row) => this.#decoder.decode({ ...network, outputs, settings, placement, row }));
  }
}

/** Recognises the network, builds it if it is a model, and puts it on a device. The settings are logged. */
export async function createPipeline(source: Model | Plan, options: PipelineOptions = {}): Promise<Pipeline> {
  const {
    device,
    threads,
    batch = 1,
    precision,
    ...rest
  } = checkArgument(options, kinds.record, "the options of createPipeline");
  if (!(Number.isInteger(batch) && batch >= 1))
    throw new KilnError("INVALID_ARGUMENT", `batch must be a whole number above 0, but is ${batch}`);
  const given = checkSettings(rest);
  expectArgument(
    source instanceof Model || source instanceof Plan,
    "a pipeline needs what loadModel, loadPlan or buildPlan gives, once awaited",
  );
  if (source instanceof Plan && precision && precision !== source.precision)
    throw new KilnError("INVALID_ARGUMENT", `the plan was built for ${source.precision}, not ${precision}`);
  const model = source instanceof Model ? source : undefined;

  return located({ file: model?.file }, () => {
    const metadata = source instanceof Plan ? source.metadata : Object.fromEntries(source.metadata);
    const { layout, size } = { ...storedSettings(metadata), ...given };
    const input = findPictureInput(source.inputs, layout);
    const plan = source instanceof Plan ? source : planForPictures(source, input, { size, batch, precision });
    const trial = new AcceptedSizes(plan, input).nearest(size ? sizeOf(size) : TRIAL_SIZE, 32);
    const evidence = { given, ofModel: model ? anchorsIn(model) : {}, isCaffe: model?.format === "caffe" };
    const settings = resolveSettings(plan, input, trial, evidence);
    return new Pipeline(createEngineSync(withSettings(plan, settings), { device, threads }), settings, options);
  });
}
