/** `tensorkiln`: models, plans and engines. What is exported here stays in every later release. */
export { type BuildOptions, buildPlan, buildPlanSync } from "./api/build-plan.js";
export { type CompareOptions, type Comparison, compare, type OutputDifference } from "./api/compare.js";
export type { Comparand } from "./api/compare-side.js";
export { compareTensors, type TensorDifference, type Tolerances } from "./api/compare-tensors.js";
export type { ExecutionContext, HostRunOptions } from "./api/context.js";
export type { Device } from "./api/device.js";
export { createEngine, createEngineSync, type Engine, type EngineOptions } from "./api/engine.js";
export type { GraphNode, RemoveOptions } from "./api/graph-node.js";
export type { InputPattern, Match, NodePattern } from "./api/graph-pattern.js";
export type { GraphTensor } from "./api/graph-tensor.js";
export type { AttributeData, ConstantData } from "./api/graph-values.js";
export { type Inspection, inspect, type LayerSummary } from "./api/inspect.js";
export { type LoadOptions, loadModel, loadModelSync, type ModelFile } from "./api/load-model.js";
export { loadMean, loadMeanSync } from "./api/mean.js";
export type { AppliedRepair, ExtractOptions, Model } from "./api/model.js";
export type { Problem } from "./api/model-check.js";
export type { ModelGraph, NewNode } from "./api/model-graph.js";
export type { SaveOptions } from "./api/model-save.js";
export type { SizeInfo, TensorInfo } from "./api/model-state.js";
export { type LoadPlanOptions, loadPlan, loadPlanSync, type Plan, type PlanFile, type PlanTensor } from "./api/plan.js";
export {
  type Plugin,
  type PluginIdentity,
  type PluginLayer,
  type PluginTensorType,
  registerPlugin,
} from "./api/plugins.js";
export { fillRandomWeights, randomTensor } from "./api/random-data.js";
export type { ShapeSpec, SizeRange, SizeSpec } from "./api/shape-spec.js";
export { sizes } from "./api/sizes.js";
export { TimingCache } from "./api/timing-cache.js";
export { type TuneOptions, tunePlan, tunePlanSync } from "./api/tune.js";
export type { DType, TypedArray } from "./base/dtype.js";
export { type ErrorCode, KilnError } from "./base/errors.js";
export { type Limits, setLimits } from "./base/limits.js";
export type { Shape, Tensor } from "./base/tensor.js";
export type { Dim } from "./dims/dim.js";
export type { FormatName } from "./formats/format.js";
export type { Profile, ShapeRange } from "./graph/graph.js";
export type { Precision } from "./plan/plan.js";
export type { DeviceBuffer, DeviceTensor, RunTensor, RunTimes } from "./runtime/backend.js";
export type { LayerTime } from "./runtime/profiler.js";
export type { RunOptions } from "./runtime/runner.js";
export type { RepairKind } from "./surgery/repair.js";
export type { Rewrite } from "./surgery/reshape.js";
