/** What the planner and the kernels for convolutions and matrix products give each other. */
import type { Weights } from "../../base/weights.js";
import type { DeviceFacts } from "../../kernels/gpu/device.js";
import type { Launch, Pointer } from "../../kernels/gpu/launch.js";
import type { View } from "../../kernels/gpu/view.js";
import type { BoundNode, BoundValue } from "../../runtime/backend.js";
import type { FusedStep } from "../common/fusion.js";

/**
 * Weights as pieces of rows of cells. Cell c of row r of piece p is the element at `rows[r] + cells[p * rowLength + (c ^
 * swizzles[r])]`, or zero where either offset is negative.
 */
export interface Packing {
  readonly dtype: "float16" | "float32";
  readonly rowLength: number;
  readonly rows: Int32Array;
  readonly swizzles: Int32Array;
  readonly cells: Int32Array;
}

/** The memory that a candidate may ask for. */
export interface Resources {
  readonly facts: DeviceFacts;
  /**
   * Read-only device data derived from `owner`, such as packed weights. It is made and uploaded when a launch first
   * needs it, once for each owner and key, and shared by all shapes and contexts.
   */
  constant(owner: Weights, key: string, byteLength: number, make: () => ArrayBufferView): Pointer;
  /** A constant that the card itself packs, which pays for large weights. Bytes past the last piece are zero. */
  packed(owner: Weights, key: string, byteLength: number, describe: () => Packing): Pointer;
  /** Memory with any contents, for this step's launches alone. */
  scratch(byteLength: number): Pointer;
  /** Memory that is zero before the first run, and that the step's launches must leave at zero. */
  counters(byteLength: number): Pointer;
}

/** One way to compute a step. */
export interface Candidate {
  /** For profiles, and the choice that tuning tables record: "wgmma 128x128 split 2". */
  readonly name: string;
  /** They run one after the other. */
  launches(resources: Resources): Launch[];
}

/**
 * A convolution, transposed convolution or matrix product with its tensors in place.
 *
 * A convolution's input and output are channels-last: `packedAxis` is 1, and batch and spatial axes are dense over a
 * pixel stride that may exceed the channels. A matrix product's inputs and output have their last axis packed, and any
 * other strides.
 */
export interface GemmStep {
  readonly step: FusedStep & { readonly anchor: BoundNode };
  /** The type of the products' operands. Sums are float32. */
  readonly operandType: "float16" | "float32";
  /**
   * One of the step's inputs. The anchor's have `operandType`. Epilogue operands are float16 or float32: those of the
   * output's shape are laid out like the output, and the others have any strides. A constant is uploaded only if asked for.
   */
  view(value: BoundValue): View;
  /** float16 or float32, whatever `operandType` is. */
  readonly output: View;
  /**
   * Set where a convolution's input is a Concat with gaps between its parts. The input's view then has this many
   * channels, and each stands for the model's channel that is listed here, or holds zeros where -1 is.
   */
  readonly inputChannels?: readonly number[];
  /** The step ends in a 2x2 maximum pool of stride 2 over even sizes, which is the last of its nodes. `output` is pooled. */
  readonly pooled?: boolean;
}

export interface Choices {
  /** The same for steps that one timed choice should serve. */
  readonly layer: string;
  /** At least one, the cost model's favourite first. */
  readonly candidates: readonly Candidate[];
}

/** Two matrix products of halves, with a softmax over the last axis between them, whose scores are never stored. */
export interface AttentionStep {
  /** Of the queries and the keys. Its epilogue scales and masks. */
  readonly scores: GemmStep["step"];
  /** Of the softmax's result, which is not transposed, and the values. */
  readonly result: GemmStep["step"];
  /** The queries, keys and values are float16, with any strides. Epilogue operands are as in `GemmStep`, but those of `scores` have any strides. */
  view(value: BoundValue): View;
  /** Its last axis is packed. */
  readonly output: View;
}
