/** Memory outside the JavaScript heap: for data, and for code. No page is ever both writable and executable. */

import { invariant, KilnError } from "../../base/errors.js";
import { roundUp } from "../../base/integers.js";
import { koffi, libc } from "./libc.js";

const [PROT_NONE, PROT_READ, PROT_WRITE, PROT_EXEC] = [0, 1, 2, 4];
const MAP_PRIVATE_ANONYMOUS = 0x22;
const MADV_HUGEPAGE = 14;
export const PAGE_BYTES = 4096;
const HUGE_PAGE_BYTES = 2 ** 21;
/** V8 counts a buffer as memory of its own, and answers large ones with full collections. Those get only the part asked for. */
const MOST_WHOLE_VIEW_BYTES = 2 ** 21;
const MOST_KEPT_VIEWS = 256;

const abandoned = new FinalizationRegistry<readonly [number, number]>(([start, length]) =>
  libc().munmap(start, length),
);

/** Zeroed pages, which are unmapped by `dispose` or once this object is collected. Views must not outlive it. */
export class Pages {
  readonly address: number;
  private mapping: readonly [start: number, length: number] | undefined;
  /** By their offsets. */
  private readonly views = new Map<number, ArrayBuffer>();

  /** With `guarded`, the pages before the memory and from its last byte on fault when touched. */
  constructor(
    readonly byteLength: number,
    guarded = false,
  ) {
    const isHuge = !guarded && byteLength >= HUGE_PAGE_BYTES;
    const used = roundUp(Math.max(byteLength, 1), PAGE_BYTES);
    const length = used + (guarded ? 2 * PAGE_BYTES : isHuge ? HUGE_PAGE_BYTES : 0);
    const start = Number(libc().mmap(0, length, PROT_READ | PROT_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0));
    if (start === -1) throw new KilnError("OUT_OF_MEMORY", `the system refused ${byteLength} bytes of memory`);
    this.mapping = [start, length];
    abandoned.register(this, this.mapping, this);
    this.address = guarded ? start + PAGE_BYTES + used - byteLength : isHuge ? roundUp(start, HUGE_PAGE_BYTES) : start;
    if (isHuge) libc().madvise(this.address, used, MADV_HUGEPAGE);
    if (guarded) for (const page of [start, start + PAGE_BYTES + used]) libc().mprotect(page, PAGE_BYTES, PROT_NONE);
  }

  bytes(offset = 0, length = this.byteLength - offset): Uint8Array {
    invariant(this.mapping && offset >= 0 && offset + length <= this.byteLength, "a view lies in live memory");
    const isWhole = this.byteLength <= MOST_WHOLE_VIEW_BYTES;
    const start = isWhole ? 0 : offset;
    let view = this.views.get(start);
    if (!view || start + view.byteLength < offset + length) {
      view = koffi().view(BigInt(this.address + start), isWhole ? this.byteLength : length);
      if (this.views.size === MOST_KEPT_VIEWS) this.views.clear();
      this.views.set(start, view);
    }
    return new Uint8Array(view, offset - start, length);
  }

  /** Keeps the pages until `dispose`, even if this object is collected: a thread may still be using them. */
  pin(): this {
    abandoned.unregister(this);
    return this;
  }

  dispose(): void {
    if (this.mapping) libc().munmap(...this.mapping);
    abandoned.unregister(this);
    this.mapping = undefined;
  }
}

export function executablePages(code: Uint8Array): Pages {
  const pages = new Pages(code.length);
  pages.bytes().set(code);
  if (libc().mprotect(pages.address, code.length, PROT_READ | PROT_EXEC) === 0) return pages;
  pages.dispose();
  throw new KilnError("DEVICE_UNAVAILABLE", "the system refuses executable memory");
}

/** Valid while the view's buffer is alive and attached. */
export function addressOf(view: ArrayBufferView): number {
  return Number(koffi().address(view));
}
