/** Generated x86 code on native threads. */
import { roundUp } from "../../../base/integers.js";
import { addressOf, executablePages, PAGE_BYTES, Pages } from "../../../host/cpu/memory.js";
import { type Machine, OVERREAD_BYTES } from "../../../kernels/cpu/machine.js";
import { X86_UNITS, type X86Isa, X86Machine } from "../../../kernels/cpu/x86.js";
import type { Block, Kernel, Program, Target, WorkList } from "../target.js";
import { ThreadPool } from "./pool.js";
import type { Processor } from "./processor.js";
import { NativeProgram } from "./program.js";

const CODE_ALIGNMENT = 64;
const ISA_NAMES: Record<X86Isa, string> = { avx2: "AVX2", avx512: "AVX-512" };

export class X86Target implements Target {
  readonly device = "cpu";
  readonly description: string;
  readonly lanes: number;
  readonly registers: number;
  readonly unroll: number;
  readonly threads: number;
  readonly cacheBytes: number;
  readonly addressOf = addressOf;
  private readonly pool = ThreadPool.acquire();
  private readonly codePages: Pages[] = [];
  private readonly addresses: number[] = [];
  /** Kernels that are not in executable memory yet. Their ids follow those of `addresses`. */
  private readonly pending: { code: Uint8Array; entry: number }[] = [];

  constructor(
    processor: Processor,
    private readonly isa: X86Isa,
    threads: number | undefined,
    /** Puts an inaccessible page on each side of every block. */
    private readonly guarded = false,
  ) {
    ({ lanes: this.lanes, registers: this.registers, unroll: this.unroll } = X86_UNITS[isa]);
    this.threads = threads ?? this.pool.cores;
    this.cacheBytes = processor.level2Bytes;
    this.description = `${processor.name}, ${ISA_NAMES[isa]}, ${this.threads} thread${this.threads === 1 ? "" : "s"}`;
  }

  compile(emit: (m: Machine) => void): Kernel {
    const machine = new X86Machine(this.isa);
    emit(machine);
    this.pending.push(machine.finish());
    return { id: this.addresses.length + this.pending.length - 1, parameters: machine.parameters };
  }

  allocate(byteLength: number): Block {
    return new Pages(byteLength, this.guarded);
  }

  lend(bytes: Uint8Array, use: (address: number) => void): void {
    const address = addressOf(bytes);
    // Reading on is harmless as long as it stays in the page of the last byte.
    if (((address + bytes.byteLength - 1) % PAGE_BYTES) + OVERREAD_BYTES < PAGE_BYTES) {
      use(address);
      return;
    }
    const copy = this.allocate(bytes.byteLength + OVERREAD_BYTES);
    copy.bytes().set(bytes);
    use(copy.address);
    copy.dispose();
  }

  load(work: WorkList): Program {
    if (this.pending.length > 0) this.placePending();
    return new NativeProgram(work, this.addresses, this.pool, this.threads);
  }

  dispose(): void {
    for (const pages of this.codePages) pages.dispose();
    this.pool.release();
  }

  private placePending(): void {
    const starts = [0];
    for (const { code } of this.pending) {
      starts.push(starts[starts.length - 1] + roundUp(code.length, CODE_ALIGNMENT));
    }
    const image = new Uint8Array(starts[this.pending.length]);
    for (const [index, { code }] of this.pending.entries()) image.set(code, starts[index]);
    const pages = executablePages(image);
    this.codePages.push(pages);
    for (const [index, { entry }] of this.pending.splice(0).entries()) {
      this.addresses.push(pages.address + starts[index] + entry);
    }
  }
}
