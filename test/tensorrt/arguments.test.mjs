import assert from "node:assert/strict";
import { test } from "node:test";
import * as trt from "../../dist/tensorrt/index.js";
import { caffemodel, input, layer, writeCaffe } from "../support/caffe.mjs";
import { scratchFolder } from "../support/scratch.mjs";
import { infer, scaffold } from "./scaffold.mjs";

const WRONG = [undefined, null, 2, "text", [1], {}];

/** Wrong values may turn out to be valid ones, but no other kind of error may come of them. */
function faultsOf(what, attempt) {
  return WRONG.flatMap((value) => {
    try {
      attempt(value);
    } catch (error) {
      if (!(error instanceof trt.KilnError)) return `${what} given ${JSON.stringify(value)}: ${error.message}`;
    }
    return [];
  });
}

const LAYERS = {
  addConvolutionNd: (x) => [x, 1, [1, 1], [1]],
  addDeconvolutionNd: (x) => [x, 1, [1, 1], [1]],
  addPoolingNd: (x) => [x, "MAX", [1, 1]],
  addPaddingNd: (x) => [x, [1, 1], [1, 1]],
  addFullyConnected: (x) => [x, 1, [1, 2, 3, 4]],
  addActivation: (x) => [x, "RELU"],
  addLrn: (x) => [x, 1, 1, 1, 1],
  addScaleNd: (x) => [x, "UNIFORM", [1], [1], [1], 1],
  addSoftmax: (x) => [x],
  addConcatenation: (x) => [[x, x]],
  addElementwise: (x) => [x, x, "SUM"],
  addShuffle: (x) => [x],
  addSlice: (x) => [x, [0, 0, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]],
  addReduce: (x) => [x, "SUM", 1, true],
  addTopk: (x) => [x, "MAX", 1, 8, "int32"],
  addMatrixMultiply: (x) => [x, "NONE", x, "NONE"],
  addEinsum: (x) => [[x], "abcd->a"],
  addConstant: () => [[1], [1]],
  addFill: () => [[2], "LINSPACE", "float32"],
  addCast: (x) => [x, "int32"],
  addResize: (x) => [x],
  addNormalization: (x) => [x, x, x, 12],
  addRnnV2: (x) => [x, 1, 2, 2, "TANH"],
  addPluginV2: (x) => [[x], { type: "Same", outputs: (types) => types, compute: (tensors) => tensors }],
};

test("a wrong argument or setting of a layer is a KilnError", (t) => {
  const attempt = (method, change, settings) => {
    const { network } = scaffold(t);
    const added = network[method](...change(LAYERS[method](network.addInput("x", trt.float32, [1, 1, 2, 2]))));
    return settings ? Object.assign(added, settings).getOutput(0).shape : Object.keys(added);
  };
  const same = (args) => args;
  const faults = Object.entries(LAYERS).flatMap(([method, argumentsOf]) => [
    ...argumentsOf().flatMap((_, i) =>
      faultsOf(`${method}'s argument ${i}`, (value) => attempt(method, (args) => args.with(i, value), {})),
    ),
    ...attempt(method, same).flatMap((key) =>
      faultsOf(`${method}'s ${key}`, (value) => attempt(method, same, { [key]: value })),
    ),
  ]);
  assert.deepEqual(faults, []);
});

test("so is a wrong object in place of a network, an engine, a config or a cache", (t) => {
  const { logger, builder, network, config } = scaffold(t);
  const calls = [
    (value) => new trt.CaffeParser().parseBuffer(input("x", [1]), null, value),
    (value) => new trt.OnnxParser(value, logger).getLayerOutputTensor("x", 0),
    (value) => new trt.Refitter(value, logger),
    (value) => new trt.OnnxParserRefitter(value, logger),
    (value) => builder.isNetworkSupported(network, value),
    (value) => config.createTimingCache().combine(value),
    (value) => trt.volume(value),
  ];
  assert.deepEqual(
    calls.flatMap((call) => faultsOf(call, call)),
    [],
  );
});

test("so is a wrong profiler, output allocator or range of values", (t) => {
  const { builder, network, build } = scaffold(t);
  network.markOutput(network.addUnary(network.addInput("x", trt.float32, [1]), "NEG").getOutput(0));
  const [engine, profile] = [build(), builder.createOptimizationProfile()];
  const runWith = (change) => (value) => {
    const context = engine.createExecutionContext();
    change(context, value);
    context.executeV2([new Float32Array(1), new Float32Array(1)]);
  };
  const calls = [
    runWith((context, profiler) => Object.assign(context, { profiler })),
    runWith((context, allocator) => context.setOutputAllocator(engine.getTensorName(1), allocator)),
    (value) => [profile.setShapeInput("x", value, value, value), profile.getShapeInput("x")],
  ];
  assert.deepEqual(
    calls.flatMap((call, i) => faultsOf(`call ${i}`, call)),
    [],
  );
});

test("setOutputType chooses the type that a layer quantizes to", (t) => {
  const { network, build } = scaffold(t);
  const added = network.addQuantize(network.addInput("x", trt.float32, [1]), network.addConstant([], [1]).getOutput(0));
  added.setOutputType(0, trt.uint8);
  network.markOutput(added.getOutput(0));
  assert.deepEqual(infer(build(), [[200]]), [[[1], [200]]]);
});

test("Dims gives a list, with or without new", () => {
  assert.deepEqual(
    [new trt.Dims4(1, 3, 4, 5), trt.DimsHW(2, 2), new trt.Dims([1, -1])],
    [
      [1, 3, 4, 5],
      [2, 2],
      [1, -1],
    ],
  );
  assert.throws(() => trt.Dims3(1, 2), { code: "INVALID_ARGUMENT" });
});

test("an empty caffemodel serves only a network without weights, and one that is found has the ceiling too", (t) => {
  const parse = (text) =>
    new trt.CaffeParser().parseBuffer(input("x", [1, 2]) + text, new Uint8Array(), scaffold(t).network);
  const learned = layer("InnerProduct", "x", "y", "inner_product_param { num_output: 1 bias_term: false }");
  assert.deepEqual(parse(layer("ReLU", "x", "y")).find("y").shape, [1, 2]);
  assert.throws(() => parse(learned), { code: "MISSING_WEIGHTS" });

  const weights = { y: [[1, 2]] };
  const { prototxt } = writeCaffe(scratchFolder(t), input("x", [1, 2]) + learned, weights);
  const parser = Object.assign(new trt.CaffeParser(), { protobufBufferSize: caffemodel(weights).length - 1 });
  assert.throws(() => parser.parse(prototxt, null, scaffold(t).network), /protobufBufferSize/);
});

test("a softmax that is left on the batch axis gets a warning", (t) => {
  const { network, build, warnings } = scaffold(t);
  network.markOutput(network.addSoftmax(network.addInput("x", trt.float32, [1, 2])).getOutput(0));
  assert.deepEqual(infer(build(), [[3, 4]]), [
    [
      [1, 2],
      [1, 1],
    ],
  ]);
  assert.match(warnings(), /along axis 0/);
});

test("an assertion on sizes holds for every input shape, and one on data is refused", (t) => {
  const { network, build, addProfile } = scaffold(t);
  const x = network.addInput("x", trt.float32, [-1]);
  const y = network.addUnary(x, "NEG").getOutput(0);
  y.name = "y";
  network.markOutput(y);
  const limit = network.addConstant([1], Int32Array.of(3)).getOutput(0);
  network.addAssertion(network.addElementwise(network.addShape(x).getOutput(0), limit, "LESS").getOutput(0), "short");
  addProfile("x", [1], [2], [8]);
  const engine = build();
  const context = engine.createExecutionContext();
  assert.deepEqual([...engine], ["x", "y"]);
  context.setInputShape("x", [2]);
  assert.deepEqual(infer(engine, [[1, 2]], context), [[[2], [-1, -2]]]);
  context.setInputShape("x", [3]);
  assert.throws(() => infer(engine, [[1, 2, 3]], context), { code: "SHAPE_MISMATCH", message: /assertion "short"/ });
  network.addAssertion(network.addElementwise(x, y, "LESS").getOutput(0), "negative");
  assert.throws(build, /must follow from sizes and constants/);
});
