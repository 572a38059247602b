import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { leastInOrder, rising } from "../../dist/ops/ordering.js";

test("the least few positions are those of a full stable sort, with NaN last", () => {
  const values = fc.array(fc.constantFrom(-1, 0, 1, 2.5, 7, Number.NaN, Number.NEGATIVE_INFINITY), { maxLength: 40 });
  const agrees = (list, pick) => {
    const wanted = pick % (list.length + 1);
    const key = (at) => (Number.isNaN(list[at]) ? 100 : Math.max(-100, list[at]));
    const sorted = [...list.keys()].sort((a, b) => key(a) - key(b));
    const found = leastInOrder(list.length, wanted, (a, b) => rising(list[a], list[b]) || a - b);
    assert.deepEqual([...found], sorted.slice(0, wanted));
  };
  fc.assert(fc.property(values, fc.nat(), agrees), { seed: 1, numRuns: 300 });
});
