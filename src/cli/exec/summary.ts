/** trtexec's trace and performance summary. */
import { figure, say, warn } from "./output.js";
import type { Settings } from "./settings.js";
import type { Sample, Trace } from "./timing.js";

export interface Statistics {
  readonly min: number;
  readonly max: number;
  readonly mean: number;
  readonly median: number;
  readonly percentiles: Record<string, number>;
}

const latencyOf = ({ uploadMs, computeMs, downloadMs }: Sample): number => uploadMs + computeMs + downloadMs;

/** Runs wait for their results, so what stands for the enqueue time is the host's time around transfers and compute. */
const enqueueOf = (sample: Sample): number => Math.max(0, sample.endMs - sample.startMs - latencyOf(sample));

const ROWS = [
  ["Latency", "latencyMs", latencyOf],
  ["Enqueue Time", "enqueueMs", enqueueOf],
  ["H2D Latency", "h2dMs", (sample: Sample): number => sample.uploadMs],
  ["GPU Compute Time", "computeMs", (sample: Sample): number => sample.computeMs],
  ["D2H Latency", "d2hMs", (sample: Sample): number => sample.downloadMs],
] as const;

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

export function statisticsOf(values: readonly number[], percentiles: readonly number[] = []): Statistics {
  const sorted = Float64Array.from(values).sort();
  const last = sorted.length - 1;
  const percentile = (p: number): number => sorted[Math.max(0, last - Math.floor(((100 - p) * sorted.length) / 100))];
  return {
    min: sorted[0],
    max: sorted[last],
    mean: sum(values) / values.length,
    median: (sorted[Math.floor(last / 2)] + sorted[Math.ceil(last / 2)]) / 2,
    percentiles: Object.fromEntries(percentiles.map((p) => [p, percentile(p)])),
  };
}

function printTrace({ samples }: Trace, runs: number): void {
  say("", "=== Trace details ===", `Trace averages of ${runs} runs:`);
  for (let start = 0; start + runs <= samples.length; start += runs) {
    const mean = (of: (sample: Sample) => number): string =>
      figure(sum(samples.slice(start, start + runs).map(of)) / runs);
    const compute = mean((sample) => sample.computeMs);
    say(
      `Average on ${runs} runs - GPU latency: ${compute} ms - Host latency: ${mean(latencyOf)} ms (enqueue ${mean(enqueueOf)} ms)`,
    );
  }
}

/** Prints the trace and the summary, and gives the summary's figures. `batch` is the number of images in a run. */
export function summarize(trace: Trace, settings: Settings, batch: number, device: string): Record<string, unknown> {
  const { samples, warmUps } = trace;
  const { percentiles, timing } = settings;
  const wallSeconds = (samples.reduce((end, { endMs }) => Math.max(end, endMs), 0) - samples[0].startMs) / 1000;
  say(
    `Warmup completed ${warmUps} queries over ${figure(timing.warmUpMs)} ms`,
    `Timing trace has ${samples.length} queries over ${figure(wallSeconds)} s`,
  );
  printTrace(trace, settings.averagedRuns);

  const imagesPerSecond = (batch * samples.length) / wallSeconds;
  const throughput = settings.batch ? imagesPerSecond : samples.length / wallSeconds;
  say("", "=== Performance summary ===", `Throughput: ${figure(throughput)} qps`);
  const rows = ROWS.map(([label, key, of]) => {
    const statistics = statisticsOf(samples.map(of), percentiles);
    const parts = [
      ...(["min", "max", "mean", "median"] as const).map((name) => `${name} = ${figure(statistics[name])} ms`),
      ...percentiles.map((p) => `percentile(${p}%) = ${figure(statistics.percentiles[p])} ms`),
    ];
    say(`${label}: ${parts.join(", ")}`);
    return [key, statistics] as const;
  });
  const times = Object.fromEntries(rows);
  say(
    `Total Host Walltime: ${figure(wallSeconds)} s`,
    `Total GPU Compute Time: ${figure((times.computeMs.mean * samples.length) / 1000)} s`,
    `Images per second: ${figure(imagesPerSecond)} (batch ${batch})`,
  );
  if (!device.startsWith("cuda")) say(`The rows keep trtexec's names: "GPU" here is the ${device} device.`);
  else if (Math.max(times.h2dMs.median, times.d2hMs.median) >= times.computeMs.median)
    warn("A transfer takes as long as the compute. --noDataTransfers times the compute alone.");
  if (timing.streams > 1)
    warn("Several streams share the device, which lengthens their latencies. Go by the throughput.");
  return { queries: samples.length, wallSeconds, throughput, imagesPerSecond, ...times };
}

/** The entries of `--exportTimes`. Transfers and compute are laid end to end, after the host's own time. */
export function timesForExport({ samples }: Trace): Record<string, number>[] {
  return samples.map((sample) => {
    const { startMs, uploadMs, computeMs, downloadMs } = sample;
    const endEnqMs = startMs + enqueueOf(sample);
    const [endH2dMs, endComputeMs] = [endEnqMs + uploadMs, endEnqMs + uploadMs + computeMs];
    return {
      startEnqMs: startMs,
      endEnqMs,
      startH2dMs: endEnqMs,
      endH2dMs,
      startComputeMs: endH2dMs,
      endComputeMs,
      startD2hMs: endComputeMs,
      endD2hMs: endComputeMs + downloadMs,
      h2dMs: uploadMs,
      computeMs,
      d2hMs: downloadMs,
      latencyMs: latencyOf(sample),
    };
  });
}
