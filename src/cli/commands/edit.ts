import { spawn } from "node:child_process";
import type { Command } from "commander";
import { Level, log } from "../../base/logger.js";
import { startEditor } from "../../editor/server.js";
import { Workspace } from "../../editor/workspace.js";
import { type ModelOptions, openModelOrPlan, withModelOptions } from "../model-options.js";
import { badArgument, integerIn } from "../options.js";
import { print } from "../terminal.js";

interface Options extends ModelOptions {
  readonly port: number;
  readonly open: boolean;
}

function openBrowser(url: string): void {
  const openers: Partial<Record<NodeJS.Platform, string[]>> = {
    darwin: ["open"],
    win32: ["rundll32", "url.dll,FileProtocolHandler"],
  };
  const [program, ...args] = openers[process.platform] ?? ["xdg-open"];
  spawn(program, [...args, url], { stdio: "ignore", detached: true })
    .on("error", () => log(Level.Info, "No browser could be started. Open the URL in one."))
    .unref();
}

/** Ctrl+C warns once of edits that it would lose. */
function untilStopped(workspace: Workspace): Promise<void> {
  return new Promise((resolve) => {
    let hasWarned = false;
    const stop = (signal: NodeJS.Signals): void => {
      if (signal === "SIGINT" && workspace.current?.isDirty && !hasWarned) {
        hasWarned = true;
        log(Level.Warning, "There are unsaved edits. Save them in the page, or press Ctrl+C again to lose them.");
        return;
      }
      process.off("SIGINT", stop).off("SIGTERM", stop);
      resolve();
    };
    process.on("SIGINT", stop).on("SIGTERM", stop);
  });
}

async function edit(file: string | undefined, options: Options): Promise<void> {
  const { model, weights = model, format, stage, level } = options;
  const workspace = new Workspace();
  if (file !== undefined) {
    const subject = await openModelOrPlan(file, { ...options, strict: true });
    workspace.open({ subject, origin: { file, options: { weights, format, stages: stage, level } } });
  } else if (weights !== undefined) badArgument("--weights needs a model", "Name the .prototxt or .xml too.");
  const editor = await startEditor(workspace, options.port);
  const stopped = untilStopped(workspace);
  print(`The editor is at ${editor.url}`);
  if (options.open) openBrowser(editor.url);
  await stopped;
  await editor.close();
}

export function configure(command: Command): void {
  command
    .argument("[model]", "a .onnx, .xml or .prototxt model, or a plan; without one, drop it on the page")
    .option("--port <number>", "0 takes a free port", integerIn("--port", 0, 65535), 0)
    .option("--no-open", "print the URL, but start no browser");
  withModelOptions(command).action(edit);
}
