import { ARRAY_TYPES, DTYPES, type DType, isDType, type TypedArray } from "../base/dtype.js";
import type { Tensor } from "../base/tensor.js";
import { listOf, refuse } from "./checks.js";

/** A shape, with -1 for a size that is not fixed. */
export type Dims = readonly number[];

/** Gives a plain list, with or without `new`. */
export interface DimsConstructor {
  (...sizes: number[] | [Dims]): number[];
  new (...sizes: number[] | [Dims]): number[];
}

function dimsOfRank(rank?: number): DimsConstructor {
  function make(...given: number[] | [Dims]): number[] {
    const sizes = given.flat();
    if (sizes.length === (rank ?? sizes.length) && sizes.every(Number.isSafeInteger)) return sizes;
    return refuse(`[${sizes}] are not ${rank ?? "all"} whole numbers`);
  }
  return make as DimsConstructor;
}

export const Dims: DimsConstructor = dimsOfRank();
export const Dims2: DimsConstructor = dimsOfRank(2);
export const Dims3: DimsConstructor = dimsOfRank(3);
export const Dims4: DimsConstructor = dimsOfRank(4);

/** A Uint16Array holds halves, and a plain list float32 values. */
export type WeightsLike = Weights | TypedArray | readonly number[] | Pick<Tensor, "dtype" | "data">;

export function checkDataType(dtype: DType): DType {
  return isDType(dtype) ? dtype : refuse(`there is no data type ${String(dtype)}`, "Use a member of DataType.");
}

/** The typed array that holds a data type, where Python's gives NumPy's type. */
export function nptype<T extends DType>(dtype: T): (typeof ARRAY_TYPES)[T] {
  return ARRAY_TYPES[checkDataType(dtype) as T];
}

/** The number of elements in a shape whose sizes are all known. */
export function volume(shape: Dims): number {
  if (listOf(shape, "a shape").some((size) => size < 0))
    refuse(`the shape ${shape.join("x")} has a size that is not set`);
  return shape.reduce((count, size) => count * size, 1);
}

function floatsIn(list: readonly number[]): Float32Array {
  if (list.every((item) => typeof item === "number")) return Float32Array.from(list);
  return refuse("a list of weights must hold numbers alone", "Flatten a nested list with flat(Infinity).");
}

/** A flat array of a data type. The array is not copied, and is read when the network is built. */
export class Weights {
  readonly dtype: DType;
  readonly data: TypedArray;

  /** With a data type or nothing, empty weights. */
  constructor(contents: WeightsLike | DType = "float32") {
    if (typeof contents === "string") [this.dtype, this.data] = [contents, new (nptype(contents))(0)];
    else if (Array.isArray(contents)) [this.dtype, this.data] = ["float32", floatsIn(contents)];
    else {
      const { dtype, data } = ArrayBuffer.isView(contents)
        ? { dtype: undefined, data: contents }
        : { ...(contents as Tensor) };
      this.dtype =
        DTYPES.find((each) => (dtype ?? each) === each && data instanceof ARRAY_TYPES[each]) ??
        refuse("weights must be a typed array, a list of numbers, or { dtype, data } with an array of that type");
      this.data = data;
    }
  }

  get size(): number {
    return this.data.length;
  }

  get nbytes(): number {
    return this.data.byteLength;
  }
}
