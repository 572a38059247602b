import * as trt from "../../dist/tensorrt/index.js";

/** A builder, a network and a config, with a logger that keeps its messages. Engines go when the test `t` ends. */
export function scaffold(t, { device = "reference", flags = 0 } = {}) {
  const messages = [];
  const logger = { log: (severity, message) => messages.push({ severity, message }) };
  const builder = new trt.Builder(logger, { device });
  const [network, config] = [builder.createNetwork(flags), builder.createBuilderConfig()];
  const kept = (engine) => {
    t.after(() => engine.dispose());
    return engine;
  };
  return {
    ...{ logger, builder, network, config, messages },
    warnings: () =>
      messages
        .filter(({ severity }) => severity === trt.Severity.WARNING)
        .map(({ message }) => message)
        .join("\n"),
    build: () => kept(builder.buildEngine(network, config)),
    load: (bytes, factory) => kept(new trt.Runtime(logger, { device }).deserializeCudaEngine(bytes, factory)),
    addProfile(name, ...shapes) {
      const profile = builder.createOptimizationProfile();
      profile.setShape(name, ...shapes);
      return config.addOptimizationProfile(profile);
    },
  };
}

/** Runs on lists of input values, and gives `[shape, values]` for each output. */
export function infer(engine, inputs, context = engine.createExecutionContext()) {
  const results = [];
  for (const [i, name] of [...engine].entries()) {
    const type = trt.nptype(engine.getTensorDtype(name));
    if (i < inputs.length) context.setTensorAddress(name, type.from(inputs[i]));
    else {
      context.setOutputAllocator(name, {
        reallocateOutput: (_name, _memory, bytes) => new type(bytes / type.BYTES_PER_ELEMENT),
        notifyShape: (_name, shape) => results.push([shape, Array.from(context.getTensorAddress(name), Number)]),
      });
    }
  }
  context.executeAsyncV3();
  return results;
}
