import { buildPlan, createEngine, loadModel } from "../../dist/index.js";
import { corePlan } from "../../test/support/core.mjs";
import { randomTensor } from "../../test/support/tensors.mjs";
import { bareNode, median, runProgram, table, timeCalls } from "../support/measure.mjs";
import { openVinoCommand, prepare, runRound } from "../support/race.mjs";
import { corpusCase } from "../support/sources.mjs";

const NETWORKS = [
  ["onnx/body25", [1, 3, 256, 256]],
  ["onnx/resnet50", [1, 3, 224, 224]],
  ["onnx/yolov8n", [1, 3, 640, 640]],
  ["onnx/mobilenetv2", [1, 3, 224, 224]],
];

async function firstResults({ rounds, threads, only }) {
  const node = await bareNode(1);
  console.log(
    "To the first result: ours from the plan's file, OpenVINO's from its model in memory, both with the library loaded.",
    "Our memory is the peak above Node's own.\n",
  );
  const row = table(
    "Model, input",
    "Ours, ms",
    "OpenVINO",
    "Ratio",
    "Our import, ms",
    "Ratio with it",
    "Ours, MB",
    "lowMemory",
    "OpenVINO",
  );
  for (const [name, shape] of NETWORKS.filter(([name]) => name.includes(only))) {
    const testCase = corpusCase(name, [shape]);
    const files = await prepare(testCase, ["openvino"]);
    const once = openVinoCommand(files.openvino, testCase, threads, ["--iterations", "1", "--warmup", "0"]);
    const ours = (lowMemory) => runRound("kiln", files.kiln, testCase, { threads, seconds: 0, lowMemory });
    const [our, their] = [[], []];
    for (let round = 0; round < rounds; round++) {
      our.push(await ours());
      const { compileMs, medianMs } = JSON.parse((await runProgram(once)).stdout);
      their.push(compileMs + medianMs);
    }
    const memory = [await ours(), await ours(true)].map(({ peakMb }) => peakMb - node.peakMb);
    memory.push((await runProgram(once, { watchMemory: true })).peakMb);
    const [peer, own] = [median(their), median(our.map(({ firstMs, importMs }) => firstMs - importMs))];
    const [importing, whole] = ["importMs", "firstMs"].map((field) => median(our.map((round) => round[field])));
    row(testCase.label, own, peer, peer / own, importing, peer / whole, ...memory);
  }
}

/** What the first run at a size costs beyond the later ones. */
async function newShapeMs(name, threads) {
  const { model, weights, inputs } = corpusCase(name);
  const square = (size) => [1, 3, size, size];
  const profiles = [{ [inputs[0].name]: { min: square(32), opt: square(128), max: square(320) } }];
  const engine = await createEngine(await buildPlan(await loadModel(model, { weights }), { profiles }), {
    device: "cpu",
    threads,
  });
  const extras = [];
  for (const size of [128, 64, 96, 160, 32, 192]) {
    const feed = { [inputs[0].name]: randomTensor(square(size)) };
    const start = performance.now();
    await engine.run(feed);
    const first = performance.now() - start;
    extras.push(first - (await timeCalls(() => engine.run(feed), 0.1)));
  }
  engine.dispose();
  return [median(extras.slice(1)), Math.max(...extras.slice(1))];
}

export default async function latency(options) {
  await firstResults(options);
  console.log();
  const row = table("A new shape in the profile", "Extra ms, median of 5", "Worst");
  for (const name of ["onnx/body25", "onnx/yolov8n"]) row(name, ...(await newShapeMs(name, options.threads)));

  const x = randomTensor([1, 16]);
  const engine = await createEngine(
    corePlan({ x }, (b, values) => b.map("relu", values.x)),
    { device: "cpu", threads: options.threads },
  );
  console.log(`\nOne run of a one-node model: ${(1000 * (await timeCalls(() => engine.run({ x }), 1))).toFixed(1)} us`);
  engine.dispose();
}
