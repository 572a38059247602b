import assert from "node:assert/strict";
import { test } from "node:test";
import { KeptBoxes } from "../../dist/ops/detection/kept-boxes.js";
import { seededRandom } from "../support/tensors.mjs";

const next = seededRandom(1);
const pick = (list) => list[Math.floor(next() * list.length)];
const boxFrom = (corner, size) => {
  const [x, y] = [corner(), corner()];
  return [x, y, x + size(), y + size()];
};

// biome-ignore format: a kind of box to a line
const DRAWS = {
  unit: () => boxFrom(next, () => next() / 2),
  "pixels, on both sides of zero": () => boxFrom(() => 200 * next() - 100, () => 150 * next()),
  "on a grid, so that overlaps equal thresholds": () => boxFrom(() => pick([0, 1, 2, 3]), () => pick([0, 1, 2, 4])),
  "of any scale": () => boxFrom(() => 10 ** (8 * next() - 4), () => 10 ** (12 * next() - 6)),
  "far from zero": () => boxFrom(() => 1e12 + 1e6 * next(), () => 1e6 * next()),
  "inverted or not finite": () => boxFrom(next, () => pick([next(), next(), -next(), Infinity, Number.NaN, 3e38])),
};

test("the search for near boxes misses none that reaches the threshold", () => {
  for (const [name, draw] of Object.entries(DRAWS)) {
    let reached = 0;
    for (const extent of [0, 1]) {
      const kept = new KeptBoxes(100, extent);
      for (const threshold of [1e-9, 0.25, 0.5, 0.7, 1]) {
        for (kept.size = 0; kept.size < 100; ) {
          const box = Float32Array.from(draw());
          const near = new Set();
          for (let at = kept.nextNear(box, threshold, 0); at < kept.size; at = kept.nextNear(box, threshold, at + 1))
            near.add(at);
          for (let other = 0; other < kept.size; other++) {
            if (!(kept.overlap(box, other) >= threshold)) continue;
            reached++;
            assert.ok(near.has(other), `${name}: ${box} at ${threshold}`);
          }
          kept.add(box);
        }
      }
    }
    assert.ok(reached > 100, name);
  }
});
