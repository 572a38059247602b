import { integerRange } from "../../../base/dtype.js";
import type { CoreNode, Value } from "../../../graph/graph.js";
import { dequantizeByArithmetic, quantizeByArithmetic } from "../../stand-ins.js";
import type { OnnxRaiser, Rules } from "./raiser.js";

/** The one node for 8-bit levels and float32 scales that vary along at most one axis. */
function linear(op: string, { inputs: [x, ...parameters] }: CoreNode, r: OnnxRaiser): Value | undefined {
  const [scale, zeroPoint] = parameters;
  const varying = parameters.flatMap(({ shape }) =>
    shape.flatMap((size, i) => (size === 1 ? [] : i + x.shape.length - shape.length)),
  );
  const [axis, ...others] = new Set(varying);
  if (
    others.length > 0 ||
    scale.dtype !== "float32" ||
    !zeroPoint.dtype.endsWith("int8") ||
    (axis !== undefined && r.opset < 13)
  )
    return undefined;
  const shaped = parameters.map((parameter) => {
    const isSingle = parameter.shape.every((size) => size === 1);
    if (axis === undefined || !isSingle) return r.reshaped(parameter, isSingle ? [] : [x.shape[axis]]);
    return r.add("Expand", [r.reshaped(parameter, []), [x.shape[axis]]]);
  });
  return r.add(op, [x, ...shaped], { axis });
}

export const QUANTIZATION: Rules = {
  quantize(node, r) {
    const [lowest, highest] = integerRange(node.inputs[2].dtype).map(Number);
    const { low = lowest, high = highest } = node.attrs;
    const direct = low === lowest && high === highest ? linear("QuantizeLinear", node, r) : undefined;
    return direct ?? r.standIn(node, (b) => quantizeByArithmetic(b, node));
  },
  dequantize: (node, r) =>
    linear("DequantizeLinear", node, r) ?? r.standIn(node, (b) => dequantizeByArithmetic(b, node)),
};
