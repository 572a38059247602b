import assert from "node:assert/strict";
import { test } from "node:test";
import { Ranking } from "../../dist/ops/detection/suppression.js";
import { seededRandom } from "../support/tensors.mjs";

test("a ranking that is asked for its best few gives those of a full sort", () => {
  const [count, next] = [1280, seededRandom(1)];
  const draws = {
    spread: next,
    tied: () => Math.floor(4 * next()) / 4,
    "mostly failing": () => (next() < 0.1 ? next() : next() < 0.5 ? Number.NaN : -1),
    "high only where it is sampled": (_, id) => (id % 5 === 0 ? 1 : 0) + next(),
  };
  for (const [name, draw] of Object.entries(draws)) {
    const scores = Float32Array.from({ length: count }, draw);
    const sorted = [...scores.keys()].filter((id) => scores[id] > -1).sort((a, b) => scores[b] - scores[a] || a - b);
    for (const most of [1, 40, 300, 639]) {
      const ranking = new Ranking();
      ranking.fill(scores, 0, count, 1, -1, most);
      const taken = Array.from({ length: Math.min(most, ranking.size) }, () => ranking.take());
      assert.deepEqual(taken, sorted.slice(0, most), `${name}, ${most}`);
    }
  }
});
