import { writeFiles } from "#host";
import type { DType } from "../base/dtype.js";
import { KilnError } from "../base/errors.js";
import { joinChunks } from "../base/files.js";
import { copyTensor, formatShape, type Shape, sameItems, type Tensor } from "../base/tensor.js";
import { Weights } from "../base/weights.js";
import { type Dim, evaluate } from "../dims/dim.js";
import { explainViolation } from "../dims/explain.js";
import { identifyNonPlan } from "../formats/identify-plan.js";
import { cloneGraph } from "../graph/clone.js";
import * as edit from "../graph/edit.js";
import type { CoreGraph, CoreValue, Profile } from "../graph/graph.js";
import { allGraphs, allNodes } from "../graph/traverse.js";
import { isOp } from "../ops/infer.js";
import { keepsRowsApart } from "../plan/batching.js";
import { isPlanFile, planChunks, readPlan } from "../plan/file.js";
import type { PlanData, Precision } from "../plan/plan.js";
import { rangeIn, unknownInput } from "../plan/profiles.js";
import { bindInputs } from "../runtime/program.js";
import { checkTensor } from "../runtime/run-tensors.js";
import { checkArgument, expectArgument, readOptions } from "./arguments.js";
import { openGiven } from "./given-file.js";
import * as kinds from "./kinds.js";
import type { PluginIdentity } from "./plugins.js";

export interface PlanTensor {
  readonly name: string;
  readonly dtype: DType;
  /** A string is a symbol, or an expression in symbols. */
  readonly shape: (number | string)[];
}

const contents = new WeakMap<Plan, PlanData>();

/** What a plan holds, for the library's own use. */
export function dataOf(plan: Plan): PlanData {
  const data = contents.get(plan);
  if (!data)
    throw new KilnError("INVALID_ARGUMENT", "this is not a plan", {
      hint: "Pass what buildPlan or loadPlan gives, once awaited.",
    });
  return data;
}

function describe(name: string, { dtype, shape }: { dtype: DType; shape: readonly Dim[] }): PlanTensor {
  return { name, dtype, shape: shape.map((dim) => (typeof dim === "number" ? dim : `${dim}`)) };
}

function constantsOf(graph: CoreGraph): CoreValue[] {
  return allGraphs(graph).flatMap((each) => [...each.constants]);
}

/** A model that is ready for any device. It never changes: `with...` methods give a new plan that shares its weights. */
export class Plan {
  /** Plans come from `buildPlan` and `loadPlan`. */
  constructor(data: PlanData) {
    contents.set(this, data);
  }

  get inputs(): PlanTensor[] {
    return dataOf(this).graph.inputs.map((value) => describe(value.name, value));
  }

  get outputs(): PlanTensor[] {
    return dataOf(this).graph.outputs.map(({ name, value }) => describe(name, value));
  }

  get precision(): Precision {
    return dataOf(this).precision;
  }

  get profiles(): Profile[] {
    return structuredClone([...dataOf(this).profiles]);
  }

  /** The model's own properties, and those given at the build. */
  get metadata(): Record<string, string> {
    return Object.fromEntries(dataOf(this).metadata);
  }

  /**
   * Whether it is proven that row i of every output depends on row i of the inputs alone, so that separate requests
   * can be joined along the first axis and their answers cut apart again.
   */
  get batchable(): boolean {
    return keepsRowsApart(dataOf(this).graph);
  }

  /** The plugins that must be registered before an engine is made. */
  get plugins(): PluginIdentity[] {
    const identities = allNodes(dataOf(this).graph).flatMap((node) => (isOp(node, "plugin") ? [node.attrs] : []));
    return [
      ...new Map(
        identities.map(({ type, version, namespace }) => [
          JSON.stringify([type, version, namespace]),
          { type, version, namespace },
        ]),
      ).values(),
    ];
  }

  /** The weights that `withWeights` can replace. Empty unless the plan was built as `refittable`. */
  get refittableWeights(): PlanTensor[] {
    const { graph, refittable } = dataOf(this);
    const names = new Set(refittable);
    return constantsOf(graph).flatMap((value) => (names.has(value.name) ? [describe(value.name, value)] : []));
  }

  /** Each input's shape at a profile's optimum. A size that no profile gives is 1. */
  optimalShapes(profile = 0): Record<string, number[]> {
    const { graph, profiles } = dataOf(this);
    const isProfile = Number.isInteger(profile) && profile >= 0 && profile < Math.max(1, profiles.length);
    expectArgument(isProfile, `there is no profile ${profile}: the plan has ${profiles.length}`);
    const fixed = (shape: readonly Dim[]): number[] => shape.map((dim) => (typeof dim === "number" ? dim : 1));
    return Object.fromEntries(
      graph.inputs.map(({ name, shape }) => [name, [...(rangeIn(profiles[profile] ?? {}, name)?.opt ?? fixed(shape))]]),
    );
  }

  /** The outputs' shapes for these input shapes, with `null` for a size that only a run can tell. Refuses what a run would. */
  outputShapes(inputShapes: Readonly<Record<string, Shape>>, profile?: number): Record<string, (number | null)[]> {
    const data = dataOf(this);
    const { inputs, outputs } = data.graph;
    checkArgument(inputShapes, kinds.record, "the input shapes");
    const shapes = new Map(Object.entries({ ...this.optimalShapes(profile), ...inputShapes }));
    for (const [name, shape] of shapes) {
      if (!inputs.some((input) => input.name === name)) throw unknownInput(name, inputs);
      checkArgument(shape, kinds.shape, `the shape of ${JSON.stringify(name)}`);
    }
    const { bindings } = bindInputs(
      data,
      inputs.map(({ name }) => shapes.get(name) ?? []),
      profile,
    );
    const broken = explainViolation(data.graph.requirements, bindings);
    if (broken) throw broken;
    const sizes = (shape: readonly Dim[]): (number | null)[] =>
      shape.map((dim) => evaluate(dim, bindings)).map((size) => (Number.isNaN(size) ? null : size));
    return Object.fromEntries(outputs.map(({ name, value }) => [name, sizes(value.shape)]));
  }

  withMetadata(entries: Readonly<Record<string, string>>): Plan {
    checkArgument(entries, kinds.record, "the metadata");
    const data = dataOf(this);
    const added = Object.entries(entries).map(([key, text]): [string, string] => [key, String(text)]);
    return new Plan({ ...data, metadata: new Map([...data.metadata, ...added]) });
  }

  /** Refits: replaces named weights by tensors of the same dtype and shape. */
  withWeights(replacements: Readonly<Record<string, Tensor>>): Plan {
    expectArgument(kinds.record.accepts(replacements), "withWeights takes tensors by name");
    const data = dataOf(this);
    const graph = cloneGraph(data.graph);
    const constants = constantsOf(graph);
    for (const [name, given] of Object.entries(replacements)) {
      const what = `weights ${JSON.stringify(name)}`;
      const targets = data.refittable.includes(name) ? constants.filter((value) => value.name === name) : [];
      if (targets.length === 0) {
        const hint =
          data.refittable.length > 0
            ? "plan.refittableWeights lists the names."
            : "Build the plan with refittable: true (--refit).";
        throw new KilnError("UNKNOWN_NAME", `the plan has no refittable ${what}`, { hint });
      }
      for (const value of targets) {
        const tensor = checkTensor(given, value.dtype, "", what) as Tensor;
        if (!sameItems<Dim>(tensor.shape, value.shape)) {
          throw new KilnError(
            "INVALID_WEIGHTS",
            `${what} must be ${formatShape(value.shape)}, but are ${formatShape(tensor.shape)}`,
          );
        }
        edit.setConstant(value, Weights.fromTensor(copyTensor(tensor)));
      }
    }
    return new Plan({ ...data, graph });
  }

  /** The bytes of the plan's file. */
  serialize(): Uint8Array {
    return joinChunks(planChunks(dataOf(this)));
  }

  saveSync(path: string): void {
    checkArgument(path, kinds.text, "the path to save to");
    writeFiles([{ path, chunks: planChunks(dataOf(this)) }]);
  }

  /** A failure leaves any earlier file as it was. */
  async save(path: string): Promise<void> {
    this.saveSync(path);
  }
}

/** A path, or a plan's bytes. Bytes are not copied, so leave them unchanged while the plan or its engines live. */
export type PlanFile = string | ArrayBufferView | ArrayBuffer;

export interface LoadPlanOptions {
  /** Leaves large weights in the file until an engine packs them, so the file must stay as it is while the plan lives. */
  readonly lowMemory?: boolean;
}

export function loadPlanSync(source: PlanFile, options: LoadPlanOptions = {}): Plan {
  const { lowMemory } = readOptions("loadPlan", options, { lowMemory: kinds.flag });
  const file = openGiven(source, "plan");
  if (!isPlanFile(file)) throw identifyNonPlan(file);
  return new Plan(readPlan(file, lowMemory));
}

export async function loadPlan(source: PlanFile, options?: LoadPlanOptions): Promise<Plan> {
  return loadPlanSync(source, options);
}
