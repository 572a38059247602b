/** An engine's kernels, each generated once. */
import { type Expr, exprKey } from "../../expr/expr.js";
import type { KernelGenerator } from "../../kernels/cpu/machine.js";
import type { Kernel, Target } from "./target.js";

/** Text that is equal for equal plain data. An `Expr` in it must be named `expr`. */
export function keyOf(data: object): string {
  let key = "{";
  for (const name in data) {
    const value: unknown = data[name as keyof object];
    if (typeof value !== "object" || value === null) key += `${name}:${Object.is(value, -0) ? "-0" : value},`;
    else key += `${name}:${name === "expr" ? exprKey(value as Expr) : keyOf(value)},`;
  }
  return `${key}}`;
}

export class KernelCache {
  private readonly kernels = new Map<KernelGenerator<never>, Map<string, Kernel>>();

  constructor(readonly target: Target) {}

  get<Spec extends object>(generator: KernelGenerator<Spec>, spec: Spec): Kernel {
    const known = this.kernels.get(generator) ?? new Map<string, Kernel>();
    this.kernels.set(generator, known);
    const key = keyOf(spec);
    const kernel = known.get(key) ?? this.target.compile((m) => generator(m, spec));
    known.set(key, kernel);
    return kernel;
  }
}
