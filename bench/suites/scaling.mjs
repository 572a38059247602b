import { availableParallelism } from "node:os";
import { measureFmaPeak } from "../fma-peak.mjs";
import { median, table } from "../support/measure.mjs";
import { prepare, runRound } from "../support/race.mjs";
import { corpusCase } from "../support/sources.mjs";

export default async function scaling({ seconds, rounds }) {
  const testCase = corpusCase("onnx/body25", [[1, 3, 368, 656]]);
  const files = await prepare(testCase);
  const counts = [];
  for (let threads = 1; threads <= availableParallelism(); threads *= 2) counts.push({ threads, times: [], peaks: [] });
  for (let round = 0; round < rounds; round++) {
    for (const { threads, times, peaks } of counts) {
      times.push((await runRound("kiln", files.kiln, testCase, { threads, seconds })).medianMs);
      peaks.push(await measureFmaPeak(threads));
    }
  }
  const row = table("Threads", `${testCase.label}, ms`, "Over one thread", "A bare FMA loop, over one thread");
  const [single] = counts;
  for (const { threads, times, peaks } of counts)
    row(threads, median(times), median(single.times) / median(times), median(peaks) / median(single.peaks));
}
