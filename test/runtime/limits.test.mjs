import assert from "node:assert/strict";
import { test } from "node:test";
import { setLimits } from "../../dist/index.js";
import { buildLoop } from "../../dist/ops/composite/control.js";
import { filled } from "../../dist/ops/composite/shapes.js";
import { runReference } from "../support/core.mjs";
import { tensor } from "../support/tensors.mjs";

test("the trips of nested loops count together", () => {
  setLimits({ loopTrips: 50 });
  const nest = (b, x, depth) => {
    if (depth === 0) return b.add(x, 1);
    const body = (inner, _trip, [value]) => ({ carried: [nest(inner, value, depth - 1)], stacked: [] });
    return buildLoop(b, { trips: b.scalar(6, "int64"), carried: [x], body }).carried[0];
  };
  const run = (depth) => runReference({ x: tensor([], [0]) }, (b, { x }) => nest(b, x, depth))[0].data[0];
  assert.equal(run(2), 36);
  assert.throws(() => run(3), { code: "LIMIT_EXCEEDED", message: /loopTrips/ });
});

test("a gigabyte constant that the build did not fold is refused at the run too", () => {
  const total = (b) => b.reduce("sum", filled(b, [2 ** 28], 1, "float32"), [0]);
  assert.throws(() => runReference({}, total), { code: "LIMIT_EXCEEDED", message: /foldedBytes/ });
});

const tiny = { x: tensor([], [1]) };
const spread = (b, x, size) => b.op("expand", [b.reshape(x, [1, 1])], { shape: [size, size] });

test("tensors that each fit their limit are refused where too many are alive at once", () => {
  const many = (b, { x }) => Array.from({ length: 8 }, (_, i) => spread(b, b.add(x, i), 10_000));
  assert.throws(() => runReference(tiny, many), { code: "LIMIT_EXCEEDED", message: /runBytes/ });
});

test("a product of two spread numbers is refused before it starts", () => {
  const square = (b, { x }) =>
    b.op("matmul", [spread(b, x, 4000), spread(b, x, 4000)], { transposeA: false, transposeB: false });
  assert.throws(() => runReference(tiny, square), {
    code: "LIMIT_EXCEEDED",
    message: /is 128\d{9}, past the runOperations/,
  });
});

test("a run's memory counts only what is alive, and its inputs earn more", (t) => {
  t.after(() => setLimits({ runBytes: 2 ** 29 }));
  setLimits({ runBytes: 100_000 });
  const chain =
    (size) =>
    (b, { x }) => {
      let value = spread(b, b.reduce("sum", x, [0]), size);
      for (let step = 0; step < 20; step++) value = b.map("sin", value);
      return value;
    };
  assert.equal(runReference({ x: tensor([1], [1]) }, chain(100))[0].data.length, 100 * 100);
  assert.throws(() => runReference({ x: tensor([1], [1]) }, chain(200)), { message: /runBytes/ });
  const larger = { x: tensor([1000], new Array(1000).fill(1)) };
  assert.equal(runReference(larger, chain(200))[0].data.length, 200 * 200);
});

test("a loop's trips add up in work, and its stacked results in memory", (t) => {
  t.after(() => setLimits({ runBytes: 2 ** 29, runOperations: 2 ** 35 }));
  const loop =
    (trips, stacks) =>
    (b, { x }) => {
      const body = (inner, _trip, [value]) => {
        const next = inner.map("sin", value);
        return { carried: [next], stacked: stacks ? [next] : [] };
      };
      const { carried, stacked } = buildLoop(b, {
        trips: b.scalar(trips, "int64"),
        carried: [spread(b, x, 100)],
        body,
      });
      return [...carried, ...stacked];
    };
  setLimits({ runBytes: 400_000, runOperations: 300_000 });
  assert.equal(runReference(tiny, loop(20, false))[0].data.length, 100 * 100);
  assert.throws(() => runReference(tiny, loop(40, false)), { message: /runOperations/ });
  assert.throws(() => runReference(tiny, loop(20, true)), { message: /runBytes/ });
});

test("narrow types count as floats, and a result of unknown size as the largest that it could be", () => {
  const bytes = (b, { x }) => spread(b, b.cast(x, "uint8"), 15_000);
  assert.throws(() => runReference(tiny, bytes), { message: /runBytes/ });
  const found = (b, { x }) => b.op("nonZero", [spread(b, x, 6000)], { count: b.freshSymbol() });
  assert.throws(() => runReference(tiny, found), { message: /runBytes/ });
});
