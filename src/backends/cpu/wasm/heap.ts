import { PAGE_BYTES } from "../../../asm/wasm/module.js";
import { KilnError } from "../../../base/errors.js";
import { roundUp } from "../../../base/integers.js";
import { LINE_BYTES } from "../../../kernels/cpu/machine.js";
import type { Block } from "../target.js";

/** Kernels compare addresses as signed 32-bit integers, so memory ends below 2 GiB. */
export const MAXIMUM_PAGES = 2 ** 31 / PAGE_BYTES - 1;

function outOfMemory(needed: number, cause?: unknown): KilnError {
  const problem = `the model needs at least ${Math.ceil(needed / 2 ** 20)} MiB of WebAssembly memory, which ${cause ? "is not available" : "holds 2 GiB at most"}`;
  return new KilnError("OUT_OF_MEMORY", problem, {
    cause,
    hint: "Use smaller inputs, or run it on a native device.",
  });
}

/** A Wasm memory, handed out first fit. It grows, and is given back whole when its engine ends. */
export class Heap {
  readonly memory: WebAssembly.Memory;
  /** In order of address. A kernel may point a little in front of its data, so the first page stays unused. */
  private readonly gaps = [{ start: PAGE_BYTES, end: MAXIMUM_PAGES * PAGE_BYTES }];
  /** Memory from here on has never been handed out, so it is still zero. */
  private untouched = PAGE_BYTES;

  constructor(shared: boolean) {
    try {
      this.memory = new WebAssembly.Memory({ initial: 1, maximum: MAXIMUM_PAGES, shared });
    } catch (cause) {
      throw outOfMemory(PAGE_BYTES, cause);
    }
  }

  allocate(byteLength: number): Block {
    const size = roundUp(Math.max(byteLength, 1), LINE_BYTES);
    const gap = this.gaps.find(({ start, end }) => end - start >= size);
    if (!gap) throw outOfMemory(this.gaps[this.gaps.length - 1].start + size);
    const address = gap.start;
    this.growTo(address + size);
    gap.start += size;
    const bytes = (offset = 0, length = byteLength - offset): Uint8Array =>
      new Uint8Array(this.memory.buffer, address + offset, length);
    bytes().fill(0, 0, Math.max(0, this.untouched - address));
    this.untouched = Math.max(this.untouched, address + size);
    let isFree = false;
    const dispose = (): void => {
      if (!isFree) this.free(address, address + size);
      isFree = true;
    };
    return { address, byteLength, bytes, dispose };
  }

  private growTo(end: number): void {
    const pages = this.memory.buffer.byteLength / PAGE_BYTES;
    if (end <= pages * PAGE_BYTES) return;
    try {
      // Growing is slow, and pages cost nothing until they are touched.
      this.memory.grow(Math.min(MAXIMUM_PAGES, Math.ceil((1.25 * end) / PAGE_BYTES)) - pages);
    } catch (cause) {
      throw outOfMemory(end, cause);
    }
  }

  private free(start: number, end: number): void {
    const { gaps } = this;
    const after = gaps.findIndex((gap) => gap.start >= end);
    const [joinsBefore, joinsAfter] = [gaps[after - 1]?.end === start, gaps[after].start === end];
    const merged = { start: joinsBefore ? gaps[after - 1].start : start, end: joinsAfter ? gaps[after].end : end };
    gaps.splice(after - Number(joinsBefore), Number(joinsBefore) + Number(joinsAfter), merged);
  }
}
