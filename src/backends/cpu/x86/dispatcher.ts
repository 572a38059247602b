/**
 * The machine code that runs a work list on several threads.
 *
 * Each thread has its own range of every phase's tasks, and takes from the others' ranges once that is empty. A phase
 * ends when its tasks are done, not when all threads arrive, so a thread that is late or absent holds nobody up.
 *
 * Threads wait on signals: a 32-bit value, followed by a count of the threads asleep on it.
 */
import { Assembler, Label, type Memory, memory } from "../../../asm/x86/assembler.js";
import { R8, R9, R10, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP } from "../../../asm/x86/opcodes.js";

const fieldsOf = <Name extends string>(...names: Name[]): Record<Name, number> =>
  Object.fromEntries(names.map((name, index) => [name, 8 * index])) as Record<Name, number>;

/**
 * Byte offsets of a job's 64-bit fields. `remaining` points to one signal for each phase, which counts its unfinished
 * tasks. `ranges` points, for each thread, `rangeStride` apart, to each phase's next task and the end of its range.
 * `helpers` is the first of `helperCount` addresses of mailboxes. With `separates`, they keep off the leader's processor.
 */
export const JOB = fieldsOf(
  ...(["calls", "tasks", "kernels", "regions", "scratchStride", "remaining", "ranges", "rangeStride"] as const),
  ...(["threads", "firstPhase", "endPhase", "separates", "helperCount", "helpers"] as const),
);

/**
 * A helper thread's mailbox. `state` is a signal. `id` is the system's number for the thread, once it has started, and
 * `avoided` is one more than the processor that it is kept off.
 */
export const MAILBOX = fieldsOf("state", "job", "thread", "id", "avoided");
const [IDLE, OFFERED, TAKEN] = [0, 1, 2];

/** Time-stamp ticks for which a wait spins before it sleeps: about 200 us. */
const SPIN_TICKS = 500_000;
/** All exceptions masked, denormal inputs read as zero, and denormal results flushed to zero. */
const MXCSR = 0x9fc0;
const SYSTEM_CALLS = { gettid: 186, futex: 202, sched_setaffinity: 203, sched_getaffinity: 204, getcpu: 309 };
const [FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE] = [128, 129];
/** Of a set of up to 1024 processors. */
const MASK_BYTES = 128;
const CALLEE_SAVED = [RBX, RBP, R12, R13, R14, R15];

export interface Dispatcher {
  readonly code: Uint8Array;
  /** Offsets of the entry points. `lead(job)` runs a job, `help(mailbox)` is a thread, `dismiss(mailbox)` ends one. */
  readonly entries: Readonly<Record<"lead" | "help" | "dismiss", number>>;
}

function systemCall(asm: Assembler, name: keyof typeof SYSTEM_CALLS): void {
  asm.movImmediate(RAX, SYSTEM_CALLS[name]);
  asm.plain("syscall");
}

function futex(asm: Assembler, operation: number): void {
  asm.movImmediate(RSI, operation);
  asm.movImmediate(R10, 0);
  systemCall(asm, "futex");
}

/** Returns once the signal at rdi has the value in r8. Keeps rdi. */
function emitAwait(asm: Assembler): Label {
  const [entry, sleep, done] = [asm.place(), new Label(), new Label()];
  const countSleeper = (change: number): void => {
    asm.movImmediate(RAX, change);
    asm.atomic("xadd", memory(RDI, 4), RAX);
  };
  asm.plain("rdtsc");
  asm.mov(R9, RAX);
  const spin = asm.place();
  asm.integer("cmp", R8, memory(RDI), 32);
  asm.jumpIf("==", done);
  asm.plain("pause");
  asm.plain("rdtsc");
  asm.integer("sub", RAX, R9, 32);
  asm.immediate("cmp", RAX, SPIN_TICKS);
  asm.jumpIf("<", spin);
  asm.place(sleep);
  asm.mov(RDX, memory(RDI), 32);
  asm.integer("cmp", RDX, R8, 32);
  asm.jumpIf("==", done);
  // The kernel compares the value again, after the count is visible, so no wake-up is lost.
  countSleeper(1);
  futex(asm, FUTEX_WAIT_PRIVATE);
  countSleeper(-1);
  asm.jump(entry);
  asm.place(done);
  asm.plain("ret");
  return entry;
}

/** `announce` sets the signal at rdi to eax. `wake` is for a signal that a locked instruction has just changed. */
function emitAnnounce(asm: Assembler): { announce: Label; wake: Label } {
  const [announce, done] = [asm.place(), new Label()];
  asm.atomic("xchg", memory(RDI), RAX);
  const wake = asm.place();
  asm.immediate("cmp", memory(RDI, 4), 0, 32);
  asm.jumpIf("==", done);
  asm.movImmediate(RDX, 2 ** 31 - 1);
  futex(asm, FUTEX_WAKE_PRIVATE);
  asm.place(done);
  asm.plain("ret");
  return { announce, wake };
}

/**
 * Keeps the helper whose mailbox is at rdi off the caller's processor, and keeps rdi. With no processor idle, Linux may
 * wake the leader beside a helper, and then take milliseconds to move either to the one that JavaScript has just left.
 */
function emitKeepAway(asm: Assembler): Label {
  const [entry, done] = [asm.place(), new Label()];
  const processor = memory(RSP, MASK_BYTES);
  asm.push(RBX);
  asm.mov(RBX, RDI);
  asm.immediate("sub", RSP, MASK_BYTES + 8);
  asm.immediate("cmp", memory(RBX, MAILBOX.id), 0);
  asm.jumpIf("==", done);
  asm.movImmediate(processor, 0);
  asm.lea(RDI, processor);
  asm.movImmediate(RSI, 0);
  systemCall(asm, "getcpu");
  asm.mov(RAX, processor);
  asm.immediate("add", RAX, 1);
  asm.integer("cmp", RAX, memory(RBX, MAILBOX.avoided));
  asm.jumpIf("==", done);
  asm.mov(memory(RBX, MAILBOX.avoided), RAX);

  asm.movImmediate(RDI, 0);
  asm.movImmediate(RSI, MASK_BYTES);
  asm.mov(RDX, RSP);
  systemCall(asm, "sched_getaffinity");
  asm.immediate("cmp", RAX, 0);
  asm.jumpIf("<=", done);
  asm.mov(RSI, RAX);
  asm.mov(RAX, processor);
  asm.btr(memory(RSP), RAX);
  asm.mov(RDI, memory(RBX, MAILBOX.id));
  // Linux refuses an empty set, which leaves the helper where it may be.
  systemCall(asm, "sched_setaffinity");

  asm.place(done);
  asm.immediate("add", RSP, MASK_BYTES + 8);
  asm.mov(RDI, RBX);
  asm.pop(RBX);
  asm.plain("ret");
  return entry;
}

/** `work(job, thread)`, by the C calling convention. Kernels keep no register, so its state is in its frame. */
function emitWork(asm: Assembler, awaitSignal: Label, wake: Label): Label {
  const slots = fieldsOf("stack", "mxcsr", "job", "thread", "scratch", "phase", "owner", "finished", "call", "end");
  const local = (name: keyof typeof slots): Memory => memory(RSP, slots[name]);
  const job = (name: keyof typeof JOB): Memory => memory(RBX, JOB[name]);
  const [nextPhase, nextOwner, nextTask, nextCall, rangeEmpty, moveOn, phaseDone, end] = Array.from(
    { length: 8 },
    () => new Label(),
  );
  const pointAtRemaining = (): void => {
    asm.mov(RDI, local("phase"));
    asm.shift("shl", RDI, 3);
    asm.integer("add", RDI, job("remaining"));
  };

  const entry = asm.place();
  for (const register of CALLEE_SAVED) asm.push(register);
  asm.mov(RAX, RSP);
  asm.immediate("sub", RSP, 128);
  asm.immediate("and", RSP, -64);
  asm.mov(local("stack"), RAX);
  asm.onMemory("stmxcsr", local("mxcsr"));
  asm.movImmediate(local("call"), MXCSR);
  asm.onMemory("ldmxcsr", local("call"));
  asm.mov(RBX, RDI);
  asm.mov(local("job"), RBX);
  asm.mov(local("thread"), RSI);
  asm.imul(RSI, job("scratchStride"));
  asm.mov(RAX, job("regions"));
  asm.integer("add", RSI, memory(RAX));
  asm.mov(local("scratch"), RSI);
  asm.mov(RAX, job("firstPhase"));

  asm.place(nextPhase);
  asm.mov(local("phase"), RAX);
  asm.integer("cmp", RAX, job("endPhase"));
  asm.jumpIf(">=", end);
  asm.mov(RAX, local("thread"));

  asm.place(nextOwner);
  asm.mov(local("owner"), RAX);
  asm.movImmediate(local("finished"), 0);

  asm.place(nextTask);
  asm.mov(RCX, local("owner"));
  asm.imul(RCX, job("rangeStride"));
  asm.integer("add", RCX, job("ranges"));
  asm.mov(RAX, local("phase"));
  asm.lea(RCX, memory(RCX, 0, RAX, 8));
  // Looking first keeps the cache line of an empty range shared.
  asm.mov(RAX, memory(RCX), 32);
  asm.integer("cmp", RAX, memory(RCX, 4), 32);
  asm.jumpIf(">=", rangeEmpty);
  asm.movImmediate(RAX, 1);
  asm.atomic("xadd", memory(RCX), RAX);
  asm.integer("cmp", RAX, memory(RCX, 4), 32);
  asm.jumpIf(">=", rangeEmpty);
  asm.immediate("add", local("finished"), 1);
  asm.mov(RCX, job("tasks"));
  for (const [index, name] of (["call", "end"] as const).entries()) {
    asm.movsxd(RDX, memory(RCX, 4 * index, RAX, 4));
    asm.integer("add", RDX, job("calls"));
    asm.mov(local(name), RDX);
  }

  asm.place(nextCall);
  asm.mov(RDI, local("call"));
  asm.integer("cmp", RDI, local("end"));
  asm.jumpIf(">=", nextTask);
  asm.movsxd(RAX, memory(RDI, 4));
  asm.integer("add", local("call"), RAX);
  asm.movsxd(RAX, memory(RDI));
  asm.immediate("add", RDI, 8);
  asm.mov(RSI, job("regions"));
  asm.mov(RDX, local("scratch"));
  asm.mov(RCX, job("kernels"));
  asm.onMemory("call", memory(RCX, 0, RAX, 8));
  asm.mov(RBX, local("job"));
  asm.jump(nextCall);

  asm.place(rangeEmpty);
  pointAtRemaining();
  asm.movImmediate(RAX, 0);
  asm.integer("sub", RAX, local("finished"));
  asm.jumpIf("==", moveOn);
  asm.atomic("xadd", memory(RDI), RAX);
  asm.integer("cmp", RAX, local("finished"), 32);
  asm.jumpIf("!=", moveOn);
  asm.call(wake);

  asm.place(moveOn);
  asm.immediate("cmp", memory(RDI), 0, 32);
  asm.jumpIf("==", phaseDone);
  asm.movImmediate(R8, 0);
  asm.mov(RAX, local("owner"));
  asm.immediate("add", RAX, 1);
  asm.integer("cmp", RAX, job("threads"));
  asm.cmov("==", RAX, R8);
  asm.integer("cmp", RAX, local("thread"));
  asm.jumpIf("!=", nextOwner);
  asm.call(awaitSignal);

  asm.place(phaseDone);
  asm.mov(RAX, local("phase"));
  asm.immediate("add", RAX, 1);
  asm.jump(nextPhase);

  asm.place(end);
  asm.plain("vzeroupper");
  asm.onMemory("ldmxcsr", local("mxcsr"));
  asm.mov(RSP, local("stack"));
  for (const register of CALLEE_SAVED.toReversed()) asm.pop(register);
  asm.plain("ret");
  return entry;
}

export function assembleDispatcher(): Dispatcher {
  const asm = new Assembler();
  const awaitSignal = emitAwait(asm);
  const { announce, wake } = emitAnnounce(asm);
  const work = emitWork(asm, awaitSignal, wake);
  const keepAway = emitKeepAway(asm);
  const setState = (state: number): void => {
    asm.movImmediate(RAX, state);
    asm.call(announce);
  };
  const awaitState = (state: number): void => {
    asm.movImmediate(R8, state);
    asm.call(awaitSignal);
  };
  const answerOffer = (state: number): void => {
    asm.movImmediate(RAX, OFFERED);
    asm.movImmediate(RCX, state);
    asm.atomic("cmpxchg", memory(RDI), RCX);
  };
  /** Runs `body` with a helper's mailbox in rdi and its thread number in rbp. */
  const forEachHelper = (body: () => void): void => {
    const done = new Label();
    asm.movImmediate(RBP, 0);
    const next = asm.place();
    asm.integer("cmp", RBP, memory(RBX, JOB.helperCount));
    asm.jumpIf(">=", done);
    asm.mov(RDI, memory(RBX, JOB.helpers, RBP, 8));
    asm.immediate("add", RBP, 1);
    body();
    asm.jump(next);
    asm.place(done);
  };

  const lead = asm.position;
  asm.push(RBX);
  asm.push(RBP);
  asm.mov(RBX, RDI);
  forEachHelper(() => {
    const offer = new Label();
    asm.immediate("cmp", memory(RBX, JOB.separates), 0);
    asm.jumpIf("==", offer);
    asm.call(keepAway);
    asm.place(offer);
    asm.mov(memory(RDI, MAILBOX.job), RBX);
    asm.mov(memory(RDI, MAILBOX.thread), RBP);
    setState(OFFERED);
  });
  asm.mov(RDI, RBX);
  asm.movImmediate(RSI, 0);
  asm.call(work);
  // An offer that was not taken is withdrawn, so that no helper touches the job after this returns.
  forEachHelper(() => {
    answerOffer(IDLE);
    awaitState(IDLE);
  });
  asm.pop(RBP);
  asm.pop(RBX);
  asm.plain("ret");

  const help = asm.position;
  const leave = new Label();
  asm.push(RBX);
  asm.mov(RBX, RDI);
  systemCall(asm, "gettid");
  asm.mov(memory(RBX, MAILBOX.id), RAX);
  const wait = asm.place();
  asm.mov(RDI, RBX);
  awaitState(OFFERED);
  answerOffer(TAKEN);
  asm.jumpIf("!=", wait);
  asm.mov(RDI, memory(RBX, MAILBOX.job));
  asm.immediate("cmp", RDI, 0);
  asm.jumpIf("==", leave);
  asm.mov(RSI, memory(RBX, MAILBOX.thread));
  asm.call(work);
  asm.mov(RDI, RBX);
  setState(IDLE);
  asm.jump(wait);
  asm.place(leave);
  asm.pop(RBX);
  asm.plain("ret");

  const dismiss = asm.position;
  asm.movImmediate(memory(RDI, MAILBOX.job), 0);
  setState(OFFERED);
  asm.plain("ret");

  return { code: asm.finish(), entries: { lead, help, dismiss } };
}
