/** Tensors in device memory. */
import { bytesPerElement, type DType } from "../../base/dtype.js";
import type { Shape } from "../../base/tensor.js";
import type { Pointer } from "./launch.js";

/** The width of one memory access. */
export const VECTOR_BYTES = 16;

export interface View {
  /** As stored: a float32 value may be kept as float16, and the reverse. */
  readonly dtype: DType;
  readonly pointer: Pointer;
  /** In the model's order of axes, such as NCHW, whatever the strides. */
  readonly shape: Shape;
  /** In elements. Every offset within a view fits in 31 bits. */
  readonly strides: readonly number[];
  /**
   * This axis has stride 1, each of its rows starts on a vector boundary, and each owns the cells up to the next
   * boundary. Those cells hold zeros: readers may rely on that, and whoever writes the view must write them.
   */
  readonly packedAxis?: number;
}

/** Elements in one vector. */
export function lanesOf(dtype: DType): number {
  return VECTOR_BYTES / bytesPerElement(dtype);
}
