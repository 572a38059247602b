import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { loadPlan } from "../../dist/index.js";
import * as trt from "../../dist/tensorrt/index.js";
import { blob, caffemodel, input, layer, writeCaffe } from "../support/caffe.mjs";
import { OnnxNet } from "../support/onnx.mjs";
import { scratchFolder } from "../support/scratch.mjs";
import { tensor } from "../support/tensors.mjs";
import { infer, scaffold } from "./scaffold.mjs";

const DENSE = `${input("x", [1, 2])}${layer("InnerProduct", "x", "fc", "inner_product_param { num_output: 1 }")}
  layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }`;
const denseWeights = (a, b) => ({ fc: [tensor([1, 2], [a, b]), [0]] });
const CUSTOM = input("x", [1, 2]) + layer("Custom", "x", "a", "gain: 2") + layer("Custom", "a", "b", "gain: 3");
const CUSTOM_WEIGHTS = caffemodel({ a: [[1]], b: [[10]] });

function parsed(t, text, weights, { dtype, output = "fc", ...settings } = {}) {
  const parts = scaffold(t);
  const blobs = Object.assign(new trt.CaffeParser(), settings).parseBuffer(
    Buffer.from(text),
    weights,
    parts.network,
    dtype,
  );
  parts.network.markOutput(blobs.find(output));
  return { ...parts, blobs };
}

const mapping = (f) => ({
  outputs: ([x]) => [x],
  compute: (inputs, about) => [{ ...inputs[0], data: inputs[0].data.map((v) => f(v, inputs, about)) }],
});

test("a parsed Caffe network has no outputs, and a blob is meant after its last layer", (t) => {
  const { prototxt, caffemodel: model } = writeCaffe(scratchFolder(t), DENSE, denseWeights(1, -1));
  const { network, build } = scaffold(t);
  const blobs = new trt.CaffeParser().parse(prototxt, model, network, trt.DataType.FLOAT);
  assert.deepEqual([network.numOutputs, blobs.find("absent"), blobs.find("fc").shape], [0, null, [1, 1]]);
  assert.equal(blobs.find("fc"), network.getLayer(1).getOutput(0));
  assert.deepEqual(
    [...network].map(({ name, type, numInputs }) => [name, type, numInputs]),
    [
      ["fc", "FULLY_CONNECTED", 1],
      ["relu", "ACTIVATION", 1],
    ],
  );
  assert.throws(build, /no outputs/);
  network.markOutput(blobs.find("fc"));
  assert.deepEqual(infer(build(), [[1, 2]]), [[[1, 1], [0]]]);
  assert.throws(() => new trt.CaffeParser().parse(prototxt, model, network), /empty network/);
  assert.throws(() => new trt.CaffeParser().parse(join(prototxt, "absent"), null, scaffold(t).network), {
    code: "FILE_NOT_FOUND",
  });
});

test("HALF converts the weights, and reports those that overflow or vanish", (t) => {
  const third = (dtype) =>
    infer(parsed(t, DENSE, caffemodel(denseWeights(1 / 3, 0)), { dtype }).build(), [[1, 0]])[0][1][0];
  assert.deepEqual([third(trt.float32), third(trt.float16)], [Math.fround(1 / 3), 0.333251953125]);
  const { build, warnings } = parsed(t, DENSE, caffemodel(denseWeights(1e6, 1)), { dtype: trt.float16 });
  assert.match(warnings(), /1 of the weights "fc.param0" overflow HALF, first 1000000/);
  assert.deepEqual(infer(build(), [[1, 1]])[0][1], [1000001]);
  const tiny = parsed(t, DENSE, caffemodel(denseWeights(2 ** -30, 0)), { dtype: trt.float16 });
  assert.match(tiny.warnings(), /"fc.param0" are too small for HALF/);
  assert.deepEqual(infer(tiny.build(), [[2 ** 30, 0]])[0][1], [1]);
  assert.throws(() => parsed(t, DENSE, null, { dtype: trt.int8 }), /FLOAT or HALF/);
  assert.match(parsed(t, DENSE, null).warnings(), /weights are random/);
});

test("protobufBufferSize is a ceiling", (t) => {
  const bytes = caffemodel(denseWeights(1, 1));
  const files = writeCaffe(scratchFolder(t), DENSE, denseWeights(1, 1));
  const parser = Object.assign(new trt.CaffeParser(), { protobufBufferSize: bytes.length - 1 });
  const past = { code: "LIMIT_EXCEEDED", message: new RegExp(`protobufBufferSize of ${bytes.length - 1}`) };
  assert.throws(() => parser.parse(files.prototxt, files.caffemodel, scaffold(t).network), past);
  assert.throws(() => parser.parseBuffer(DENSE, bytes, scaffold(t).network), past);
  assert.equal(parsed(t, DENSE, bytes, { protobufBufferSize: bytes.length }).network.numLayers, 2);
});

test("a mean file is read as N, C, H and W", () => {
  const mean = new trt.CaffeParser().parseBinaryProto(blob(tensor([1, 1, 2], [3, 4])));
  assert.deepEqual(mean, { dtype: trt.DataType.FLOAT, shape: [1, 1, 1, 2], data: Float32Array.of(3, 4) });
});

for (const [property, question] of Object.entries({
  pluginFactory: "isPlugin",
  pluginFactoryExt: "isPluginExt",
  pluginFactoryV2: "isPluginV2",
})) {
  test(`${property} makes a plugin for each layer, from its weights and parameters`, async (t) => {
    const factory = {
      [question]: (name) => name !== "x",
      createPlugin: (_name, [shift], { gain }) => ({ type: "Affine", ...mapping((v) => gain * v + shift.data[0]) }),
    };
    const { builder, network, config, build, load } = parsed(t, CUSTOM, CUSTOM_WEIGHTS, {
      [property]: factory,
      output: "b",
      pluginNamespace: "mine",
    });
    const expected = [
      [
        [1, 2],
        [19, 25],
      ],
    ];
    assert.deepEqual(infer(build(), [[1, 2]]), expected);
    const bytes = builder.buildSerializedNetwork(network, config);
    assert.deepEqual((await loadPlan(bytes)).plugins, [{ type: "Affine", version: "1", namespace: "mine" }]);
    assert.throws(() => load(bytes), { code: "PLUGIN_ERROR", message: /"Affine".*"mine"/ });
    assert.deepEqual(infer(load(bytes, factory), [[1, 2]]), expected);
  });
}

test("a factory may claim a layer that is built in, and its failures are named", (t) => {
  const factory = (createPlugin) => ({ pluginFactoryV2: { isPluginV2: (name) => name === "relu", createPlugin } });
  const weights = caffemodel(denseWeights(1, -1));
  const { build, network } = parsed(
    t,
    DENSE,
    weights,
    factory(() => ({ type: "Abs", ...mapping(Math.abs) })),
  );
  assert.deepEqual([infer(build(), [[1, 3]])[0][1], network.getLayer(1).type], [[2], "PLUGIN_V2"]);
  assert.throws(
    () =>
      parsed(
        t,
        DENSE,
        weights,
        factory(() => null),
      ),
    { code: "PLUGIN_ERROR", message: /"relu"/ },
  );
  assert.throws(() => parsed(t, DENSE, weights, { plugin_factory_v2: {} }), /no property "plugin_factory_v2"/);
});

test("the registry tells namespaces and versions apart", (t) => {
  assert.throws(() => parsed(t, CUSTOM, CUSTOM_WEIGHTS), { code: "UNSUPPORTED_OP", message: /prototxt:2.*"Custom"/ });
  const registry = trt.getPluginRegistry();
  const creator = (pluginVersion, sign) => ({
    name: "Custom",
    pluginVersion,
    createPlugin: (_, { gain }) => mapping((v) => sign * gain * v),
  });
  const [plain, other] = [creator("1", 1), creator("2", -10)];
  registry.registerCreator(plain);
  registry.registerCreator(other, "other");
  assert.throws(() => registry.registerCreator(plain), /registered already/);
  const result = (pluginNamespace) =>
    infer(parsed(t, CUSTOM, CUSTOM_WEIGHTS, { output: "a", pluginNamespace }).build(), [[1, 2]])[0][1];
  assert.deepEqual(
    [result(""), result("other")],
    [
      [2, 4],
      [-20, -40],
    ],
  );
  assert.throws(() => result("third"), /no plugin in namespace "third"/);
  assert.equal(registry.getPluginCreator("Custom", "2"), null);

  const { builder, network, config, load } = scaffold(t);
  const plugin = registry
    .getPluginCreator("Custom", "2", "other")
    .createPlugin("mine", [new trt.PluginField("gain", Float32Array.of(4))]);
  network.markOutput(network.addPluginV2([network.addInput("x", trt.float32, [1])], plugin).getOutput(0));
  assert.deepEqual(infer(load(builder.buildSerializedNetwork(network, config)), [[1]])[0][1], [-40]);
  assert.deepEqual(
    [plain, other, plain].map((each) => registry.deregisterCreator(each)),
    [true, true, false],
  );
  assert.deepEqual(registry.pluginCreatorList, []);
});

test("the ONNX parser throws its first error, and lists them all", (t) => {
  const net = new OnnxNet();
  const x = net.input("x", [2]);
  net.output("a", net.op("Mystery", [net.op("Relu", [x])], {}, { name: "first" })).output("b", net.op("Riddle", [x]));
  const { network, logger } = scaffold(t);
  const parser = new trt.OnnxParser(network, logger);
  assert.throws(() => parser.parse(net.bytes()), { code: "UNSUPPORTED_OP" });
  const error = parser.getError(0);
  assert.deepEqual(
    [parser.numErrors, error.node(), error.nodeName(), error.nodeOperator(), parser.getError(2)],
    [2, 1, "first", "Mystery", null],
  );
  parser.clearErrors();
  assert.equal(parser.supportsModel(Buffer.from("<!doctype html><html></html>")), false);
  assert.deepEqual([parser.numErrors, parser.getError(0).code(), network.numLayers], [1, "NOT_A_MODEL", 0]);
  assert.deepEqual(
    ["Conv", "Mystery"].map((op) => parser.supportsOperator(op)),
    [true, false],
  );
});

test("layers join a parsed network, and a profile frees the sizes that it baked in", (t) => {
  const net = new OnnxNet();
  net.output("flat", net.op("Reshape", [net.input("x", [1, 2, 1]), [1, 2]]));
  const { network, logger, addProfile, build } = scaffold(t, { device: "cpu" });
  new trt.OnnxParser(network, logger).parse(net.bytes());
  const flat = network.getOutput(0);
  network.unmarkOutput(flat);
  network.markOutput(Object.assign(network.addReduce(flat, "SUM", 2, false).getOutput(0), { name: "sums" }));
  addProfile("x", [1, 2, 1], [2, 2, 1], [4, 2, 1]);
  const engine = build();
  const context = engine.createExecutionContext();
  context.setInputShape("x", [2, 2, 1]);
  assert.deepEqual([[...engine], infer(engine, [[1, 2, 3, 4]], context)], [["x", "sums"], [[[2], [3, 7]]]]);
  network.getInput(0).shape = [-1, 2, 1];
  assert.deepEqual(flat.shape, [-1, 2]);
});
