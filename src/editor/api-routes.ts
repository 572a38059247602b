import { setImmediate } from "node:timers/promises";
import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { stream } from "hono/streaming";
import { located } from "../base/errors.js";
import { Level, log } from "../base/logger.js";
import { readNpy } from "../base/npy.js";
import { KilnError } from "../index.js";
import { PLAN_EXTENSIONS } from "../plan/file.js";
import { ConsentNeeded, checkOverwrite, typedPath } from "./destination.js";
import { ModelDocument } from "./model-document.js";
import { opChoices } from "./op-choices.js";
import { openDropped } from "./origin.js";
import type { BuildEvent, BuildRequest, Failure, Progress } from "./protocol.js";
import { buildAndTime } from "./timing.js";
import type { Workspace } from "./workspace.js";

const LARGEST_UPLOAD = 2 ** 31 - 1;

function failureOf(error: unknown, workspace: Workspace): Failure {
  if (error instanceof ConsentNeeded) return { message: error.message, needsConsent: true };
  if (!(error instanceof KilnError)) {
    log(Level.InternalError, error instanceof Error ? `${error.stack}` : `${error}`);
    return { message: `Internal error: ${error}` };
  }
  // The page shows the open file's name already.
  const { code, problem, details } = error;
  const isOpenFile = details.file === workspace.current?.origin.file && details.node !== undefined;
  const { message } = isOpenFile ? new KilnError(code, problem, { ...details, file: undefined }) : error;
  return { message, node: details.node };
}

async function bodyOf<T>({ req }: Context): Promise<T> {
  const body = await req.json().catch(() => undefined);
  if (typeof body === "object" && body !== null) return body;
  throw new KilnError("INVALID_ARGUMENT", "the request must be a JSON object");
}

async function uploadedFiles({ req }: Context): Promise<Map<string, Uint8Array>> {
  const form = await req.formData().catch(() => new FormData());
  const files = new Map<string, Uint8Array>();
  for (const file of form.getAll("file"))
    if (typeof file !== "string") files.set(file.name, new Uint8Array(await file.arrayBuffer()));
  return files;
}

function planPath({ path, overwrite }: BuildRequest, { document }: Workspace): string | undefined {
  if (!path) return undefined;
  if (document instanceof ModelDocument && document.lacksWeights)
    throw new KilnError("MISSING_WEIGHTS", "a plan of random weights can be timed, but not saved", {
      hint: "Open the model with its caffemodel.",
    });
  const resolved = typedPath(path, PLAN_EXTENSIONS);
  checkOverwrite(resolved, document.origin, overwrite);
  return resolved;
}

async function build(context: Context, workspace: Workspace): Promise<Response> {
  const request = await bodyOf<BuildRequest>(context);
  const [{ document }, path] = [workspace, planPath(request, workspace)];
  context.header("Content-Type", "application/x-ndjson");
  return stream(context, async (output) => {
    const send = (event: BuildEvent): Promise<unknown> => output.writeln(JSON.stringify(event));
    const report = async (progress: Progress): Promise<void> => {
      await send({ progress });
      // Lets the line leave, and a cancellation arrive, before the next piece of work holds the thread.
      await setImmediate();
      if (output.aborted) throw new KilnError("ABORTED", "the build was cancelled");
    };
    try {
      const keep = document.awaitTiming();
      keep(await buildAndTime(document, { ...request, path }, report));
    } catch (error) {
      await send({ failure: failureOf(error, workspace) });
    }
  });
}

export function apiRoutes(workspace: Workspace): Hono {
  const app = new Hono();
  const idIn = ({ req }: Context): number => Number(req.param("id"));
  const change = (path: string, work: (context: Context) => unknown): void => {
    app.post(path, async (context) => {
      await work(context);
      return context.json(workspace.document.view());
    });
  };
  const refuseLarge = (): never => {
    throw new KilnError("LIMIT_EXCEEDED", "the page takes files of up to 2 GiB", {
      hint: "Name a larger model on the command line.",
    });
  };

  app.use(bodyLimit({ maxSize: LARGEST_UPLOAD, onError: refuseLarge }));
  app.onError((error, context) => {
    const status = error instanceof ConsentNeeded ? 409 : error instanceof KilnError ? 400 : 500;
    return context.json(failureOf(error, workspace), status);
  });
  app.get("/view", (context) => context.json(workspace.current?.view() ?? null));
  app.get("/ops", (context) => context.json(opChoices(workspace.editable.model.format)));
  app.get("/script", (context) => context.json(workspace.editable.script()));
  app.get("/nodes/:id", (context) => context.json(workspace.document.attributesOf(idIn(context))));
  app.get("/tensors/:id", (context) => context.json(workspace.editable.valuesOf(idIn(context))));
  change("/open", async (context) => {
    const opened = openDropped(await uploadedFiles(context));
    if (workspace.current?.isDirty && context.req.query("discard") !== "true")
      throw new ConsentNeeded(`Open ${opened.origin.file}, and lose the edits that are not saved?`);
    workspace.open(opened);
  });
  change("/edit", async (context) => workspace.editable.apply(await bodyOf(context)));
  change("/undo", () => workspace.editable.undo());
  change("/redo", () => workspace.editable.redo());
  change("/tensors/:id", async (context) => {
    const [[file, bytes] = ["", new Uint8Array()]] = await uploadedFiles(context);
    const values = located({ file }, () => readNpy(bytes));
    workspace.editable.apply({ kind: "replaceValues", tensor: idIn(context), values });
  });
  app.post("/save", async (context) => {
    const { paths, document } = workspace.editable.save(await bodyOf(context));
    workspace.current = document;
    return context.json({ paths, view: document.view() });
  });
  app.post("/build", (context) => build(context, workspace));
  return app;
}
