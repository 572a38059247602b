/** Reading files, and replacing them so that a failure or a kill leaves the old ones whole. */
import * as fs from "node:fs";
import * as path from "node:path";
import { KilnError } from "../base/errors.js";
import type { FileSource, OutputFile } from "../base/files.js";
import { checkLimit } from "../base/limits.js";

/** One read or write of Node's stops at 2 GiB. */
const LARGEST_TRANSFER = 2 ** 30;

function unreadable(file: string, cause: unknown): KilnError {
  if (cause instanceof KilnError) return cause;
  const { code, message } = cause as NodeJS.ErrnoException;
  if (code !== "ENOENT" && code !== "ENOTDIR")
    return new KilnError("FILE_UNREADABLE", `the file cannot be read (${message})`, { file, cause });
  return new KilnError("FILE_NOT_FOUND", "there is no such file", {
    file,
    hint: `Check the path; a relative one starts at ${process.cwd()}.`,
  });
}

/** Differs once a path names other contents. */
const identityOf = ({ dev, ino, size, mtimeMs }: fs.Stats): string => `${dev} ${ino} ${size} ${mtimeMs}`;

/** A file as it was when it was opened. Weights are read from it late, so it must not have changed meanwhile. */
class OpenedFile {
  private static readonly alive = new Set<WeakRef<OpenedFile>>();
  private static readonly collected = new FinalizationRegistry<() => void>((release) => release());
  private readonly absolute: string;
  private readonly identity: string;
  private held?: number;

  constructor(
    private readonly file: string,
    stats: fs.Stats,
  ) {
    this.absolute = path.resolve(file);
    this.identity = identityOf(stats);
    const reference = new WeakRef(this);
    OpenedFile.alive.add(reference);
    OpenedFile.collected.register(this, () => OpenedFile.alive.delete(reference));
  }

  /** Keeps the contents of a file that we are about to replace readable, for the models that were loaded from it. */
  static holdOn(file: string): void {
    const stats = fs.statSync(file, { throwIfNoEntry: false });
    for (const opened of [...OpenedFile.alive].map((reference) => reference.deref())) {
      if (!stats || opened?.identity !== identityOf(stats) || opened.held !== undefined) continue;
      opened.held = fs.openSync(file, "r");
      OpenedFile.collected.register(opened, fs.closeSync.bind(undefined, opened.held));
    }
  }

  /** Into `target`, which has `length` bytes, or else into new memory. */
  read(offset: number, length: number, target?: Uint8Array): Uint8Array {
    const { file } = this;
    let descriptor = this.held;
    try {
      const bytes = target ?? new Uint8Array(length);
      descriptor ??= fs.openSync(this.absolute, "r");
      let done = 0;
      for (let got = 1; done < length && got > 0; done += got) {
        got = fs.readSync(descriptor, bytes, done, Math.min(length - done, LARGEST_TRANSFER), offset + done);
      }
      if (done === length && identityOf(fs.fstatSync(descriptor)) === this.identity) return bytes;
      throw new KilnError("FILE_UNREADABLE", "the file has changed since it was opened", {
        file,
        hint: "Load it again.",
      });
    } catch (cause) {
      throw unreadable(file, cause);
    } finally {
      if (descriptor !== undefined && descriptor !== this.held) fs.closeSync(descriptor);
    }
  }
}

function openSibling(file: string, relativePath: string): FileSource | undefined {
  // Links are followed: model caches keep each file as a link to a blob elsewhere.
  const parts = path.normalize(relativePath.replaceAll("\\", "/")).split(path.sep);
  if (path.win32.isAbsolute(relativePath) || parts.includes("..") || relativePath.includes("\0")) {
    throw new KilnError("INVALID_MODEL", `it refers to ${JSON.stringify(relativePath)}, outside its own folder`, {
      file,
      hint: "Keep a model's data files beside it or below it.",
    });
  }
  const sibling = path.join(path.dirname(file), ...parts);
  return fs.existsSync(sibling) ? openFile(sibling) : undefined;
}

export function openFile(file: string): FileSource {
  let stats: fs.Stats;
  try {
    stats = fs.statSync(file);
    if (!stats.isFile())
      throw new KilnError(
        "FILE_UNREADABLE",
        `this is ${stats.isDirectory() ? "a folder" : "a device or pipe"}, not a file`,
        { file },
      );
  } catch (cause) {
    throw unreadable(file, cause);
  }
  const { size } = stats;
  const opened = new OpenedFile(file, stats);
  let whole: Uint8Array | undefined;
  return {
    name: file,
    size,
    read(offset = 0, length = size - offset) {
      const count = Math.max(0, Math.min(length, size - offset));
      if (count === size) whole ??= opened.read(0, size);
      if (whole) return whole.subarray(offset, offset + count);
      checkLimit("tensorBytes", count, "the size in bytes of stored weights");
      return opened.read(offset, count);
    },
    readInto: (target, offset) => void opened.read(offset, target.length, target),
    sibling: (relativePath) => openSibling(file, relativePath),
  };
}

/** The same text for all spellings of a path, and for all symbolic links to its file. */
export function realPath(file: string): string {
  return fs.existsSync(file) ? fs.realpathSync.native(file) : path.resolve(file);
}

function writeWhole(file: string, chunks: Iterable<Uint8Array>, mode: number | undefined): void {
  const descriptor = fs.openSync(file, "wx", mode);
  try {
    // Writers hand over many tiny pieces, and a system call for each would dominate.
    const pending = new Uint8Array(2 ** 16);
    let filled = 0;
    const write = (bytes: Uint8Array): void => {
      for (let done = 0; done < bytes.length; )
        done += fs.writeSync(descriptor, bytes, done, Math.min(bytes.length - done, LARGEST_TRANSFER));
    };
    for (const chunk of chunks) {
      if (filled + chunk.length > pending.length) {
        write(pending.subarray(0, filled));
        filled = 0;
      }
      if (chunk.length > pending.length) write(chunk);
      else pending.set(chunk, filled);
      filled += chunk.length > pending.length ? 0 : chunk.length;
    }
    write(pending.subarray(0, filled));
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}

function writeFailure(file: string, cause: unknown): unknown {
  const { code, syscall } = cause as NodeJS.ErrnoException;
  if (!syscall) return cause;
  const reasons: Record<string, string> = {
    ENOENT: "its folder does not exist",
    ENOSPC: "the disk is full",
    EACCES: "permission is denied",
  };
  return new KilnError("WRITE_FAILED", `the file cannot be written: ${reasons[code ?? ""] ?? code}`, {
    file,
    cause,
    hint: "Any earlier file is unchanged.",
  });
}

/** The real file behind a path that may be a link, and its permissions if it exists. */
function destinationOf(file: string): { real: string; mode?: number } {
  const stats = fs.statSync(file, { throwIfNoEntry: false });
  if (!stats) return { real: file };
  if (!stats.isFile()) throw new KilnError("WRITE_FAILED", "the path names a folder or device, not a file", { file });
  return { real: fs.realpathSync(file), mode: stats.mode };
}

const temporaryBeside = (file: string): string => path.join(path.dirname(file), `.kiln-${crypto.randomUUID()}.tmp`);

/** Refuses a path that `writeFiles` could not write, so that long work need not be done first. */
export function checkWritable(file: string): void {
  try {
    const probe = temporaryBeside(destinationOf(file).real);
    fs.writeFileSync(probe, "", { flag: "wx" });
    fs.rmSync(probe);
  } catch (cause) {
    throw writeFailure(file, cause);
  }
}

/** Writes all the files beside their places first, and only then renames them, the first file last. */
export function writeFiles(files: readonly OutputFile[]): void {
  const staged: { temporary: string; real: string }[] = [];
  let current = "";
  try {
    for (const file of files) {
      current = file.path;
      const { real, mode } = destinationOf(file.path);
      staged.push({ temporary: temporaryBeside(real), real });
      writeWhole(staged[staged.length - 1].temporary, file.transientChunks ?? file.chunks, mode);
    }
    for (const { real } of staged) OpenedFile.holdOn(real);
    for (const { temporary, real } of staged.toReversed()) fs.renameSync(temporary, real);
  } catch (cause) {
    for (const { temporary } of staged) if (fs.existsSync(temporary)) fs.rmSync(temporary);
    throw writeFailure(current, cause);
  }
}
