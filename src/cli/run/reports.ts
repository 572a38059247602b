/** What `kiln run` prints and where it draws. */
import { mkdirSync } from "node:fs";
import { join, parse } from "node:path";
import { checkWritable, realPath } from "#host";
import { KilnError } from "../../base/errors.js";
import { extensionOf } from "../../base/files.js";
import { IMAGE_EXTENSIONS, imageFormatOf } from "../../vision/image-files.js";
import type { Answer, Detection, Mask } from "../../vision/index.js";
import { badArgument } from "../options.js";
import { table } from "../terminal.js";
import { isFolder, type Picture } from "./sources.js";

/** Lengths of runs, row by row, that are outside and inside in turn. */
function runsOf({ data }: Mask): number[] {
  const runs = [0];
  for (const inside of data) {
    if (inside === runs.length % 2) runs.push(0);
    runs[runs.length - 1]++;
  }
  return runs;
}

export function jsonLine(image: Picture["name"], { picture, ...lists }: Answer): string {
  const shorten = (key: string, value: unknown): unknown => {
    if (key === "mask") return { ...(value as Mask), data: undefined, runs: runsOf(value as Mask) };
    return typeof value === "number" ? Number(value.toFixed(key === "score" ? 6 : 2)) : value;
  };
  return JSON.stringify({ image, ...lists, ...(picture && { width: picture.width, height: picture.height }) }, shorten);
}

export function textLines(image: Picture["name"], answer: Answer): string[] {
  const title = typeof image === "number" ? `frame ${image}` : image;
  if (answer.picture) return table([[`${title}: a ${answer.picture.width}x${answer.picture.height} picture`]]);
  const boxOf = ({ box }: Detection): string => `[${box.map(Math.round).join(", ")}]`;
  const { classes = [], detections = [], people = [], segments = [] } = answer;
  const rows = [
    ...classes.map((each) => [each] as const),
    ...detections.map((each) => [each, boxOf(each)] as const),
    ...people.map((each) => [each, boxOf(each), `${each.keypoints.filter(Boolean).length} keypoints`] as const),
    ...segments.map((each) => [each, boxOf(each), `${each.mask.data.reduce((a, b) => a + b, 0)} pixels`] as const),
  ].map(([{ label, score }, ...more]) => ["", label, score.toFixed(3), ...more]);
  return [...table([[`${title}:${rows.length > 0 ? "" : " nothing found"}`]]), ...table(rows)];
}

/** Names in `folder` that no two files share, even where case is ignored. */
function namesIn(folder: string, files: readonly string[]): Map<string, string> {
  const taken = new Set<string>();
  const nameFor = (file: string): string => {
    const { name, ext } = parse(file);
    const extension = IMAGE_EXTENSIONS.includes(extensionOf(file)) ? ext : ".png";
    let chosen = name + extension;
    for (let n = 2; taken.has(chosen.toLowerCase()); n++) chosen = `${name}-${n}${extension}`;
    taken.add(chosen.toLowerCase());
    return join(folder, chosen);
  };
  return new Map([...new Set(files)].map((file) => [file, nameFor(file)]));
}

/** Checks `--out` before any work, and gives the path of each picture's drawing. No original is ever overwritten. */
export function drawingPaths(out: string, files: readonly string[]): (name: Picture["name"]) => string {
  const isOneFile = extensionOf(out) !== "" && !isFolder(out) && !/[\\/]$/.test(out);
  if (isOneFile && files.length !== 1)
    badArgument(
      `--out names one file, but there ${files.length > 0 ? `are ${files.length} pictures` : "may be many frames"}`,
      "Name a folder.",
    );
  const paths = isOneFile ? new Map([[files[0], out]]) : namesIn(out, files);
  const originals = new Set(files.map(realPath));
  for (const path of paths.values())
    if (originals.has(realPath(path))) badArgument(`--out would overwrite ${path}`, "Name another file or folder.");
  if (isOneFile) {
    imageFormatOf(out);
    checkWritable(out);
  } else {
    try {
      mkdirSync(out, { recursive: true });
    } catch (cause) {
      throw new KilnError("WRITE_FAILED", `the folder cannot be made: ${(cause as Error).message}`, {
        file: out,
        cause,
      });
    }
  }
  return (name) => paths.get(`${name}`) ?? join(out, `${`${name}`.padStart(6, "0")}.png`);
}
