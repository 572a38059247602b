import assert from "node:assert/strict";
import { test } from "node:test";
import * as kiln from "../../dist/index.js";
import { setLogSink } from "../../dist/logging.js";
import { unary } from "../cli/kiln.mjs";
import { OnnxNet } from "../support/onnx.mjs";

const model = await unary("Relu", [1]).load();
const plan = await kiln.buildPlan(model);

test("a misspelt option gets a warning that lists the real ones", async (t) => {
  const messages = [];
  setLogSink((_level, message) => messages.push(message));
  t.after(() => setLogSink());
  await kiln.buildPlan(model, { fp16: true });
  (await kiln.createEngine(plan, { device: "reference", thread: 1 })).dispose();
  assert.equal(messages.length, 2);
  assert.match(messages[0], /buildPlan has no option "fp16".* precision/);
  assert.match(messages[1], /createEngine has no option "thread".* threads/);
});

test("a profile that the plan lacks is refused", () => {
  assert.throws(() => plan.optimalShapes(1), /no profile 1/);
  assert.throws(() => plan.outputShapes({}, 1), /no profile 1/);
});

test("an integer constant takes no value that its type would wrap", () => {
  const { graph } = model.clone();
  assert.deepEqual(
    [...graph.addConstant("ends", [-(2n ** 63n), 2n ** 63n - 1n]).values().data],
    [-(2n ** 63n), 2n ** 63n - 1n],
  );
  assert.throws(() => graph.addConstant("past", [2 ** 63]), /but not 9223372036854775808/);
  assert.throws(() => graph.addConstant("byte", [255], "uint8").setValues([256]), /takes 0 to 255/);
  assert.throws(() => graph.addConstant("other", kiln.randomTensor("float32", [1]), "int32"), /float32, not int32/);
});

test("a pattern's test passes by its truth", () => {
  const matches = (result) => model.graph.match({ op: "Relu", where: () => result }).length;
  assert.deepEqual([true, 1, false, 0, undefined].map(matches), [1, 1, 0, 0, 0]);
});

test("an argument of the wrong type is a KilnError", async () => {
  for (const call of [
    () => kiln.buildPlan(model, null),
    () => kiln.createEngine(plan, { timingCache: "timings.json" }),
    () => kiln.compare(model, "other.onnx"),
    () => kiln.compareTensors([1], [1]),
    () => kiln.inspect(Promise.resolve(model)),
    () => kiln.randomTensor([1, 3]),
    () => kiln.TimingCache.load(),
    () => plan.save(),
    () => plan.withWeights(),
    () => plan.outputShapes({ x: "1" }),
  ])
    await assert.rejects(async () => await call(), { code: "INVALID_ARGUMENT" }, `${call}`);
});

test("an async edit is refused before it changes anything", () => {
  const net = new OnnxNet();
  const model = kiln.loadModelSync(
    net.output("y", net.op("Relu", [net.input("x", [1])], {}, { name: "relu" })).bytes(),
  );
  const work = async () => model.graph.node("relu").rename("other");
  assert.throws(() => model.edit("Rename", work), { code: "INVALID_ARGUMENT", message: /async/ });
  assert.ok(model.graph.findNode("relu"));
});

test("outputShapes refuses the sizes that a run refuses", () => {
  const net = new OnnxNet();
  const joined = net.op("Add", [net.input("a", ["N", 2]), net.op("Reshape", [net.input("b", ["M"]), [-1, 2]])]);
  const plan = kiln.buildPlanSync(kiln.loadModelSync(net.output("y", joined).bytes()));
  assert.deepEqual(plan.outputShapes({ a: [3, 2], b: [6] }), { y: [3, 2] });
  assert.throws(() => plan.outputShapes({ a: [3, 2], b: [7] }), { message: /multiple of 2/ });
});
