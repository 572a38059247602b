/** One small model for each operation and mode. */
import { elementTypeNamed } from "../../dist/formats/openvino/element-types.js";
import { IrNet } from "../support/ir.mjs";
import { randomTensor, tensor, valuesOf } from "../support/tensors.mjs";

// A layer's inputs. Plain numbers and lists are i64 constants.
const data = (shape, low = -2, high = 2, type = "f32") => ({ shape, low, high, type });
const weights = (shape, low = -1, high = 1) => ({ ...data(shape, low, high), isConstant: true });
const given = (shape, values, type = "f32") => ({ shape, values, type });
const fixed = (shape, values, type = "f32") => ({ shape, values, type, isConstant: true });
const scalar = (value, type) => fixed([], [value], type);
const floats = (...values) => fixed([values.length], values);
const bools = (shape) => data(shape, 0, 2, "boolean");
const ints = (shape, low = -9, high = 9) => data(shape, low, high, "i32");
const image = data([2, 4, 7, 6]);

/** `[op, inputs, attributes, outputs]` */
const TABLE = [];
const add = (...row) => TABLE.push(row);
const each = (words, visit) => {
  for (const word of words.split(" ")) visit(word);
};

each("Add Subtract Multiply Divide Mod FloorMod Maximum Minimum SquaredDifference", (op) => {
  add(op, [data([2, 3, 4]), data([3, 1], 0.5, 2)]);
  add(
    op,
    [ints([3, 8]), fixed([8], [1, 2, 3, 4, -1, -2, -3, -4], "i32")],
    op === "Divide" ? { m_pythondiv: false } : {},
  );
});
add("Power", [data([2, 3], 0.1, 2), data([3])]);
each("Equal NotEqual Less LessEqual Greater GreaterEqual", (op) => add(op, [ints([4, 5], 0, 3), ints([5], 0, 3)]));
each("LogicalAnd LogicalOr LogicalXor Xor", (op) => add(op, [bools([4, 5]), bools([5])]));
each("BitwiseAnd-13 BitwiseOr-13 BitwiseXor-13 BitwiseLeftShift-15 BitwiseRightShift-15", (op) =>
  add(op, [ints([9]), ints([9], 0, 6)]),
);
add("BitwiseNot-13", [ints([9])]);
add("LogicalNot", [bools([9])]);
add("Select", [bools([2, 3]), data([2, 3]), data([3])]);
each("IsFinite-10 IsInf-10 IsNaN-10", (op) => add(op, [given([4], [1, Infinity, -Infinity, Number.NaN])]));
add("IsInf-10", [given([3], [1, Infinity, -Infinity])], { detect_negative: false, detect_positive: true });
each("Abs Negative Sign Floor Ceiling Exp Erf Sin Cos Atan Sinh Cosh Tanh Asinh-4 ReLU Sigmoid", (op) =>
  add(op, [data([9])]),
);
each("HSigmoid-5 HSwish-4 Swish-4 Mish-4 SoftPlus-4 SoftSign-9 Gelu-2 Identity-16", (op) =>
  add(op, [data([9], -4, 4)]),
);
each("Sqrt Log Tan Asin Acos Atanh-4", (op) => add(op, [data([9], 0.1, 0.9)]));
add("Acosh-4", [data([9], 1, 4)]);
each("half_to_even half_away_from_zero", (mode) =>
  add("Round-5", [given([6], [-2.5, -1.5, -0.4, 0.5, 2.5, 2.7])], { mode }),
);
add("Gelu-7", [data([9])], { approximation_mode: "TANH" });
add("Swish-4", [data([9]), scalar(1.7)]);
add("PReLU", [data([2, 3, 3]), weights([3])]);
add("PReLU", [data([2, 3, 4]), weights([4])]);
add("Clamp", [data([9])], { min: -0.5, max: 1 });
add("Clamp", [ints([9])], { min: -2.5, max: 3.5 });
add("Elu", [data([9])], { alpha: 0.7 });
add("Selu", [data([9]), floats(1.6), floats(1.05)]);
add("HardSigmoid", [data([9], -4, 4), scalar(0.2), scalar(0.5)]);
add("Convert", [data([9], -9, 9)], { destination_type: "i32" });
add("ConvertLike", [ints([9]), scalar(0)]);
add("FakeQuantize", [data([2, 3, 5]), weights([3, 1], -1.5, -1), scalar(1.3), scalar(-4), weights([3, 1], 1, 2)], {
  levels: 16,
});
each("f8e4m3 f8e5m2", (destination_type) =>
  add("FakeConvert-13", [data([16]), scalar(3), scalar(0.5)], { destination_type }),
);

const window = { strides: [2, 1], dilations: [1, 2], pads_begin: [1, 0], pads_end: [2, 1] };
each("explicit valid same_upper same_lower", (auto_pad) => {
  const attrs = { ...window, auto_pad };
  add("Convolution", [image, weights([3, 4, 2, 2])], attrs);
  add("GroupConvolution", [image, weights([2, 3, 2, 3, 2])], attrs);
  add("ConvolutionBackpropData", [image, weights([4, 3, 3, 2])], { ...attrs, output_padding: [1, 0] });
  if (auto_pad.startsWith("same"))
    add("GroupConvolutionBackpropData", [image, weights([2, 2, 3, 3, 2]), [14, 7]], attrs);
  const pooling = { kernel: [3, 2], strides: [2, 2], pads_begin: [1, 0], pads_end: [1, 1], auto_pad };
  each("floor ceil", (rounding_type) => {
    add("MaxPool", [image], { ...pooling, rounding_type });
    for (const excludes of [true, false])
      add("AvgPool", [data([1, 2, 8, 7])], { ...pooling, rounding_type, "exclude-pad": excludes });
  });
});
add("ConvolutionBackpropData", [image, weights([4, 3, 3, 2]), [13, 7]], {
  ...window,
  auto_pad: "explicit",
  pads_end: [1, 1],
});
add(
  "BinaryConvolution",
  [
    given(
      [1, 8, 3, 3],
      Array.from({ length: 72 }, (_, i) => (i * i) % 3),
    ),
    fixed([2, 8, 2, 2], Uint8Array.of(9, 77, 200, 3, 255, 18, 90, 161), "u1"),
  ],
  {
    ...{
      strides: [1, 1],
      dilations: [1, 1],
      pads_begin: [1, 1],
      pads_end: [1, 1],
      mode: "xnor-popcount",
      pad_value: 1,
    },
  },
);
const unpadded = { kernel: [3, 3], strides: [2, 2], pads_begin: [0, 0], pads_end: [0, 0] };
add("AvgPool", [image], { ...unpadded, rounding_type: "ceil", "exclude-pad": false });
for (const op of ["MaxPool-14", "AvgPool-14"]) {
  const attrs = { kernel: [3, 2], strides: [2, 2], pads_begin: [1, 1], pads_end: [1, 1], rounding_type: "ceil_torch" };
  add(
    op,
    [data([1, 2, 6, 5])],
    { ...attrs, ...(op[0] === "M" ? { dilations: [1, 1], axis: 2 } : { "exclude-pad": false }) },
    op[0] === "M" ? 2 : 1,
  );
}
for (const axis of [0, 2])
  add("MaxPool-8", [image], { ...unpadded, dilations: [2, 1], axis, index_element_type: "i32" }, 2);
add("AdaptiveAvgPool-8", [image, [3, 2]]);
add("AdaptiveMaxPool-8", [image, [3, 4]], { index_element_type: "i32" });
add("MatMul", [data([2, 1, 4, 3]), data([3, 5, 4])], { transpose_a: true, transpose_b: true });
add("MatMul", [data([4]), data([2, 4, 3])]);
for (const bilinear_interpolation_pad of [true, false]) {
  const attrs = {
    strides: [1, 1],
    dilations: [1, 1],
    pads_begin: [1, 1],
    pads_end: [0, 0],
    group: 2,
    deformable_group: 2,
  };
  add("DeformableConvolution-8", [image, data([2, 16, 7, 6]), weights([2, 2, 2, 2]), data([2, 8, 7, 6])], {
    ...attrs,
    bilinear_interpolation_pad,
  });
}

each("nearest linear cubic", (mode) => {
  for (const align_corners of [0, 1]) add("Interpolate", [image, [12, 4]], { axes: [2, 3], mode, align_corners });
});
each("nearest linear linear_onnx cubic", (mode) =>
  each(
    "half_pixel pytorch_half_pixel asymmetric tf_half_pixel_for_nn align_corners",
    (coordinate_transformation_mode) => {
      const attrs = { mode, coordinate_transformation_mode };
      add("Interpolate-11", [data([1, 2, 7, 6]), floats(1.7, 0.7), [2, 3]], {
        ...attrs,
        shape_calculation_mode: "scales",
      });
      add("Interpolate-4", [data([1, 2, 7, 6]), [4, 11], floats(4 / 7, 11 / 6), [2, 3]], {
        ...attrs,
        shape_calculation_mode: "sizes",
      });
    },
  ),
);
each("round_prefer_ceil floor ceil simple", (nearest_mode) =>
  add("Interpolate-11", [image, [14, 3], [2, 3]], {
    mode: "nearest",
    nearest_mode,
    coordinate_transformation_mode: "asymmetric",
    shape_calculation_mode: "sizes",
  }),
);
each("bilinear_pillow bicubic_pillow", (mode) =>
  add("Interpolate-11", [image, [3, 4], [2, 3]], {
    mode,
    antialias: true,
    cube_coeff: -0.5,
    shape_calculation_mode: "sizes",
  }),
);
add("Interpolate-11", [image, [9, 9], [2, 3]], {
  mode: "linear_onnx",
  pads_begin: [0, 0, 1, 0],
  pads_end: [0, 0, 0, 2],
  shape_calculation_mode: "sizes",
});
each("bilinear bicubic nearest", (mode) =>
  each("zeros border reflection", (padding_mode) =>
    add("GridSample-9", [image, data([2, 3, 3, 2], -1.3, 1.3)], {
      mode,
      padding_mode,
      align_corners: mode === "nearest",
    }),
  ),
);

const statistics = [weights([4]), weights([4]), weights([4]), weights([4], 0.5, 1)];
add("BatchNormInference-5", [image, ...statistics], { epsilon: 0.1 });
add("BatchNormInference", [...statistics.slice(0, 2), image, ...statistics.slice(2)], { epsilon: 0.1 });
for (const across_channels of [true, false])
  add("MVN-2", [image], { eps: 0.1, across_channels, normalize_variance: true });
each("INSIDE_SQRT OUTSIDE_SQRT", (eps_mode) =>
  add("MVN-6", [image, [-1, 2]], { eps: 0.1, eps_mode, normalize_variance: true }),
);
add("GroupNormalization-12", [image, weights([4]), weights([4])], { num_groups: 2, epsilon: 0.1 });
each("add max", (eps_mode) => add("NormalizeL2", [image, [1]], { eps: 3, eps_mode }));
add("GRN", [image], { bias: 0.3 });
for (const axes of [[1], [2, 3]]) add("LRN", [image, axes], { alpha: 0.9, beta: 0.75, bias: 2, size: 3 });
each("SoftMax-8 LogSoftmax-5", (op) => add(op, [image], { axis: -2 }));
each("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1-4 ReduceL2-4", (op) =>
  add(op, [data([2, 3, 4]), [-1, 0]], { keep_dims: op.length % 2 === 0 }),
);
each("ReduceLogicalAnd ReduceLogicalOr", (op) => add(op, [bools([9, 2]), 1], { keep_dims: false }));
add("CumSum-3", [data([3, 4]), -1], { exclusive: true, reverse: true });
each("value index", (sort) =>
  add("TopK-11", [data([2, 7, 2]), 3], { axis: 1, mode: "min", sort, index_element_type: "i32" }, 2),
);

add("ShapeOf-3", [image], { output_type: "i32" });
add("Reshape", [image, [0, -1, 3]], { special_zero: true });
add("Squeeze", [data([1, 3, 1, 2])]);
add("Squeeze-15", [data([1, 3, 1]), [1, 2]], { allow_axis_skip: true });
add("Unsqueeze", [data([2, 3]), [-1, 0]]);
add("Broadcast-3", [data([3, 1]), [2, 1, 4]], { mode: "bidirectional" });
add("Broadcast", [data([3]), [2, 3, 4], [1]], { mode: "explicit" });
add("Tile", [data([2, 3]), [2, 1, 2]]);
add("Range-4", [given([], [7]), scalar(1), scalar(-1.5)], { output_type: "f32" });
add("OneHot", [ints([2, 3], -1, 5), 4, scalar(5), scalar(-1)], { axis: 1 });
add("OneHot-16", [ints([6], -4, 4), 4, scalar(1), scalar(0)], { axis: -1, negative_indices_mode: "normalize" });
add("Eye-9", [3, 4, given([], [1], "i32"), [2]], { output_type: "f32" });
add("Transpose", [data([2, 3, 4]), [2, 0, 1]]);
add("Concat", [data([2, 3]), data([2, 1])], { axis: -1 });
add("Split", [image, -1], { num_splits: 3 }, 3);
add("VariadicSplit", [image, 2, [2, -1, 1]], {}, 3);
add("Slice-8", [image, [-1, 1], [-99, 99], [-2, 3], [3, -2]]);
add("Slice-8", [image, [-99], [-99], [-1], [3]]);
add("StridedSlice", [image, [0, -99], [1, -99], [1, -1]], { begin_mask: "0,0", end_mask: "0,0" });
const masks = (begin, end, added, shrunk, ellipsis) => ({
  begin_mask: begin,
  end_mask: end,
  new_axis_mask: added,
  shrink_axis_mask: shrunk,
  ellipsis_mask: ellipsis,
});
add(
  "StridedSlice",
  [image, [1, 0, 0, 4], [2, 0, 0, 1], [1, 1, 1, -2]],
  masks([0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]),
);
add("StridedSlice", [image, [0, -1], [1, 0], [1, 1]], masks([1, 0], [1, 0], [0, 0], [0, 1], [0, 0]));
each("constant edge reflect symmetric", (pad_mode) =>
  add("Pad-12", [data([3, 4]), [1, -1], [2, 2], scalar(7)], { pad_mode }),
);
add("Reverse", [data([2, 3, 4]), [0, 2]], { mode: "index" });
add("Roll-7", [data([3, 4]), [-1, 6], [0, 1]]);
each("blocks_first depth_first", (mode) => {
  add("DepthToSpace", [data([1, 8, 2, 3])], { mode, block_size: 2 });
  add("SpaceToDepth", [data([1, 2, 4, 6])], { mode, block_size: 2 });
});
add("SpaceToBatch-2", [image, [1, 1, 2, 3], [0, 0, 1, 2], [0, 0, 0, 1]]);
add("BatchToSpace-2", [data([12, 2, 3, 2]), [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2]]);
add("ShuffleChannels-3", [data([2, 6, 2])], { axis: 1, group: 2 });
each("valid same_upper same_lower", (auto_pad) =>
  add("ExtractImagePatches-3", [image], { sizes: [2, 3], strides: [2, 2], rates: [2, 1], auto_pad }),
);
add("Col2Im-15", [data([2, 8, 12]), [4, 5], [2, 2]], {
  strides: [1, 2],
  dilations: [1, 1],
  pads_begin: [1, 0],
  pads_end: [0, 1],
});
each("NV12toRGB-8 NV12toBGR-8 I420toRGB-8 I420toBGR-8", (op) => add(op, [data([1, 6, 4, 1], 0, 255)]));
add("NV12toRGB-8", [data([1, 4, 4, 1], 0, 255), data([1, 2, 2, 2], 0, 255)]);

add("Gather", [image, ints([2, 2], 0, 6), -1]);
add("Gather-8", [data([2, 3, 4]), ints([2, 9], -6, 6), 2], { batch_dims: 1 });
add("GatherElements-6", [data([3, 4]), ints([3, 6], 0, 4)], { axis: 1 });
each("GatherND-5 GatherND-8", (op) => add(op, [data([2, 3, 4, 2]), ints([2, 3, 1], 0, 4)], { batch_dims: 2 }));
add("ScatterUpdate-3", [data([2, 5]), fixed([1, 2], [3, 0], "i32"), data([2, 1, 2]), 1]);
add("ScatterElementsUpdate-3", [data([2, 5]), fixed([2, 2], [3, 0, 1, 4], "i32"), data([2, 2]), 1]);
each("sum prod min max mean", (reduction) => {
  for (const use_init_val of [true, false])
    add("ScatterElementsUpdate-12", [data([2, 4]), ints([2, 4], -3, 3), data([2, 4]), 1], { reduction, use_init_val });
});
add("ScatterNDUpdate-4", [data([3, 2, 2]), fixed([2, 2], [2, 0, 0, 1], "i32"), data([2, 2])]);
each("sub max", (reduction) =>
  add("ScatterNDUpdate-15", [data([3, 2]), ints([4, 1], 0, 3), data([4, 2])], { reduction }),
);
add("SliceScatter-15", [data([3, 5]), data([3, 2]), [4], [1], [-2], [1]]);
add("ReverseSequence", [data([4, 3, 2]), given([3], [4, 1, 3], "i32")], { batch_axis: 1, seq_axis: 0 });
add("NonZero-3", [ints([3, 4], 0, 2)], { output_type: "i32" });
for (const flag of [true, false]) {
  add("Bucketize-3", [ints([12], 0, 6), fixed([3], [1, 3, 4], "i32")], { output_type: "i32", with_right_bound: flag });
  add("SearchSorted-15", [fixed([2, 3], [1, 3, 4, 0, 2, 2], "i32"), ints([2, 6], 0, 6)], { right_mode: flag });
  add("Unique-10", [ints([3, 4], 0, 5)], { sorted: flag, index_element_type: "i32", count_element_type: "i32" }, 4);
  add("CTCGreedyDecoder", [data([8, 2, 3]), given([8, 2], [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1, 0])], {
    ctc_merge_repeated: flag,
  });
  add(
    "CTCGreedyDecoderSeqLen-6",
    [data([2, 8, 3]), given([2], [8, 5], "i32"), scalar(1, "i32")],
    { merge_repeated: flag },
    2,
  );
  add(
    "ScaledDotProductAttention-13",
    [data([2, 2, 3, 4]), data([2, 2, 3, 4]), data([2, 2, 3, 4]), ...(flag ? [] : [data([3, 3]), scalar(0.3)])],
    { causal: flag },
  );
  add("STFT-15", [data([2, 24]), weights([6]), 8, 4], { transpose_frames: flag });
}
add("Einsum-7", [data([2, 3, 4]), data([2, 4, 5])], { equation: "bij,bjk->bki" });
const [table, bag] = [weights([5, 3]), ints([6], 0, 5)];
add("EmbeddingBagPackedSum-3", [table, ints([3, 2], 0, 5), data([3, 2])]);
add("EmbeddingBagPacked-15", [table, ints([3, 2], 0, 5)], { reduction: "mean" });
add("EmbeddingBagOffsetsSum-3", [table, bag, fixed([3], [0, 2, 2], "i32"), scalar(1, "i32"), data([6])]);
add("EmbeddingBagOffsets-15", [table, bag, fixed([3], [0, 2, 2], "i32")], { reduction: "mean" });
add("EmbeddingSegmentsSum-3", [table, bag, fixed([6], [0, 0, 2, 2, 2, 3], "i32"), scalar(4, "i32")]);
each("DFT-7 IDFT-7", (op) => add(op, [data([3, 4, 5, 2]), [2, -3], [6, -1]]));
add("RDFT-9", [data([3, 4, 5]), [1, 2], [3, 4]]);
for (const sizes of [[], [[4, 5]]]) add("IRDFT-9", [data([2, 4, 3, 2]), [1, 2], ...sizes]);

for (const [cell, gates, states, extra] of [
  ["RNN", 1, 1],
  ["GRU", 3, 1],
  ["GRU", 3, 1, { linear_before_reset: true }],
  ["LSTM", 4, 2],
]) {
  const parameters = (...lead) => [
    weights([...lead, gates * 3, 4]),
    weights([...lead, gates * 3, 3]),
    weights([...lead, (extra ? 4 : gates) * 3]),
  ];
  const attrs = {
    hidden_size: 3,
    activations: { RNN: "relu", GRU: "sigmoid,tanh", LSTM: "sigmoid,tanh,tanh" }[cell],
    ...extra,
  };
  add(
    `${cell}Cell-4`,
    [data([2, 4]), ...Array(states).fill(data([2, 3])), ...parameters()],
    { ...attrs, clip: 0.7 },
    states,
  );
  each("reverse bidirectional", (direction) => {
    const count = direction === "reverse" ? 1 : 2;
    const inputs = [
      data([2, 5, 4]),
      ...Array(states).fill(data([2, count, 3])),
      given([2], [5, 3], "i32"),
      ...parameters(count),
    ];
    add(`${cell}Sequence-5`, inputs, { ...attrs, direction }, states + 1);
  });
}

const sizes = [
  [3, 2],
  [30, 40],
];
const priors = { offset: 0.4, flip: true, aspect_ratio: [2, 3], variance: [0.1, 0.1, 0.2, 0.2] };
add("PriorBox", sizes, { ...priors, min_size: [8, 12], max_size: [16, 20], step: 9, clip: true });
add("PriorBox-8", sizes, { ...priors, min_size: 8.5, max_size: 16, min_max_aspect_ratios_order: false });
add("PriorBox", sizes, { ...priors, min_size: [0.2, 0.4], step: -1, scale_all_sizes: false });
add("PriorBox", sizes, { ...priors, fixed_size: [9, 16], density: [2, 1], step: 9 });
add("PriorBoxClustered", sizes, {
  width: [5, 30],
  height: [9, 4],
  clip: true,
  offset: 0.5,
  step: 0,
  step_w: 0,
  step_h: 0,
  variance: priors.variance,
});
const corners = (count, scale = 1) =>
  Array.from({ length: count }, (_, i) => [
    (i % 3) / 8,
    (i % 5) / 11,
    (i % 3) / 8 + 0.3 + (i % 2) / 7,
    (i % 5) / 11 + 0.45,
  ])
    .flat()
    .map((at) => at * scale);
const head = [data([2, 48], -1, 1), data([2, 36], 0, 1), fixed([1, 2, 48], [...corners(12), ...Array(48).fill(0.1)])];
const detection = {
  nms_threshold: 0.4,
  confidence_threshold: 0.3,
  normalized: true,
  top_k: 8,
  code_type: "caffe.PriorBoxParameter.CENTER_SIZE",
};
add("DetectionOutput", head, { ...detection, num_classes: 3, keep_top_k: 5, clip_after_nms: true });
add("DetectionOutput-8", head, {
  ...detection,
  keep_top_k: -1,
  code_type: "caffe.PriorBoxParameter.CORNER",
  background_label_id: -1,
});
add("DetectionOutput-8", head, { ...detection, keep_top_k: 9, decrease_label_id: true, clip_before_nms: true });
add(
  "DetectionOutput-8",
  [
    ...head.map((input) => (input.isConstant ? input : { ...input, shape: input.shape.with(0, 1) })),
    data([1, 24], 0, 1),
    data([1, 48], -1, 1),
  ],
  { ...detection, keep_top_k: 9, objectness_score: 0.3 },
);
const boxes = given([2, 12, 4], [...corners(12), ...corners(12, 2)]);
for (const [op, outputs] of [
  ["NonMaxSuppression-4", 1],
  ["NonMaxSuppression-5", 3],
  ["NonMaxSuppression-9", 3],
]) {
  for (const sort_result_descending of [true, false])
    add(
      op,
      [boxes, data([2, 2, 12], 0, 1), outputs > 1 ? 4 : 2, scalar(0.4), scalar(0.45)],
      { sort_result_descending, box_encoding: "corner", output_type: "i32" },
      outputs,
    );
}
for (const [sort_result_type, sort_result_across_batch, normalized] of [
  ["score", false, true],
  ["score", true, false],
  ["classid", true, true],
]) {
  const attrs = {
    sort_result_type,
    sort_result_across_batch,
    normalized,
    score_threshold: 0.2,
    nms_top_k: 9,
    keep_top_k: 7,
    background_class: 1,
    output_type: "i32",
  };
  add("MulticlassNms-9", [boxes, data([2, 3, 12], 0, 1)], { ...attrs, iou_threshold: 0.5, nms_eta: 1 }, 3);
  add(
    "MatrixNms-8",
    [boxes, data([2, 3, 12], 0, 1)],
    { ...attrs, decay_function: normalized ? "linear" : "gaussian", gaussian_sigma: 2, post_threshold: 0.3 },
    3,
  );
}
const rpn = {
  base_size: 8,
  pre_nms_topn: 40,
  post_nms_topn: 9,
  nms_thresh: 0.6,
  feat_stride: 8,
  min_size: 2,
  ratio: [0.5, 2],
  scale: [2],
};
for (const framework of ["", "tensorflow"])
  add(
    "Proposal-4",
    [data([1, 4, 4, 5], 0, 1), data([1, 8, 4, 5], -0.4, 0.4), floats(32, 40, 1)],
    { ...rpn, framework },
    2,
  );
const regions = (scale) => given([2, 5], [1, ...corners(2, scale).slice(4), 0, ...corners(1, scale)]);
add("ROIPooling-2", [image, regions(17)], { pooled_h: 2, pooled_w: 3, spatial_scale: 0.5, method: "max" });
add("ROIPooling-2", [image, regions(1)], { pooled_h: 2, pooled_w: 3, spatial_scale: 1, method: "bilinear" });
add("PSROIPooling", [image, regions(17)], { output_dim: 1, group_size: 2, spatial_scale: 0.5, mode: "average" });
add("PSROIPooling", [image, regions(1)], {
  output_dim: 2,
  group_size: 3,
  spatial_scale: 1,
  mode: "bilinear",
  spatial_bins_x: 2,
  spatial_bins_y: 1,
});
each("asymmetric half_pixel_for_nn half_pixel", (aligned_mode) =>
  each("avg max", (mode) =>
    add("ROIAlign-9", [image, given([2, 4], corners(2, 13)), given([2], [1, 0], "i32")], {
      pooled_h: 2,
      pooled_w: 2,
      sampling_ratio: 2,
      spatial_scale: 0.5,
      mode,
      aligned_mode,
    }),
  ),
);
for (const do_softmax of [true, false])
  add("RegionYolo", [data([2, 14, 2, 3])], {
    coords: 4,
    classes: 2,
    num: 2,
    mask: [0, 1],
    axis: 1,
    end_axis: 3,
    do_softmax,
  });
add("ReorgYolo-2", [data([1, 4, 4, 6])], { stride: 2 });
add("ExperimentalDetectronPriorGridGenerator-6", [data([3, 4]), image, data([2, 1, 28, 30])], {
  flatten: true,
  h: 0,
  w: 0,
  stride_x: 0,
  stride_y: 0,
});
add(
  "ExperimentalDetectronGenerateProposalsSingleImage-6",
  [floats(40, 50, 1), given([12, 4], corners(12, 60)), data([8, 2, 3], -0.4, 0.4), data([2, 2, 3], 0, 1)],
  { min_size: 2, nms_threshold: 0.4, pre_nms_count: 10, post_nms_count: 9 },
  2,
);
add("ExperimentalDetectronTopKROIs-6", [data([6, 4]), data([6])], { max_rois: 4 });
add(
  "ExperimentalDetectronROIFeatureExtractor-6",
  [given([3, 4], [5, 5, 60, 50, 0, 9, 190, 150, 4, 4, 4, 9]), data([1, 2, 7, 8]), data([1, 2, 4, 4])],
  { output_size: 2, sampling_ratio: 2, pyramid_scales: [32, 64], aligned: false },
  2,
);
for (const max_detections_per_image of [4, 20]) {
  const attrs = {
    score_threshold: 0.3,
    nms_threshold: 0.4,
    num_classes: 3,
    post_nms_count: 20,
    max_delta_log_wh: 4.1,
    deltas_weights: [10, 10, 5, 5],
  };
  add(
    "ExperimentalDetectronDetectionOutput-6",
    [given([8, 4], corners(8, 60)), data([8, 12]), data([8, 3], 0, 1), fixed([1, 3], [90, 90, 1])],
    { ...attrs, max_detections_per_image },
    3,
  );
}

function build([op, operands, attrs = {}, outputs = 1]) {
  const [net, inputs] = [new IrNet(), {}];
  const ports = operands.map((operand, index) => {
    if (!operand.type) return operand;
    const { shape, type, values, isConstant, low, high } = operand;
    const { dtype } = elementTypeNamed(type);
    const contents = values ? tensor(shape, values, dtype) : randomTensor(shape, { seed: index + 1, low, high, dtype });
    if (isConstant) return net.constant(shape, values ?? valuesOf(contents), type);
    inputs[`x${index}`] = contents;
    return net.input(`x${index}`, shape, type);
  });
  // OpenVINO cannot run a model without inputs.
  if (Object.keys(inputs).length === 0) net.input("unused", [1]);
  for (const port of net.add(op, ports, attrs, { name: "y", outputs })) net.output(port);
  return { net, inputs: Object.keys(inputs).length > 0 ? inputs : { unused: tensor([1], [0]) } };
}

const counts = new Map();

/** `id` stays the same when other operations gain cases. */
export const OPERATION_CASES = TABLE.map((row) => {
  const [op] = row[0].split("-");
  counts.set(op, (counts.get(op) ?? 0) + 1);
  return { op, id: `${op} ${counts.get(op)}`, attrs: row[2], build: () => build(row) };
});
