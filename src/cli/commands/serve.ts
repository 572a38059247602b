import { parse } from "node:path";
import type { Command } from "commander";
import { Level, log } from "../../base/logger.js";
import { createEngine, type Device, type Engine, loadPlan } from "../../index.js";
import { startServer } from "../../serve/server.js";
import { badArgument, integerIn, numberIn } from "../options.js";
import { print } from "../terminal.js";
import { packageVersion } from "../version.js";

interface Flags {
  port: number;
  host: string;
  device: Device;
  threads?: number;
  token?: string;
  maxBatch: number;
  batchDelay: number;
  maxQueue: number;
  maxBody: number;
  timeout: number;
}

/** A second signal finds no handler, and so ends the process at once. */
function firstSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      process.off("SIGTERM", stop).off("SIGINT", stop);
      resolve();
    };
    process.on("SIGTERM", stop).on("SIGINT", stop);
  });
}

async function serve(files: string[], flags: Flags): Promise<void> {
  const { host, port, device, threads, token = process.env.KILN_SERVE_TOKEN } = flags;
  if (token === "") badArgument("the token is empty", "Give one, or leave out --token and KILN_SERVE_TOKEN.");
  const engines = new Map<string, Engine>();
  try {
    for (const file of files) {
      const { name } = parse(file);
      if (engines.has(name))
        badArgument(`two plans would both be named ${JSON.stringify(name)}`, "Rename one of the files.");
      const plan = await loadPlan(file);
      const engine = await createEngine(plan, { device, threads });
      engines.set(name, engine);
      log(Level.Info, `${name}: on ${engine.device}; requests ${plan.batchable ? "are batched" : "run one by one"}`);
    }
    const stopped = firstSignal();
    const server = await startServer(engines, {
      host,
      port,
      token,
      maxBatch: flags.maxBatch,
      maxQueue: flags.maxQueue,
      batchDelayMs: flags.batchDelay,
      maxBodyBytes: Math.floor(flags.maxBody * 2 ** 20),
      timeoutMs: flags.timeout * 1000,
      version: packageVersion(),
    });
    print(`Listening on ${server.url}`);
    await stopped;
    log(Level.Info, "Finishing the requests in flight");
    await server.close();
  } finally {
    for (const engine of engines.values()) engine.dispose();
  }
}

export function configure(command: Command): void {
  command
    .argument("<plan...>", "plans to serve; each is named by its file's stem")
    .option("--port <number>", "0 takes a free port", integerIn("--port", 0, 65535), 8000)
    .option("--host <address>", "the address to listen on", "127.0.0.1")
    .option("--device <name>", "auto, cpu, cuda, cuda:N, wasm or reference", "auto")
    .option("--threads <count>", "CPU threads", integerIn("--threads", 1))
    .option("--token <secret>", "demand this bearer token (or set KILN_SERVE_TOKEN)")
    .option("--max-batch <rows>", "the most rows in one run; 1 turns batching off", integerIn("--max-batch", 1), 64)
    .option(
      "--batch-delay <ms>",
      "how long an idle model waits for more requests",
      numberIn("--batch-delay", 0, 60_000),
      0,
    )
    .option(
      "--max-queue <count>",
      "requests that a model holds before it answers 503",
      integerIn("--max-queue", 1),
      128,
    )
    .option("--max-body <MiB>", "the largest request", numberIn("--max-body", 0.001, 2047), 64)
    .option("--timeout <seconds>", "the longest that a request may take", numberIn("--timeout", 0.001, 86_400), 30)
    .action(serve);
}
