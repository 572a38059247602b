/** Opens the files that the user named or dropped. */
import { extensionOf, fileFromBytes } from "../base/files.js";
import { FORMAT_OF_EXTENSION } from "../formats/read.js";
import { KilnError, type LoadOptions, loadModelSync, loadPlanSync, type Model, type Plan } from "../index.js";
import { isPlanFile, PLAN_EXTENSIONS } from "../plan/file.js";

/** How a script would load it. Models are opened strictly, so that their repairs are the user's to see and make. */
export interface Origin {
  readonly file: string;
  readonly options: Pick<LoadOptions, "format" | "stages" | "level"> & { readonly weights?: string };
  /** A browser tells only the names of dropped files, and not their folder. */
  readonly isDropped?: boolean;
}

export interface Opened {
  readonly subject: Model | Plan;
  readonly origin: Origin;
}

export function openDropped(files: ReadonlyMap<string, Uint8Array>): Opened {
  const names = [...files.keys()];
  const isNamedPlan = (name: string): boolean => PLAN_EXTENSIONS.includes(extensionOf(name));
  const models = names.filter((name) => FORMAT_OF_EXTENSION.has(extensionOf(name)) || isNamedPlan(name));
  const [file] = models.length > 0 ? models : names;
  const bytes = files.get(file);
  const candidates = names.filter(
    (name) => name !== file && extensionOf(name) === (extensionOf(file ?? "") === ".xml" ? ".bin" : ".caffemodel"),
  );
  if (!bytes || models.length > 1 || candidates.length > 1)
    throw new KilnError("INVALID_ARGUMENT", `it is not clear what to open of ${names.join(", ") || "no files"}`, {
      hint: "Choose one model, together with its weights.",
    });
  if (isNamedPlan(file) || isPlanFile(fileFromBytes(file, bytes)))
    return { subject: loadPlanSync(bytes), origin: { file, options: {}, isDropped: true } };
  const [weights] = candidates;
  const options = { name: file, strict: true, weights: files.get(weights), files: Object.fromEntries(files) };
  return { subject: loadModelSync(bytes, options), origin: { file, options: { weights }, isDropped: true } };
}
