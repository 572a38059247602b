/** TensorRT 8's stacked recurrent layer. */

import { KilnError } from "../../base/errors.js";
import { formatShape } from "../../base/tensor.js";
import * as dims from "../../dims/index.js";
import type { CoreValue, Value } from "../../graph/graph.js";
import { type RecurrentLayer, recurrentLayer } from "../../ops/composite/recurrent.js";
import { filled, sliceAxis } from "../../ops/composite/shapes.js";
import { invalid } from "../../ops/definition.js";
import { meaningOf, refuse } from "../checks.js";
import { type RNNDirection, type RNNGateType, RNNInputMode, type RNNOperation } from "../enums.js";
import { AddedLayer } from "../layer.js";
import type { LayerBuilder } from "../layer-builder.js";
import type { ITensor } from "../tensor.js";
import { Weights, type WeightsLike } from "../weights.js";

/** The gates are in the order that the core op takes. */
const CELLS = {
  RELU: { cell: "rnn", gates: ["INPUT"] },
  TANH: { cell: "rnn", gates: ["INPUT"] },
  LSTM: { cell: "lstm", gates: ["INPUT", "OUTPUT", "FORGET", "CELL"] },
  GRU: { cell: "gru", gates: ["UPDATE", "RESET", "HIDDEN"] },
} as const;

type Part = "weights" | "bias";

const keyOf = (part: Part, index: number, gate: string, isW: boolean): string =>
  `the ${isW ? "input" : "recurrent"} ${part} of gate ${gate} in layer ${index}`;

function identity(size: number): Weights {
  return new Weights(Float32Array.from({ length: size * size }, (_, i) => +(i % (size + 1) === 0)));
}

type Joined = Pick<RecurrentLayer, "weights" | "recurrence" | "bias" | "resetBias">;

/** Joins the gates' weights into the operands of the core op, and notes which of them it never needed. */
class GateWeights {
  readonly unused: Set<string>;

  constructor(
    private readonly layer: LayerBuilder,
    private readonly parts: ReadonlyMap<string, Weights>,
    private readonly kind: (typeof CELLS)[RNNOperation],
    private readonly size: number,
    private readonly passes: number,
  ) {
    this.unused = new Set(parts.keys());
  }

  /** Of the layers from `first` on, one for each direction. With `skips`, the input goes to each gate as it is. */
  of(first: number, features: number, skips: boolean): Joined {
    const { size, passes } = this;
    const { b, x } = this.layer;
    const [inputBias, recurrentBias] = [true, false].map((isW) => this.joined(first, "bias", isW, []));
    // A GRU's reset gate scales the recurrent bias of its last gate, so that part stays apart.
    const resetBias = this.kind.cell === "gru" ? sliceAxis(b, recurrentBias, 1, 2 * size, size) : undefined;
    const outsideReset = resetBias
      ? b.concat([sliceAxis(b, recurrentBias, 1, 0, 2 * size), filled(b, [passes, size], 0, x.dtype)], 1)
      : recurrentBias;
    return {
      bias: b.add(inputBias, outsideReset),
      resetBias,
      weights: this.joined(first, "weights", true, [features], skips ? identity(size) : undefined),
      recurrence: this.joined(first, "weights", false, [size]),
    };
  }

  /** [directions, gates * size, ...columns] */
  private joined(first: number, part: Part, isW: boolean, columns: number[], fixed?: Weights): CoreValue {
    const { b } = this.layer;
    const directions = Array.from({ length: this.passes }, (_, pass) => {
      const keys = this.kind.gates.map((gate) => keyOf(part, first + pass, gate, isW));
      const gates = keys.map((key) => this.stored(key, [1, this.size, ...columns], fixed));
      return b.concat(gates, 1);
    });
    return b.concat(directions, 0);
  }

  private stored(key: string, shape: number[], fixed?: Weights): CoreValue {
    const { b, x } = this.layer;
    const { dtype, data } = fixed ?? this.parts.get(key) ?? new Weights();
    if (!fixed) this.unused.delete(key);
    if (data.length === dims.product(shape)) return b.cast(b.constant({ dtype, shape, data }), x.dtype);
    const isBias = shape.length === 2;
    if (data.length === 0 && isBias) return filled(b, shape, 0, x.dtype);
    const problem = `${key} must hold ${formatShape(shape.slice(1))} values, but there are ${data.length}`;
    throw new KilnError(data.length === 0 ? "MISSING_WEIGHTS" : "INVALID_WEIGHTS", problem);
  }
}

/**
 * Takes [..., steps, features]. Gives every step's hidden state, the last one as [..., layers, hiddenSize] and, for an
 * LSTM, the last cell state. Each direction counts as a layer, the forward one first. A bias that is not set is 0.
 */
export class IRNNv2Layer extends AddedLayer {
  /** @internal */
  static override readonly layerType = "RNN_V2";
  numLayers = 1;
  hiddenSize = 1;
  maxSeqLength = 1;
  op: RNNOperation = "TANH";
  direction: RNNDirection = "UNIDIRECTION";
  inputMode: RNNInputMode = "LINEAR";
  seqLengths: ITensor | null = null;
  hiddenState: ITensor | null = null;
  cellState: ITensor | null = null;
  readonly #parts = new Map<string, Weights>();

  get dataLength(): number {
    return this.getInput(0)?.shape.at(-1) ?? -1;
  }

  /** `isW` chooses the matrix that takes the input, and otherwise it is the recurrent one. Each has a row for each cell. */
  setWeightsForGate(layerIndex: number, gate: RNNGateType, isW: boolean, weights: WeightsLike): void {
    this.#set(keyOf("weights", layerIndex, gate, isW), weights);
  }

  getWeightsForGate(layerIndex: number, gate: RNNGateType, isW: boolean): Weights | null {
    return this.#parts.get(keyOf("weights", layerIndex, gate, isW)) ?? null;
  }

  setBiasForGate(layerIndex: number, gate: RNNGateType, isW: boolean, bias: WeightsLike): void {
    this.#set(keyOf("bias", layerIndex, gate, isW), bias);
  }

  getBiasForGate(layerIndex: number, gate: RNNGateType, isW: boolean): Weights | null {
    return this.#parts.get(keyOf("bias", layerIndex, gate, isW)) ?? null;
  }

  /** @internal */
  override get operands(): readonly (Value | undefined)[] {
    const optional = [this.seqLengths, this.hiddenState, this.cellState];
    return [...this.tensorInputs, ...optional.map((tensor) => (tensor ? this.network.valueBehind(tensor) : undefined))];
  }

  /** @internal */
  lower(layer: LayerBuilder): CoreValue[] {
    const [{ b, x, inputs }, { numLayers, hiddenSize: size }] = [layer, this];
    const kind = meaningOf<(typeof CELLS)[RNNOperation]>(CELLS, this.op, "the operation");
    const passes = meaningOf({ UNIDIRECTION: 1, BIDIRECTION: 2 }, this.direction, "direction");
    const skips = meaningOf(RNNInputMode, this.inputMode, "inputMode") === "SKIP";
    if (![numLayers, size].every((count) => Number.isSafeInteger(count) && count > 0))
      invalid("the layer count and the hidden size must be positive");
    if (inputs[3] && kind.cell !== "lstm") invalid("only an LSTM has a cell state");
    if (x.shape.length < 2) invalid("the input must end in the steps and the features");
    const [outer, [steps, features]] = [x.shape.slice(0, -2), x.shape.slice(-2)];
    if (typeof features !== "number") invalid("the number of features must be fixed");
    if (skips) b.check.equal(features, size, "the features and, where the input mode is SKIP, the hidden size");
    b.check.atLeast(this.maxSeqLength, steps, "maxSeqLength");
    const batch = dims.product(outer);
    const timeFirst = (value: CoreValue): CoreValue => b.transpose(value, [1, 0, 2]);
    const states = [inputs[2], inputs[3]].map(
      (state) => state && timeFirst(b.reshape(state, [batch, numLayers * passes, size])),
    );
    const lengths = inputs[1] && b.reshape(b.cast(inputs[1], "int64"), [batch]);

    const gates = new GateWeights(layer, this.#parts, kind, size, passes);
    let sequence = timeFirst(b.reshape(x, [batch, steps, features]));
    const finals: CoreValue[][] = [];
    for (let first = 0; first < numLayers * passes; first += passes) {
      const [initialHidden, initialCell] = states.map((state) => state && sliceAxis(b, state, 0, first, passes));
      const isFirst = first === 0;
      const [all, ...last] = recurrentLayer(b, {
        ...{ cell: kind.cell, x: sequence, lengths, initialHidden, initialCell },
        ...gates.of(first, isFirst ? features : passes * size, isFirst && skips),
        direction: passes === 2 ? "bidirectional" : "forward",
        activations: this.op === "RELU" ? new Array(passes).fill([{ fn: "relu" }]) : undefined,
      });
      sequence = b.reshape(b.transpose(all, [0, 2, 1, 3]), [steps, batch, passes * size]);
      finals.push(last);
    }
    for (const key of gates.unused) invalid(`${key} were set, but the layer has no use for them`);
    const stacked = (i: number): CoreValue =>
      b.concat(
        finals.map((last) => last[i]),
        0,
      );
    return [sequence, ...finals[0].map((_, i) => stacked(i))].map((result) =>
      b.reshape(timeFirst(result), [...outer, result.shape[0], result.shape[2]]),
    );
  }

  #set(key: string, contents: WeightsLike): void {
    const weights = new Weights(contents ?? refuse(`${key} are needed`));
    if (weights.size > 0) this.#parts.set(key, weights);
    else this.#parts.delete(key);
    this.network.forget();
  }
}
