/** Device data that the host makes: packed weights, tables and counters. */

import { roundUp } from "../../base/integers.js";
import type { Device, DeviceMemory } from "../../host/cuda/device.js";
import type { Allocation, Launch, Pointer } from "../../kernels/gpu/launch.js";

export const ALIGNMENT = 256;

/** The room that allocations take side by side. */
export function paddedLength(allocations: readonly Allocation[]): number {
  return allocations.reduce((total, { byteLength }) => total + roundUp(byteLength, ALIGNMENT), 0);
}

/** Contents that a kernel makes, in memory that starts as zeros. */
export interface Derivation {
  readonly launch: Launch;
  /** Makes the bytes of each allocation that the kernel reads. */
  readonly sources: ReadonlyMap<Allocation, () => ArrayBufferView>;
}

export type Recipe = { readonly make: () => ArrayBufferView } | { derive(target: Pointer): Derivation };

export class Constant implements Allocation {
  /** Set once it has been uploaded. */
  address: number | undefined;

  constructor(
    readonly store: ConstantStore,
    readonly byteLength: number,
    readonly recipe: Recipe,
  ) {}
}

/** Constants with one lifetime. Naming one costs nothing; only those that a launch uses are made. */
export class ConstantStore {
  private readonly known = new Map<object, Map<string, Constant>>();
  private readonly blocks: DeviceMemory[] = [];
  private readonly uploaded: Constant[] = [];

  get byteLength(): number {
    return this.blocks.reduce((total, block) => total + block.byteLength, 0);
  }

  add(byteLength: number, make: () => ArrayBufferView): Pointer {
    return { allocation: new Constant(this, byteLength, { make }), byteOffset: 0 };
  }

  /** The same constant for the same owner and key. */
  intern(owner: object, key: string, byteLength: number, recipe: Recipe): Pointer {
    const ofOwner = this.known.get(owner) ?? new Map<string, Constant>();
    const allocation = ofOwner.get(key) ?? new Constant(this, byteLength, recipe);
    this.known.set(owner, ofOwner.set(key, allocation));
    return { allocation, byteOffset: 0 };
  }

  /** Puts the constants in one new block, in which `write` makes each at its address. */
  upload(device: Device, constants: readonly Constant[], write: (constant: Constant, address: number) => void): void {
    const block = device.allocate(paddedLength(constants));
    this.blocks.push(block);
    let { address } = block;
    for (const constant of constants) {
      write(constant, address);
      constant.address = address;
      this.uploaded.push(constant);
      address += paddedLength([constant]);
    }
  }

  /** Frees the device's copies. A constant that is used again is uploaded again. */
  dispose(): void {
    for (const block of this.blocks.splice(0)) block.dispose();
    for (const constant of this.uploaded.splice(0)) constant.address = undefined;
  }
}
