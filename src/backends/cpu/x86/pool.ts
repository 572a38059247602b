/** The native threads that the engines of one JavaScript thread share. */
import { allowedProcessors, usableCores } from "../../../host/cpu/cores.js";
import { functionAt, type NativeFunction, startThread } from "../../../host/cpu/libc.js";
import { executablePages, Pages } from "../../../host/cpu/memory.js";
import { assembleDispatcher } from "./dispatcher.js";

interface Helper {
  readonly mailbox: Pages;
  join(): void;
}

/** Writes the helpers' mailbox addresses into a job, and gives the job's address. */
export type PrepareJob = (mailboxes: readonly number[]) => number;

const MAILBOX_BYTES = 64;

export class ThreadPool {
  private static shared: ThreadPool | undefined;

  readonly cores = usableCores();
  readonly processors = allowedProcessors();
  private readonly lead: NativeFunction;
  private readonly dismiss: NativeFunction;
  private readonly helpEntry: number;
  private readonly idle: Helper[] = [];
  /** Starts of the asynchronous jobs that wait for cores, oldest first. */
  private readonly waiting: { readonly threads: number; start(): void }[] = [];
  private busyThreads = 0;
  private users = 0;

  private constructor() {
    const { code, entries } = assembleDispatcher();
    const { address } = executablePages(code).pin();
    this.lead = functionAt(address + entries.lead);
    this.dismiss = functionAt(address + entries.dismiss);
    this.helpEntry = address + entries.help;
  }

  /** Pair each call with `release`. */
  static acquire(): ThreadPool {
    ThreadPool.shared ??= new ThreadPool();
    ThreadPool.shared.users++;
    return ThreadPool.shared;
  }

  /** The last user's release ends the threads. */
  release(): void {
    if (--this.users > 0) return;
    for (const { mailbox, join } of this.idle.splice(0)) {
      this.dismiss(mailbox.address);
      join();
      mailbox.dispose();
    }
  }

  /** Runs a job on the calling thread, with as many helpers as other jobs leave cores for. */
  run(threads: number, prepare: PrepareJob): void {
    const helpers = this.hire(Math.min(threads, Math.max(threads, this.cores) - this.busyThreads) - 1);
    this.lead(prepare(helpers.map(({ mailbox }) => mailbox.address)));
    this.idle.push(...helpers.reverse());
  }

  /** Runs a job off the calling thread, once there are cores for it. */
  runAsync(threads: number, prepare: PrepareJob): Promise<void> {
    return new Promise((resolve, reject) => {
      const start = (): void => {
        const helpers = this.hire(threads - 1);
        this.busyThreads += threads;
        this.lead.async(prepare(helpers.map(({ mailbox }) => mailbox.address)), (error) => {
          this.busyThreads -= threads;
          this.idle.push(...helpers.reverse());
          this.startWaiting();
          if (error) reject(error);
          else resolve();
        });
      };
      this.waiting.push({ threads, start });
      this.startWaiting();
    });
  }

  private startWaiting(): void {
    const fits = (threads: number): boolean => this.busyThreads === 0 || this.busyThreads + threads <= this.cores;
    while (this.waiting.length > 0 && fits(this.waiting[0].threads)) this.waiting.shift()?.start();
  }

  /** Gives fewer if the system refuses a thread: a job completes with any number. */
  private hire(count: number): Helper[] {
    const helpers: Helper[] = [];
    while (helpers.length < count) {
      const helper = this.idle.pop() ?? this.startHelper();
      if (!helper) break;
      helpers.push(helper);
    }
    return helpers;
  }

  private startHelper(): Helper | undefined {
    const mailbox = new Pages(MAILBOX_BYTES).pin();
    const join = startThread(this.helpEntry, mailbox.address);
    if (!join) mailbox.dispose();
    return join && { mailbox, join };
  }
}
