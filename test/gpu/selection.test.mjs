import assert from "node:assert/strict";
import { test } from "node:test";
import { suppressBoxes } from "../../dist/ops/composite/detection.js";
import { matrixProduct } from "../../dist/ops/composite/layers.js";
import { coreGraph, runGraph } from "../support/core.mjs";
import { tensor, valuesOf } from "../support/tensors.mjs";
import { backendOn, device } from "./harness.mjs";

test("in an fp16 plan, boxes whose areas would overflow a half are still suppressed, and a limit of 2^63-1 sizes no buffer", () => {
  const inputs = { cells: tensor([1, 2, 4], [0, 0, 50, 50, 0, 0, 50, 47.5]), scores: tensor([1, 1, 2], [0.9, 0.8]) };
  const graph = coreGraph(inputs, (b, { cells, scores }) => {
    const identity = b.constant(tensor([4, 4], [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]));
    const boxes = b.mul(matrixProduct(b, cells, identity), 8);
    return suppressBoxes(b, boxes, scores, {
      maxPerClass: b.scalar(2n ** 63n - 1n, "int64"),
      overlapThreshold: 0.5,
      centered: false,
    })[0];
  });
  const backend = backendOn(device);
  const { outputs, layers } = runGraph(graph, inputs, { backend, precision: "fp16" });
  backend.dispose();
  assert.deepEqual(
    [outputs[0].shape, valuesOf(outputs[0])],
    [
      [1, 3],
      [0, 0, 0],
    ],
  );
  assert.equal(layers.find(({ ops }) => ops.includes("matmul")).device, "cuda:0");
  assert.ok(layers.some((layer) => layer.device === "reference"));
});

test("remainders of floats run on the host, and those of integers on the card", () => {
  for (const [dtype, place] of [
    ["float32", "reference"],
    ["float16", "reference"],
    ["int32", "cuda:0"],
  ]) {
    const inputs = { x: tensor([2], [7, -7], dtype), y: tensor([2], [-3, 3], dtype) };
    const graph = coreGraph(inputs, (b, { x, y }) => [b.map("fmod", x, y), b.map("mod", x, y)]);
    const backend = backendOn(device);
    const { outputs, layers } = runGraph(graph, inputs, { backend });
    backend.dispose();
    assert.deepEqual(outputs.flatMap(valuesOf), [1, -1, -2, 2]);
    assert.deepEqual([...new Set(layers.map((layer) => layer.device))], [place]);
  }
});
