/** The plan file; docs/plan-format.md describes it. */
import { crc32 } from "#host";
import { bytesPerElement } from "../base/dtype.js";
import { KilnError, located } from "../base/errors.js";
import type { FileSource } from "../base/files.js";
import { checkLimit } from "../base/limits.js";
import { bytesOf, elementCount } from "../base/tensor.js";
import { Weights } from "../base/weights.js";
import * as field from "../ops/attributes.js";
import { graphFromJson, graphToJson } from "./graph-json.js";
import type { PlanData } from "./plan.js";
import { checkProfile } from "./profiles.js";
import {
  checked,
  checkVersion,
  damaged,
  listOf,
  mapRecord,
  parseJson,
  recordOf,
  textOf,
  tuningOf,
} from "./stored-json.js";

const MAGIC = "KILNPLAN";
export const PLAN_VERSION = 1;
/** The magic, the version and the description's length. */
const PREFIX_BYTES = 16;
const CHECKSUM_BYTES = 4;
const ALIGNMENT = 64;
const WINDOW_BYTES = 2 ** 18;
/** Smaller constants are read for each new shape, and cost little to keep. */
const LEAST_BYTES_LEFT_IN_FILE = 2 ** 16;

const paddingAfter = (length: number): number => (ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT;
const words = (...values: number[]): Uint8Array => bytesOf(Uint32Array.from(values));
const wordAt = (bytes: Uint8Array, offset: number): number =>
  new DataView(bytes.buffer, bytes.byteOffset).getUint32(offset, true);

/** The names that people give to plans. The contents alone decide whether a file is one. */
export const PLAN_EXTENSIONS: readonly string[] = [".plan", ".engine", ".trt"];

export function isPlanFile(file: FileSource): boolean {
  return new TextDecoder().decode(file.read(0, MAGIC.length)) === MAGIC;
}

function* contentChunks(plan: PlanData): Generator<Uint8Array> {
  const table = new Map<Weights, number>();
  const graph = graphToJson(plan.graph, (weights) => table.get(weights) ?? table.set(weights, table.size).size - 1);
  const { precision, tf32, profiles, refittable, tuning } = plan;
  const description = new TextEncoder().encode(
    JSON.stringify({
      precision,
      layerPrecisions: Object.fromEntries(plan.layerPrecisions),
      tf32,
      profiles,
      refittable,
      tuning,
      metadata: Object.fromEntries(plan.metadata),
      weights: [...table.keys()].map(({ dtype, storedDType, shape }) => ({ dtype, stored: storedDType, shape })),
      graph,
    }),
  );
  yield* [new TextEncoder().encode(MAGIC), words(PLAN_VERSION, description.length), description];
  yield new Uint8Array(paddingAfter(PREFIX_BYTES + description.length));
  for (const weights of table.keys()) yield* [weights.bytes(), new Uint8Array(paddingAfter(weights.byteLength))];
}

export function* planChunks(plan: PlanData): Generator<Uint8Array> {
  let checksum = 0;
  for (const chunk of contentChunks(plan)) {
    if (chunk.length > 0) checksum = crc32(chunk, checksum);
    yield chunk;
  }
  yield words(checksum);
}

/** Reads a file from front to back, keeping the checksum. Each piece is its own buffer, so no size is too large. */
class Cursor {
  offset = 0;
  checksum = 0;

  private window: Uint8Array | undefined;

  constructor(private readonly file: FileSource) {}

  /** Takes `length` bytes, and passes over `padding` more. */
  take(length: number, padding = 0): Uint8Array {
    this.expect(length + padding);
    if (length + padding === 0) return new Uint8Array(0);
    const bytes = this.file.read(this.offset, length + padding);
    this.offset += bytes.length;
    this.checksum = crc32(bytes, this.checksum);
    return bytes.subarray(0, length);
  }

  /** Like `take`, but keeps nothing: it gives a function that reads the bytes again. */
  skim(length: number, padding: number): () => Uint8Array {
    const { file, offset } = this;
    if (!file.readInto) {
      const bytes = this.take(length, padding);
      return () => bytes;
    }
    this.expect(length + padding);
    this.window ??= new Uint8Array(WINDOW_BYTES);
    for (const end = offset + length + padding; this.offset < end; ) {
      const bytes = this.window.subarray(0, end - this.offset);
      file.readInto(bytes, this.offset);
      this.offset += bytes.length;
      this.checksum = crc32(bytes, this.checksum);
    }
    return () => file.read(offset, length);
  }

  private expect(length: number): void {
    if (this.offset + length + CHECKSUM_BYTES > this.file.size) damaged("it is cut short");
  }

  finish(): void {
    if (this.offset + CHECKSUM_BYTES !== this.file.size) damaged("it is longer than its contents");
    if (wordAt(this.file.read(this.offset, CHECKSUM_BYTES), 0) !== this.checksum) damaged("its checksum is wrong");
  }
}

function readWeights(json: unknown, cursor: Cursor, lowMemory: boolean): Weights {
  const entry = recordOf(json, "a weights entry");
  const shape = checked(entry.shape, field.list(field.integer(0)), "a shape");
  checkLimit("rank", shape.length, "a constant's rank");
  const stored = checked(entry.stored, field.dtype, "a dtype");
  const length = elementCount(shape) * bytesPerElement(stored);
  const weights =
    lowMemory && length >= LEAST_BYTES_LEFT_IN_FILE
      ? Weights.deferred(stored, shape, cursor.skim(length, paddingAfter(length)))
      : Weights.fromBytes(stored, shape, cursor.take(length, paddingAfter(length)));
  return weights.as(checked(entry.dtype, field.dtype, "a dtype"));
}

function readContents(file: FileSource, lowMemory: boolean): PlanData {
  const cursor = new Cursor(file);
  const prefix = cursor.take(PREFIX_BYTES);
  checkVersion(wordAt(prefix, MAGIC.length), PLAN_VERSION, "plan");
  const length = wordAt(prefix, MAGIC.length + 4);
  const json = parseJson(cursor.take(length, paddingAfter(PREFIX_BYTES + length)));
  const weights = listOf(json.weights, "the weights").map((entry) => readWeights(entry, cursor, lowMemory));
  cursor.finish();

  const precision = field.oneOf("fp32", "fp16");
  const graph = graphFromJson(json.graph, weights);
  return {
    graph,
    precision: checked(json.precision, precision, "the precision"),
    layerPrecisions: new Map(
      Object.entries(
        mapRecord(json.layerPrecisions, "the layers' precisions", (pin) => checked(pin, precision, "a precision")),
      ),
    ),
    tf32: checked(json.tf32, field.flag, "tf32"),
    profiles: listOf(json.profiles, "the profiles").map((profile) => checkProfile(profile, graph.inputs)),
    refittable: checked(json.refittable, field.list(field.text), "the refittable weights"),
    tuning: tuningOf(json.tuning),
    metadata: new Map(
      Object.entries(mapRecord(json.metadata, "the metadata", (text) => textOf(text, "a metadata entry"))),
    ),
  };
}

/** With `lowMemory`, large weights are checked now, and read again at each use. */
export function readPlan(file: FileSource, lowMemory = false): PlanData {
  return located({ file: file.name }, () => {
    try {
      return readContents(file, lowMemory);
    } catch (error) {
      const passes =
        !(error instanceof KilnError) || /^(INVALID_PLAN|PLAN_TOO_NEW|LIMIT_EXCEEDED|FILE_|OUT_OF)/.test(error.code);
      if (passes) throw error;
      return damaged(error.message);
    }
  });
}
