import { basename, resolve } from "node:path";
import { withExtension } from "../base/files.js";
import type { Plan } from "../index.js";
import { newId } from "./ids.js";
import type { Origin } from "./origin.js";
import type { AttributeView, BuildRequest, Contents, Timing, View } from "./protocol.js";
import type { NodeFinder } from "./timing.js";

/** What there is to time, as it was when the timing began. */
export interface Timeable {
  readonly plan: Plan;
  readonly nodesOf: NodeFinder;
  readonly notes: readonly string[];
}

/** An open file. It lives in the server, so a page may come and go. */
export abstract class OpenDocument {
  private readonly id = newId();
  private cached?: Contents;
  private timing?: Timing;
  private revision = 0;

  constructor(readonly origin: Origin) {}

  abstract get isDirty(): boolean;
  abstract attributesOf(node: number): AttributeView[];
  abstract build(precision: BuildRequest["precision"]): Timeable;
  protected abstract describe(): Contents;

  view(): View {
    const { file } = this.origin;
    this.cached ??= this.describe();
    return {
      ...this.cached,
      id: this.id,
      file: basename(file),
      saveStem: withExtension(resolve(file), ""),
      isDirty: this.isDirty,
      timing: this.timing,
      rewrites: [],
      warnings: [],
    };
  }

  /** Gives the function that takes a timing's result, unless the model changes in the meantime. */
  awaitTiming(): (timing: Timing) => void {
    const { revision } = this;
    return (timing) => {
      if (revision === this.revision) this.timing = timing;
    };
  }

  protected changed(): void {
    this.cached = undefined;
    this.timing = undefined;
    this.revision++;
  }
}
