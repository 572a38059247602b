import assert from "node:assert/strict";
import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileFromBytes } from "../../dist/base/files.js";
import { Weights } from "../../dist/base/weights.js";
import { FORMATS } from "../../dist/formats/registry.js";
import * as edit from "../../dist/graph/edit.js";
import { loadModel } from "../../dist/index.js";
import { assertRefused } from "../caffe/expect.mjs";
import { caffemodel, input, layer } from "../support/caffe.mjs";
import { OnnxNet } from "../support/onnx.mjs";
import { scratchFolder } from "../support/scratch.mjs";

test("a deferred tensor too large to store is refused by the limit's name, without being filled", () => {
  // The second has more bytes than protobuf can state as a length.
  for (const side of [2 ** 20, 2 ** 40]) {
    const huge = Weights.deferred("float32", [side, side], () => assert.fail("filled"));
    const prototxt = Buffer.from(input("x", [1, 2]) + layer("Scale", "x", "y"));
    const caffe = FORMATS.caffe.read(fileFromBytes("net.prototxt", prototxt), {});
    edit.setInput(caffe.graph.nodes[0], 1, edit.addConstant(caffe.graph, "w", huge));
    const onnx = new OnnxNet().source;
    edit.addConstant(onnx.graph, "w", huge);
    for (const model of [caffe, onnx]) {
      const save = () => FORMATS[model.format].write(model, model.file, {});
      assert.throws(save, { name: "KilnError", code: "LIMIT_EXCEEDED", message: /tensor to save.*tensorBytes/ });
    }
  }
});

test("weights too large for a string, given as a text format, are told apart without being read", async (t) => {
  const file = join(scratchFolder(t), "vgg.caffemodel");
  writeFileSync(file, caffemodel({ y: [[1, 2]] }));
  truncateSync(file, 2 ** 29 + 1024);
  for (const format of ["caffe", "ir"])
    await assertRefused(loadModel(file, { format }), "NOT_A_MODEL", /caffemodel, which holds only weights/);
});

test("a conversion that would list millions of positions is refused", async () => {
  const net = new OnnxNet({ opset: 19 });
  const padded = net.op("Pad", [net.input("x", [3]), [0, 2 ** 33]], { mode: "wrap" });
  const model = await loadModel(net.output("y", padded).bytes());
  assert.throws(() => model.serialize("model.xml"), { code: "LIMIT_EXCEEDED" });
});
