/**
 * Writes a kernel and its launch together. Sizes and addresses become parameters as the generator names them, and the
 * text is its own cache key, so launches that differ in nothing else share their code.
 */
import { Kernel, type Register, reciprocal } from "../../asm/ptx/index.js";
import type { Shape } from "../../base/tensor.js";
import type { Tier } from "./device.js";
import { startsEarlyOn } from "./early-start.js";
import type { Argument, Extent, Launch, Pointer } from "./launch.js";

export const BLOCK_THREADS = 256;
export const WARP = 32;

/** Left alone, the compiler saves registers by waiting for each load before it issues the next. */
const RESIDENT_BLOCKS = 2;

export class Source {
  readonly k: Kernel;
  private readonly arguments: Argument[] = [];

  constructor(name: string, tier: Tier) {
    this.k = new Kernel(name, tier, { threads: BLOCK_THREADS, residentBlocks: RESIDENT_BLOCKS });
  }

  integer(value: number): Register {
    return this.parameter(value, "s32");
  }

  /** A 32-bit integer in a 64-bit register. */
  long(value: number): Register {
    return this.k.compute("cvt.s64.s32", "s64", this.integer(value));
  }

  float(value: number): Register {
    return this.parameter({ float: value }, "f32");
  }

  pointer(value: Pointer): Register {
    return this.parameter(value, "u64");
  }

  /** The quotient and remainder of a number from 0 to 2^31 - 1, by Granlund and Montgomery's multiplication. */
  divide(dividend: Register, divisor: number): [quotient: Register, remainder: Register] {
    const { k } = this;
    const { multiplier, shift } = reciprocal(divisor);
    const high = k.compute("mul.hi.u32", "u32", dividend, this.integer(multiplier));
    const quotient = k.compute("shr.u32", "s32", k.add(high, dividend), this.integer(shift));
    return [quotient, k.mad(quotient, this.integer(-divisor), dividend)];
  }

  /** The coordinates of a row-major position in `sizes`. */
  coordinates(position: Register, sizes: Shape): Register[] {
    if (sizes.length <= 1) return sizes.map(() => position);
    const [rest, innermost] = this.divide(position, sizes[sizes.length - 1]);
    return [...this.coordinates(rest, sizes.slice(0, -1)), innermost];
  }

  /** `grid` counts blocks of `BLOCK_THREADS`. */
  launch(grid: Extent): Launch {
    const text = this.k.module();
    const kernel = { key: text, ptx: (): string => text };
    return { kernel, grid, block: [BLOCK_THREADS], arguments: this.arguments, startsEarly: startsEarlyOn(this.k.tier) };
  }

  private parameter(value: Argument, type: "s32" | "f32" | "u64"): Register {
    return this.k.parameter(`${this.arguments.push(value)}`, type);
  }
}
