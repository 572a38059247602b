/** A kernel launch as data. Addresses stay symbolic until the arena is placed, so planning needs no device. */
import type { TensorMapGeometry } from "../../host/cuda/device.js";

/** A stretch of device memory. The backend gives it an address, a multiple of 256, before anything is launched. */
export interface Allocation {
  readonly byteLength: number;
}

export interface Pointer {
  readonly allocation: Allocation;
  readonly byteOffset: number;
}

export function advance({ allocation, byteOffset }: Pointer, bytes: number): Pointer {
  return { allocation, byteOffset: byteOffset + bytes };
}

/** A TMA descriptor, passed by value (128 bytes, aligned to 64). */
export interface TensorMap extends TensorMapGeometry {
  readonly base: Pointer;
}

/** A plain number is a 32-bit integer, signed or not. */
export type Argument = number | { readonly float: number } | Pointer | TensorMap;

export interface Kernel {
  /** Equal for equal code on one tier. */
  readonly key: string;
  /** A whole PTX module with one entry. Called once for each key. */
  ptx(): string;
}

export type Extent = readonly [x: number, y?: number, z?: number];

export interface Launch {
  readonly kernel: Kernel;
  readonly grid: Extent;
  readonly block: Extent;
  /** Dynamic shared memory. */
  readonly sharedBytes?: number;
  /** In the order of the entry's parameters. */
  readonly arguments: readonly Argument[];
  readonly cluster?: Extent;
  /**
   * The kernel may start before those it depends on have ended (sm_90). Every block must then pass
   * `griddepcontrol.wait` before it reads or writes anything but constants, and before it ends.
   */
  readonly startsEarly?: boolean;
}
