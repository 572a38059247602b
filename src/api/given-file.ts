import { openFile } from "#host";
import { type FileSource, fileFromBytes } from "../base/files.js";
import { bytesOf } from "../base/tensor.js";
import { expectArgument } from "./arguments.js";
import * as kinds from "./kinds.js";

type Bytes = ArrayBufferView | ArrayBuffer;

const viewOf = (bytes: Bytes): Uint8Array => (ArrayBuffer.isView(bytes) ? bytesOf(bytes) : new Uint8Array(bytes));

/** Opens a path, or wraps bytes without a copy. Bytes go by `name` in messages, and have `siblings` beside them. */
export function openGiven(
  given: string | Bytes,
  name: string,
  siblings: Readonly<Record<string, Bytes>> = {},
): FileSource {
  if (typeof given === "string") return openFile(given);
  expectArgument(kinds.bytes.accepts(given), `the ${name} must be given as a path or as bytes`);
  const beside = Object.entries(siblings).map(([path, bytes]) => [path, viewOf(bytes)] as const);
  return fileFromBytes(name, viewOf(given), new Map(beside));
}
