/** Weights that lie in files beside the model. */
import { KilnError } from "../../base/errors.js";
import { baseName, type FileSource, type OutputFile } from "../../base/files.js";
import type { LazyBytes } from "../../base/protobuf.js";

/** A range of a data file, read at each use so that a model need not fit in memory twice. */
export class ExternalBytes implements LazyBytes {
  constructor(
    private readonly file: FileSource,
    private readonly offset: number,
    readonly byteLength: number,
  ) {}

  bytes(): Uint8Array {
    return this.file.read(this.offset, this.byteLength);
  }

  /** The bytes in pieces, each of which may be a part of `buffer` that the next overwrites. */
  *through(buffer: Uint8Array): Generator<Uint8Array> {
    const { file, offset, byteLength } = this;
    if (!file.readInto) return yield this.bytes();
    for (let done = 0; done < byteLength; done += buffer.length) {
      const piece = buffer.subarray(0, byteLength - done);
      file.readInto(piece, offset + done);
      yield piece;
    }
  }
}

/** The data files of one model, each opened once. */
export class DataFiles {
  private readonly opened = new Map<string, FileSource>();

  constructor(private readonly model: FileSource) {}

  /** `entries` is the tensor's `external_data`, and `needed` the size that its type and shape call for. */
  locate(tensor: string, entries: ReadonlyMap<string, string>, needed: number): ExternalBytes {
    const name = JSON.stringify(tensor);
    const file = this.open(entries.get("location") ?? "", name);
    const [offset, length] = [Number(entries.get("offset") ?? 0), Number(entries.get("length") || needed)];
    if (!Number.isSafeInteger(offset) || offset < 0 || (length !== needed && length !== 0)) {
      const range = `offset ${entries.get("offset") ?? 0} and length ${entries.get("length") ?? needed}`;
      throw new KilnError("INVALID_WEIGHTS", `the tensor ${name} needs ${needed} bytes, but has ${range}`);
    }
    if (offset + needed > file.size) {
      const problem = `the tensor ${name} ends at byte ${offset + needed} of ${file.name}, which has only ${file.size}`;
      const hint = "The data file is truncated, is a Git LFS pointer, or is another model's: download it again.";
      throw new KilnError("INVALID_WEIGHTS", problem, { hint });
    }
    return new ExternalBytes(file, offset, needed);
  }

  private open(location: string, tensor: string): FileSource {
    if (!location) throw new KilnError("INVALID_MODEL", `the tensor ${tensor} is external, but names no file`);
    const file = this.opened.get(location) ?? this.model.sibling(location);
    if (!file) {
      throw new KilnError("MISSING_WEIGHTS", `the external data file ${JSON.stringify(location)} is missing`, {
        hint: "It holds this model's weights: put it beside the model, under that name.",
      });
    }
    this.opened.set(location, file);
    return file;
  }
}

/** Other runtimes map large tensors into memory, which needs page alignment. */
const alignmentFor = (byteLength: number): number => (byteLength >= 2 ** 20 ? 4096 : 64);

const COPY_BUFFER_BYTES = 2 ** 20;

/** Collects the one data file that a saved model gets: `NAME.onnx.data`. */
export class DataFileWriter {
  private readonly parts: { readonly gap: number; readonly data: LazyBytes }[] = [];
  private readonly path: string;
  private size = 0;

  constructor(modelPath: string) {
    this.path = `${modelPath}.data`;
  }

  /** Gives the tensor's `external_data`. */
  add(data: LazyBytes): Map<string, string> {
    const location = baseName(this.path);
    const alignment = alignmentFor(data.byteLength);
    const offset = Math.ceil(this.size / alignment) * alignment;
    this.parts.push({ gap: offset - this.size, data });
    this.size = offset + data.byteLength;
    return new Map(Object.entries({ location, offset: `${offset}`, length: `${data.byteLength}` }));
  }

  files(): OutputFile[] {
    if (this.parts.length === 0) return [];
    const chunks = { [Symbol.iterator]: () => this.chunks() };
    const transientChunks = { [Symbol.iterator]: () => this.chunks(new Uint8Array(COPY_BUFFER_BYTES)) };
    return [{ path: this.path, chunks, transientChunks }];
  }

  /** With a `buffer`, weights that are copied from a data file all pass through it. */
  private *chunks(buffer?: Uint8Array): Generator<Uint8Array> {
    for (const { gap, data } of this.parts) {
      yield new Uint8Array(gap);
      if (buffer && data instanceof ExternalBytes) yield* data.through(buffer);
      else yield data.bytes();
    }
  }
}
