import { writeFiles } from "#host";
import { checkArgument } from "../api/arguments.js";
import { openGiven } from "../api/given-file.js";
import * as kinds from "../api/kinds.js";
import { KilnError } from "../base/errors.js";
import { extensionOf } from "../base/files.js";
import { limits } from "../base/limits.js";
import { loadSharp } from "../host/images.js";
import { copyAsRgb, type Frame } from "./frame.js";

const FORMATS = new Map<string, "png" | "jpeg" | "webp" | "tiff" | "avif" | "gif">([
  [".png", "png"],
  [".jpg", "jpeg"],
  [".jpeg", "jpeg"],
  [".webp", "webp"],
  [".tif", "tiff"],
  [".tiff", "tiff"],
  [".avif", "avif"],
  [".gif", "gif"],
]);

export const IMAGE_EXTENSIONS: readonly string[] = [...FORMATS.keys()];

const reasonOf = (cause: unknown): string => (cause instanceof Error ? cause.message : `${cause}`).split("\n")[0];

/** Decodes a picture file, or its bytes, as a viewer shows it: upright, in 8-bit sRGB, and on white where it is clear. */
export async function readImage(source: string | Uint8Array): Promise<Frame> {
  const file = typeof source === "string" ? source : undefined;
  const bytes = openGiven(source, "picture").read();
  const sharp = await loadSharp();
  try {
    // Cameras often write harmless flaws, which are warnings. A file that is cut short is an error.
    const { data, info } = await sharp(bytes, {
      failOn: "error",
      limitInputPixels: Math.floor(limits.tensorBytes / 16),
    })
      .autoOrient()
      .flatten({ background: "white" })
      .toColourspace("srgb")
      .raw({ depth: "uchar" })
      .toBuffer({ resolveWithObject: true });
    return { width: info.width, height: info.height, encoding: "rgb8", data };
  } catch (cause) {
    throw new KilnError("INVALID_IMAGE", `the picture cannot be decoded: ${reasonOf(cause)}`, {
      file,
      hint: "JPEG, PNG, WebP, TIFF, AVIF and GIF are read.",
      cause,
    });
  }
}

/** Refuses a name that tells no format that we write. */
export function imageFormatOf(file: string): NonNullable<ReturnType<typeof FORMATS.get>> {
  const format = FORMATS.get(extensionOf(file));
  if (format) return format;
  throw new KilnError("INVALID_ARGUMENT", "the name tells no picture format", {
    file,
    hint: `End it in one of ${IMAGE_EXTENSIONS.join(", ")}.`,
  });
}

/** Saves by extension. A failure leaves any earlier file as it was. */
export async function writeImage(file: string, frame: Frame): Promise<void> {
  const format = imageFormatOf(checkArgument(file, kinds.text, "the path to save to"));
  const { width, height, data } = copyAsRgb(frame);
  const sharp = await loadSharp();
  const bytes = await sharp(data, { raw: { width, height, channels: 3 } })
    .toFormat(format)
    .toBuffer()
    .catch((cause: unknown) => {
      throw new KilnError("WRITE_FAILED", `the picture cannot be encoded: ${reasonOf(cause)}`, { file, cause });
    });
  writeFiles([{ path: file, chunks: [bytes] }]);
}
