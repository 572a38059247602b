/** ONNX has no place for the ranges of dynamic inputs, so they travel as JSON in the model's metadata. */
import { Level, log } from "../../base/logger.js";
import type { Graph, Profile, ShapeRange } from "../../graph/graph.js";

const RANGES_KEY = "tensorkiln.ranges";

function isRange(range: Partial<Record<keyof ShapeRange, unknown>> | null): boolean {
  const isShape = (shape: unknown): boolean =>
    Array.isArray(shape) && shape.every((size) => Number.isSafeInteger(size) && size >= 0);
  return [range?.min, range?.opt, range?.max].every(isShape);
}

function parseRanges(text: string): Profile | undefined {
  try {
    const ranges = JSON.parse(text);
    const isRecord = typeof ranges === "object" && ranges !== null && !Array.isArray(ranges);
    return isRecord && Object.values<null>(ranges).every(isRange) ? ranges : undefined;
  } catch {
    return undefined;
  }
}

/** Takes the ranges out of the metadata. */
export function splitMetadata(entries: ReadonlyMap<string, string>): Pick<Graph, "metadata" | "ranges"> {
  const text = entries.get(RANGES_KEY);
  const ranges = text === undefined ? undefined : parseRanges(text);
  if (text !== undefined && !ranges)
    log(Level.Warning, `The metadata entry ${RANGES_KEY} holds no valid ranges, so it is not used.`);
  return { ranges, metadata: new Map([...entries].filter(([key]) => !ranges || key !== RANGES_KEY)) };
}

export function joinMetadata({ metadata, ranges }: Graph): ReadonlyMap<string, string> {
  return ranges && Object.keys(ranges).length > 0
    ? new Map(metadata).set(RANGES_KEY, JSON.stringify(ranges))
    : metadata;
}
