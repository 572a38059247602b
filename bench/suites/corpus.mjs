import { KilnError } from "../../dist/index.js";
import { table } from "../support/measure.mjs";
import { race } from "../support/race.mjs";
import { corpusCase, networkNames } from "../support/sources.mjs";

export default async function corpus(options) {
  const row = table("Model, input", "Ours, ms", "OpenVINO", "onnxruntime", "Ratio", "% on the reference");
  for (const name of networkNames().filter((each) => new RegExp(options.only).test(each))) {
    const testCase = corpusCase(name);
    try {
      const { ms, ratio, referenceShare } = await race(testCase, ["openvino", "onnxruntime-node"], options);
      row(testCase.label, ms.kiln, ms.openvino, ms["onnxruntime-node"], ratio, 100 * referenceShare);
    } catch (error) {
      if (!(error instanceof KilnError)) throw error;
      row(testCase.label, `refused: ${error.problem}`);
    }
  }
}
