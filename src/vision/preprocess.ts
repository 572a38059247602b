/** Resizing, padding and normalising, as a small graph that runs on the engine's device. */
import { Plan } from "../api/plan.js";
import { KilnError } from "../base/errors.js";
import { atLevel, Level } from "../base/logger.js";
import { formatShape, type Tensor, tensorFrom } from "../base/tensor.js";
import { type Dim, floorDiv, sub, symbol } from "../dims/index.js";
import type { CoreValue } from "../graph/graph.js";
import { createEngineSync, type DType, type Engine, type EngineOptions, type TypedArray } from "../index.js";
import { CoreBuilder } from "../ops/builder.js";
import { sliceAxis } from "../ops/composite/shapes.js";
import { type Frame, type PixelLayout, pixelsOf, type Size } from "./frame.js";
import type { Placement } from "./placement.js";
import type { Preprocessing } from "./settings.js";

export interface InputType {
  readonly dtype: DType;
  readonly channels: number;
}

/** BT.601, as OpenCV and Pillow make grey. */
const LUMA = [0.299, 0.587, 0.114];

const [HEIGHT, WIDTH, NEW_HEIGHT, NEW_WIDTH, INPUT_HEIGHT, INPUT_WIDTH] = ["H", "W", "h", "w", "inputH", "inputW"].map(
  (name) => symbol(name),
);
const [TOP, LEFT] = ["top", "left"].map((name) => symbol(name, 0));

function resized(b: CoreBuilder, x: CoreValue, antialias: boolean): CoreValue {
  const to = (value: CoreValue, height: Dim, width: Dim): CoreValue => {
    const sizes = [1, height, width, x.shape[3]];
    return b.op("resize", [value], {
      mode: "linear",
      coordinates: "halfPixel",
      sizes,
      antialias,
      excludeOutside: antialias,
    });
  };
  // A widened filter has many taps, and one axis at a time costs their sum instead of their product.
  return to(antialias ? to(x, NEW_HEIGHT, WIDTH) : x, NEW_HEIGHT, NEW_WIDTH);
}

/** One for each of the model's channels, as 1x1xHxW. */
function planes(b: CoreBuilder, x: CoreValue, { bytes, rgb }: PixelLayout, count: number, isBgr: boolean): CoreValue[] {
  const all = b.transpose(x, [0, 3, 1, 2]);
  const plane = (channel: number): CoreValue => sliceAxis(b, all, 1, rgb[channel], 1);
  if (count === 3) return (isBgr ? [2, 1, 0] : [0, 1, 2]).map(plane);
  if (bytes === 1) return [all];
  return [LUMA.map((weight, channel) => b.mul(plane(channel), weight)).reduce((sum, part) => b.add(sum, part))];
}

function padded(b: CoreBuilder, plane: CoreValue, { fit, padValue }: Preprocessing): CoreValue {
  if (fit !== "letterbox" && fit !== "corner") return plane;
  const end = [0, 0, sub(sub(INPUT_HEIGHT, NEW_HEIGHT), TOP), sub(sub(INPUT_WIDTH, NEW_WIDTH), LEFT)];
  return b.op("pad", [plane, b.scalar(padValue, "float32")], { mode: "constant", begin: [0, 0, TOP, LEFT], end });
}

function perChannel(b: CoreBuilder, name: string, values: readonly number[], count: number): CoreValue | number {
  if (values.every((value) => value === values[0])) return values[0];
  if (count === 3) return b.constant(tensorFrom("float32", [1, 3, 1, 1], values));
  throw new KilnError("INVALID_ARGUMENT", `the model takes grey pictures, but ${name} has three values`);
}

/** The middle of the mean image, as Caffe takes it when it crops. */
function meanImage(b: CoreBuilder, mean: Tensor, count: number): CoreValue {
  const [channels, height, width] = mean.shape.slice(-3);
  if (channels !== count)
    throw new KilnError("INVALID_ARGUMENT", `the mean image has ${channels} channels, but the model takes ${count}`);
  const image = b.constant({ ...mean, shape: [1, channels, height, width] });
  const rows = sliceAxis(b, image, 2, floorDiv(sub(height, INPUT_HEIGHT), 2), INPUT_HEIGHT);
  return sliceAxis(b, rows, 3, floorDiv(sub(width, INPUT_WIDTH), 2), INPUT_WIDTH);
}

function planFor(layout: PixelLayout, { dtype, channels }: InputType, settings: Preprocessing): Plan {
  const { mean, scale } = settings;
  const b = new CoreBuilder();
  b.origin = { name: "preprocess", sources: ["preprocess"] };
  const pixels = b.input("pixels", { dtype: "uint8", shape: [1, HEIGHT, WIDTH, layout.bytes] });
  // An empty tensor, whose shape carries the sizes that the picture's own does not.
  b.input("sizes", { dtype: "uint8", shape: [0, NEW_HEIGHT, NEW_WIDTH, TOP, LEFT, INPUT_HEIGHT, INPUT_WIDTH] });

  const small = resized(b, b.cast(pixels, "float32"), settings.resize === "antialias");
  // Padding each plane moves it straight into its place, which saves a pass over the whole input.
  const parts = planes(b, small, layout, channels, settings.channels === "bgr");
  let x = b.concat(
    parts.map((plane) => padded(b, plane, settings)),
    1,
  );
  x = b.sub(x, "shape" in mean ? meanImage(b, mean, channels) : perChannel(b, "mean", mean, channels));
  x = b.div(x, perChannel(b, "scale", scale, channels));
  if (dtype === "uint8") x = b.map("min", b.map("max", b.map("floor", b.add(x, 0.5)), 0), 255);
  b.output("input", b.cast(settings.layout === "nhwc" ? b.transpose(x, [0, 2, 3, 1]) : x, dtype));

  const none = { profiles: [], refittable: [], tuning: {}, layerPrecisions: new Map(), metadata: new Map() };
  return new Plan({ graph: b.graph, precision: "fp32", tf32: false, ...none });
}

function checkMeanCovers(mean: Preprocessing["mean"], { width, height }: Size): void {
  if (!("shape" in mean) || [height, width].every((size, axis) => size <= mean.shape.slice(-2)[axis])) return;
  const problem = `the mean image is ${formatShape(mean.shape)}, smaller than the input's ${height}x${width}`;
  throw new KilnError("INVALID_ARGUMENT", problem, { hint: "Give one mean for each channel instead." });
}

/** Holds one engine for each layout of pixels that it has met. */
export class Preprocessor {
  private readonly engines = new Map<PixelLayout, Engine>();
  private isDisposed = false;

  constructor(
    private readonly type: InputType,
    private readonly settings: Preprocessing,
    private readonly options: EngineOptions,
  ) {}

  /** The engine, and its inputs, that turn a checked frame into one row of the model's input. */
  jobFor(frame: Frame, { source, target, input }: Placement): { engine: Engine; inputs: Record<string, Tensor> } {
    if (this.isDisposed) throw new KilnError("DISPOSED", "the pipeline has been disposed", { hint: "Create another." });
    checkMeanCovers(this.settings.mean, input);
    const { width, height, layout, data } = pixelsOf(frame, source);
    // The model's engine has announced the device already.
    const create = (): Engine => createEngineSync(planFor(layout, this.type, this.settings), this.options);
    const engine = this.engines.get(layout) ?? atLevel(Level.Warning, create);
    this.engines.set(layout, engine);
    const sizes = [0, target.height, target.width, target.y, target.x, input.height, input.width];
    const inputs: Record<string, Tensor> = {
      pixels: { dtype: "uint8", shape: [1, height, width, layout.bytes], data },
      sizes: { dtype: "uint8", shape: sizes, data: new Uint8Array() },
    };
    return { engine, inputs };
  }

  async write(frame: Frame, placement: Placement, row: TypedArray): Promise<void> {
    const { engine, inputs } = this.jobFor(frame, placement);
    await engine.run(inputs, { outputs: { input: row } });
  }

  dispose(): void {
    this.isDisposed = true;
    for (const engine of this.engines.values()) engine.dispose();
  }
}
