/**
 * The scalar half of the x86 machine: arguments, the stack frame, integers and control flow.
 *
 * A kernel is called with its arguments' words in rdi, the table of region addresses in rsi and the thread's scratch
 * memory in rdx, on a stack that was aligned to 64 bytes before the call. It may overwrite every register but rsp.
 */
import { Assembler, Label, type Memory, memory, type Place } from "../../asm/x86/assembler.js";
import { RAX, RCX, RDI, RDX, RSI, RSP } from "../../asm/x86/opcodes.js";
import { invariant } from "../../base/errors.js";
import { type Address, type Int, type IntComparison, type Parameter, type Scalar, times } from "./machine.js";

const REGISTER_COUNT = 16;

/** Hands out registers, and takes back those of a scope when it ends. */
export class RegisterFile {
  /** The depth of the scope that holds each register, or -1. */
  private readonly holders: number[];
  private depth = 0;
  free: number;

  constructor(private readonly names: readonly number[]) {
    this.holders = names.map(() => -1);
    this.free = names.length;
  }

  take(): number {
    const index = this.holders.indexOf(-1);
    invariant(index >= 0, "a kernel stays within its registers");
    this.holders[index] = this.depth;
    this.free--;
    return this.names[index];
  }

  release(name: number): void {
    const index = this.names.indexOf(name);
    invariant(this.holders[index] >= 0, "a register is released once");
    this.holders[index] = -1;
    this.free++;
  }

  enter(): void {
    this.depth++;
  }

  leave(): void {
    for (let index = this.holders.indexOf(this.depth); index >= 0; index = this.holders.indexOf(this.depth, index)) {
      this.holders[index] = -1;
      this.free++;
    }
    this.depth--;
  }
}

/** A scalar's id is its register, or `REGISTER_COUNT` plus its offset in the frame. rax is kept for temporaries. */
export class X86Scalars {
  protected readonly asm = new Assembler();
  private readonly scalars = new RegisterFile(
    times(REGISTER_COUNT, (id) => id).filter((id) => id !== RAX && id !== RSP),
  );
  private readonly declared = new Map<string, Parameter & { scalar: Scalar }>();
  private readonly body = this.asm.place();
  private frameBytes = 0;

  get parameters(): Parameter[] {
    return [...this.declared.values()].map(({ name, kind }) => ({ name, kind }));
  }

  pointer(name: string): Scalar {
    return this.parameter(name, "pointer");
  }

  integer(name: string): Scalar {
    return this.parameter(name, "integer");
  }

  scope(body: () => void): void {
    this.scalars.enter();
    body();
    this.scalars.leave();
  }

  scalar(initial?: Int): Scalar {
    const scalar: Scalar = { kind: "scalar", id: this.scalars.take() };
    if (initial !== undefined) this.set(scalar, initial);
    return scalar;
  }

  variable(initial: Int): Scalar {
    const scalar = this.slot();
    this.set(scalar, initial);
    return scalar;
  }

  set(target: Scalar, value: Int): void {
    if (typeof value === "number") this.asm.movImmediate(this.placeOf(target), value);
    else if (target.id !== value.id) this.asm.mov(this.placeOf(target), this.partnerOf(target, value));
  }

  add(target: Scalar, value: Int): void {
    if (value !== 0) this.arithmetic("add", target, value);
  }

  subtract(target: Scalar, value: Int): void {
    if (value !== 0) this.arithmetic("sub", target, value);
  }

  multiply(target: Scalar, value: Int): void {
    this.update(target, (register) => {
      if (typeof value === "number") this.asm.imul(register, register, value);
      else this.asm.imul(register, this.placeOf(value));
    });
  }

  setIf(target: Scalar, value: Int, a: Scalar, comparison: IntComparison, b: Int): void {
    const source = this.placeOf(typeof value === "number" ? this.variable(value) : value);
    this.arithmetic("cmp", a, b);
    this.update(target, (register) => this.asm.cmov(comparison, register, source));
  }

  loadInt32(target: Scalar, address: Address): void {
    this.update(target, (register) => this.asm.movsxd(register, this.memoryOf(address)));
  }

  repeat(count: Int, body: () => void): void {
    if (typeof count === "number" && count <= 1) {
      if (count === 1) this.scope(body);
      return;
    }
    const left = this.variable(count);
    this.when(left, ">", 0, () => {
      const top = this.asm.place();
      this.scope(body);
      this.subtract(left, 1);
      this.asm.jumpIf(">", top);
    });
  }

  doWhile(body: () => void, a: Scalar, comparison: IntComparison, b: Int): void {
    const top = this.asm.place();
    this.scope(body);
    this.arithmetic("cmp", a, b);
    this.asm.jumpIf(comparison, top);
  }

  when(a: Scalar, comparison: IntComparison, b: Int, body: () => void): void {
    const end = new Label();
    this.arithmetic("cmp", a, b);
    this.asm.jumpIf(comparison, end, false);
    this.scope(body);
    this.asm.place(end);
  }

  prefetch(address: Address, when: "soon" | "later"): void {
    this.asm.onMemory(when === "soon" ? "prefetcht0" : "prefetcht1", this.memoryOf(address));
  }

  /** Ends the body. The entry code follows it, since only now are the frame and the arguments known. */
  protected emitEntry(): number {
    const { asm } = this;
    const frame = Math.ceil(this.frameBytes / 64) * 64 + 56;
    asm.immediate("add", RSP, frame);
    asm.plain("ret");
    const entry = asm.position;
    asm.immediate("sub", RSP, frame);
    let word = 0;
    for (const { kind, scalar } of this.declared.values()) {
      asm.movsxd(RAX, memory(RDI, 4 * word++));
      if (kind === "pointer") {
        // Region 0 is the thread's scratch memory.
        asm.immediate("cmp", RAX, 0);
        asm.mov(RAX, memory(RSI, 0, RAX, 8));
        asm.cmov("==", RAX, RDX);
        asm.movsxd(RCX, memory(RDI, 4 * word++));
        asm.integer("add", RAX, RCX);
      }
      asm.mov(this.placeOf(scalar), RAX);
    }
    asm.jump(this.body);
    return entry;
  }

  /** Gives the offset of `bytes` in the frame, aligned to their size. */
  protected reserve(bytes: number): number {
    const offset = Math.ceil(this.frameBytes / bytes) * bytes;
    this.frameBytes = offset + bytes;
    return offset;
  }

  protected memoryOf({ base, index, offset }: Address, extra = 0): Memory {
    invariant(base.id < REGISTER_COUNT && (index?.id ?? 0) < REGISTER_COUNT, "an address is made of registers");
    return memory(base.id, offset + extra, index?.id);
  }

  private slot(): Scalar {
    return { kind: "scalar", id: REGISTER_COUNT + this.reserve(8) };
  }

  private parameter(name: string, kind: Parameter["kind"]): Scalar {
    const parameter = this.declared.get(name) ?? { name, kind, scalar: this.slot() };
    this.declared.set(name, parameter);
    return parameter.scalar;
  }

  private placeOf({ id }: Scalar): Place {
    return id < REGISTER_COUNT ? id : memory(RSP, id - REGISTER_COUNT);
  }

  /** Where `value` can be read by an instruction whose other operand is `target`. */
  private partnerOf(target: Scalar, value: Scalar): Place {
    if (target.id < REGISTER_COUNT || value.id < REGISTER_COUNT) return this.placeOf(value);
    this.asm.mov(RAX, this.placeOf(value));
    return RAX;
  }

  private arithmetic(name: "add" | "sub" | "cmp", target: Scalar, value: Int): void {
    if (typeof value === "number") this.asm.immediate(name, this.placeOf(target), value);
    else this.asm.integer(name, this.placeOf(target), this.partnerOf(target, value));
  }

  /** Applies an instruction that can only write a register. */
  private update(target: Scalar, emit: (register: number) => void): void {
    if (target.id < REGISTER_COUNT) {
      emit(target.id);
      return;
    }
    this.asm.mov(RAX, this.placeOf(target));
    emit(RAX);
    this.asm.mov(this.placeOf(target), RAX);
  }
}
