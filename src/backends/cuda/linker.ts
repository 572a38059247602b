/** Turns launches into CUDA graphs: compiles their kernels, uploads their constants, and fills in addresses. */
import { invariant } from "../../base/errors.js";
import { Level, log } from "../../base/logger.js";
import { bytesOf } from "../../base/tensor.js";
import type { Device, Graph, GraphNode, Program, Stream, Triple } from "../../host/cuda/device.js";
import type { Allocation, Argument, Extent, Launch, Pointer } from "../../kernels/gpu/launch.js";
import { Constant, type Derivation, paddedLength } from "./constants.js";
import { allocationsOf } from "./task.js";

/** Gives the address of an allocation that is not an uploaded constant. */
export type Placement = (allocation: Allocation) => number | undefined;

/** Launches that run in turn, once the earlier chains that are listed have ended. */
export interface Chain {
  readonly launches: readonly Launch[];
  readonly after: readonly number[];
}

const triple = ([x, y = 1, z = 1]: Extent): Triple => [x, y, z];

export class Linker {
  /** For transfers that belong to no context. */
  readonly stream: Stream;
  private readonly programs = new Map<string, Program>();

  /** With `isolatesBuffers`, no two buffers share an allocation, so that memory checkers see every stray access. */
  constructor(
    readonly device: Device,
    readonly isolatesBuffers: boolean,
  ) {
    this.stream = device.createStream();
  }

  /** Compiles and uploads whatever the device lacks of the launches' needs and of `results`, which may be constants. */
  prepare(launches: readonly Launch[], results: readonly Allocation[] = []): void {
    const started = performance.now();
    const constants = [...new Set([...allocationsOf(launches), ...results])].filter(
      (each): each is Constant => each instanceof Constant && each.address === undefined,
    );
    const derivations = new Map(
      constants.flatMap((allocation): [Constant, Derivation][] =>
        "derive" in allocation.recipe ? [[allocation, allocation.recipe.derive({ allocation, byteOffset: 0 })]] : [],
      ),
    );
    const kernels = [...launches, ...[...derivations.values()].map(({ launch }) => launch)].map(({ kernel }) => kernel);
    const missing = [...new Map(kernels.map((kernel) => [kernel.key, kernel])).values()].filter(
      ({ key }) => !this.programs.has(key),
    );
    const programs = this.device.compile(missing.map((kernel) => kernel.ptx()));
    for (const [index, { key }] of missing.entries()) this.programs.set(key, programs[index]);
    const compiled = performance.now();
    this.upload(constants, derivations);
    const [compileMs, uploadMs] = [compiled - started, performance.now() - compiled].map(Math.round);
    log(
      Level.Debug,
      `${missing.length} kernels took ${compileMs} ms, and ${constants.length} constants ${uploadMs} ms`,
    );
  }

  addressOf({ allocation, byteOffset }: Pointer, place: Placement): number {
    const address = (allocation instanceof Constant ? allocation.address : undefined) ?? place(allocation);
    invariant(address !== undefined, "an allocation is placed before it is used");
    return address + byteOffset;
  }

  /** The launches have been prepared. */
  link(chains: readonly Chain[], place: Placement): Graph {
    const nodes: GraphNode[] = [];
    const ends: number[] = [];
    for (const { launches, after } of chains) {
      for (const [index, launch] of launches.entries()) {
        nodes.push({
          program: this.programs.get(launch.kernel.key) as Program,
          grid: triple(launch.grid),
          block: triple(launch.block),
          cluster: launch.cluster && triple(launch.cluster),
          sharedBytes: launch.sharedBytes ?? 0,
          arguments: launch.arguments.map((argument) => this.encode(argument, place)),
          after: index === 0 ? after.map((chain) => ends[chain]) : [nodes.length - 1],
          startsEarly: launch.startsEarly ?? false,
        });
      }
      ends.push(nodes.length - 1);
    }
    return this.device.createGraph(nodes);
  }

  /** Milliseconds for one of `repeats` passes over the launches, back to back in one graph: the best of `rounds`. */
  time(launches: readonly Launch[], place: Placement, repeats: number, rounds: number): number {
    const { stream } = this;
    const graph = this.link([{ launches: Array.from({ length: repeats }, () => launches).flat(), after: [] }], place);
    try {
      // The first pass uploads the graph, and keeps the card busy while the timed ones are queued.
      for (let round = 0; round <= rounds; round++) {
        stream.launch(graph);
        stream.mark(round);
      }
      stream.synchronize();
      return Math.min(...Array.from({ length: rounds }, (_, round) => stream.elapsed(round, round + 1))) / repeats;
    } finally {
      graph.dispose();
    }
  }

  dispose(): void {
    for (const program of this.programs.values()) program.dispose();
    this.programs.clear();
    this.stream.dispose();
  }

  private upload(constants: readonly Constant[], derivations: ReadonlyMap<Constant, Derivation>): void {
    const needs = [...derivations.values()].map(({ sources }) => paddedLength([...sources.keys()]));
    const scratch = needs.length > 0 ? this.device.allocate(needs.reduce((a, b) => Math.max(a, b))) : undefined;
    const write = (constant: Constant, address: number): void => {
      if ("make" in constant.recipe) this.send(address, constant, constant.recipe.make());
      else this.derive(constant, address, derivations.get(constant) as Derivation, scratch?.address ?? 0);
    };
    try {
      for (const store of new Set(constants.map((constant) => constant.store))) {
        const own = constants.filter((constant) => constant.store === store);
        for (const block of this.isolatesBuffers ? own.map((constant) => [constant]) : [own]) {
          store.upload(this.device, block, write);
        }
      }
    } finally {
      scratch?.dispose();
    }
  }

  private send(address: number, { byteLength }: Allocation, contents: ArrayBufferView): void {
    invariant(contents.byteLength === byteLength, "a constant has the size that was stated");
    this.stream.upload(address, bytesOf(contents));
    this.stream.synchronize();
  }

  private derive(constant: Constant, address: number, { launch, sources }: Derivation, scratch: number): void {
    const addresses = new Map<Allocation, number>([[constant, address]]);
    let next = scratch;
    for (const [allocation, make] of sources) {
      addresses.set(allocation, next);
      this.send(next, allocation, make());
      next += paddedLength([allocation]);
    }
    const graph = this.link([{ launches: [launch], after: [] }], (allocation) => addresses.get(allocation));
    try {
      this.stream.fill(address, 0, constant.byteLength);
      this.stream.launch(graph);
      this.stream.synchronize();
    } finally {
      graph.dispose();
    }
  }

  private encode(argument: Argument, place: Placement): Uint8Array {
    if (typeof argument === "number") return bytesOf(Int32Array.of(argument));
    if ("float" in argument) return bytesOf(Float32Array.of(argument.float));
    if ("allocation" in argument) return bytesOf(BigUint64Array.of(BigInt(this.addressOf(argument, place))));
    return this.device.encodeTensorMap({
      ...argument,
      address: this.addressOf(argument.base, place),
      elementStrides: argument.elementStrides ?? argument.sizes.map(() => 1),
    });
  }
}
