// Reshaping IR and Caffe models. The rules are shared, so this covers how each format holds its sizes.
import assert from "node:assert/strict";
import { test } from "node:test";
import { IrNet } from "../support/ir.mjs";
import { randomTensor } from "../support/tensors.mjs";
import { assertFollows, assertRefused, assertSameResults, caffe, captureLog, ir, reloaded, run } from "./models.mjs";

const irExport = (define, version) => (shape) => {
  const net = new IrNet({ version });
  net.output(net.add("Relu", [define(net, net.input("x", shape), ...shape)], {}, { name: "y" }));
  return ir(net);
};
const literal = { special_zero: false };

test("IR: spatial sizes in a Reshape", () => {
  const model = irExport((net, x) => net.add("Reshape", [x, [1, 2, 16, 4]], literal))([1, 2, 4, 16]);
  model.reshape({ x: [1, 3, 5, 16] });
  assert.deepEqual(reloaded(model).outputs[0].shape, [1, 3, 20, 4]);
});

test("IR: a layer's type counts in any case", () => {
  const model = irExport((net, x) => net.add("reshape", [x, [1, -1]], literal))([1, 2, 3]);
  model.reshape({ x: [4, 2, 3] });
  assert.deepEqual(model.outputs[0].shape, [4, 6]);
});

test("IR: arithmetic on shapes and grids fit version 10", (t) => {
  captureLog(t);
  const make = irExport((net, x, n, c, h, w) => {
    const columns = net.constant(
      [1, 1, h, w],
      Array.from({ length: h * w }, (_, i) => i % w),
    );
    const flat = net.add("Reshape", [net.add("Add", [x, columns]), [n * c, h * w]], literal);
    return net.add("Reshape", [flat, [1, n, c, h, w]], literal);
  }, 10);
  assertFollows(make, [2, 3, 4, 4], [1, 3, 2, 8], [3, 3, 5, 6]);
  const model = make([2, 3, 4, 4]);
  model.reshape({ x: ["1..4", 3, "2..8", "2..8"] });
  assertRefused(() => model.serialize("m.xml"), "CANNOT_CONVERT", /--ir-version=11/);
  const xml = new TextDecoder().decode(model.serialize("m.xml", { irVersion: 11 })[0].bytes);
  assert.match(xml, /shape="1\.\.4,3,2\.\.8,2\.\.8"/);
});

test("IR: Interpolate of each opset", () => {
  const mode = { mode: "linear_onnx", shape_calculation_mode: "sizes" };
  const forms = [
    (net, x, sizes) => net.add("Interpolate", [x, sizes], { mode: "linear", axes: "2,3" }),
    (net, x, sizes) => net.add("Interpolate-4", [x, sizes, net.constant([2], [2, 2]), [2, 3]], mode),
    (net, x, sizes) => net.add("Interpolate-11", [x, sizes, [2, 3]], mode),
  ];
  const window = { kernel: "2,2", strides: "2,2", pads_begin: "0,0", pads_end: "0,0" };
  for (const form of forms) {
    const make = irExport((net, x, _n, _c, h, w) =>
      net.add("Add", [form(net, net.add("MaxPool", [x], window), [h, w]), x]),
    );
    assertFollows(make, [1, 1, 4, 4], [1, 1, 4, 8], [2, 1, 7, 6]);
  }
});

test("IR: the ends of a StridedSlice", () => {
  const masks = { begin_mask: "0,0,0,0", end_mask: "0,0,0,0" };
  const make = irExport((net, x, n, _c, h, w) =>
    net.add("StridedSlice", [x, [0, 0, 1, 0], [n, 1, h, w], [1, 1, 2, 2]], masks),
  );
  assertFollows(make, [1, 2, 8, 8], [2, 2, 12, 6]);
});

const net = (shape, layers) =>
  caffe(`input: "x" input_shape { ${shape.map((size) => `dim: ${size}`).join(" ")} }\n${layers}`);
const layer = (type, bottoms, top, params = "") =>
  `layer { name: "${top}" type: "${type}" ${bottoms.map((name) => `bottom: "${name}"`).join(" ")} top: "${top}" ${params} }\n`;
const reshape = (bottom, top, sizes) => layer("Reshape", [bottom], top, `reshape_param { shape { dim: [${sizes}] } }`);
const pooling = layer("Pooling", ["x"], "pool", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }");

test("Caffe: Reshape follows by 0, -1 and num_axes", () => {
  const make = ([n, c, h, w]) =>
    net([n, c, h, w], reshape("x", "groups", [n, 2, c / 2, h, w]) + reshape("groups", "y", [n, 2, (c / 2) * h * w]));
  assertFollows(make, [1, 4, 4, 4], [2, 4, 3, 5]);
});

test("Caffe: what a prototxt cannot say still builds, and its save says why not", () => {
  const make = ([n, c, h, w]) =>
    net([n, c, h, w], reshape("x", "flat", [n, c, h * w]) + reshape("flat", "y", [n, c, h, w]));
  const model = make([1, 2, 4, 4]);
  model.reshape({ x: [1, 2, "H", "W"] });
  assertSameResults(model, make([1, 2, 3, 5]), [1, 2, 3, 5]);
  assertRefused(() => model.serialize("m.prototxt"), "CANNOT_CONVERT", /node "y.*\.onnx/);
});

test("Caffe: Interp follows what it is joined with, and is otherwise meant as written", () => {
  const interp = (h, w) => layer("Interp", ["pool"], "up", `interp_param { height: ${h} width: ${w} }`);
  const make = (shape) => net(shape, pooling + interp(...shape.slice(2)) + layer("Eltwise", ["x", "up"], "y"));
  assertFollows(make, [1, 1, 4, 4], [2, 1, 7, 10]);
  assert.deepEqual(net([1, 1, 4, 4], pooling + interp(4, 4)).reshape({ x: [1, 1, 8, 8] }), []);
});

test("Caffe: a placeholder size need not work", () => {
  const model = net(
    [1, 3, 1, 1],
    layer("Pooling", ["x"], "pool", "pooling_param { pool: MAX kernel_size: 5 stride: 2 }") +
      reshape("pool", "y", [1, 3, -1]),
  );
  assert.equal(model.check()[0].code, "SHAPE_MISMATCH");
  model.reshape({ x: [2, 3, 9, 9] });
  assert.deepEqual(run(model, randomTensor([2, 3, 9, 9])).y.shape, [2, 3, 9]);
});
