/** What the CUDA backend needs from a card and its driver. Every failure is a `KilnError`. */

export interface Card {
  readonly name: string;
  /** The compute capability as in `sm_86`. */
  readonly capability: number;
  /** The newest CUDA release that the driver supports: 12040 for 12.4. */
  readonly driverVersion: number;
  readonly multiprocessors: number;
  /** The most that one block may use, static and dynamic together. */
  readonly sharedBytesPerBlock: number;
  readonly sharedBytesPerMultiprocessor: number;
  readonly threadsPerMultiprocessor: number;
  readonly registersPerBlock: number;
  readonly l2Bytes: number;
}

export interface Resource {
  dispose(): void;
}

export interface DeviceMemory extends Resource {
  /** A multiple of 256. */
  readonly address: number;
  readonly byteLength: number;
}

/** Host memory that the card can reach while the calling thread goes on. */
export interface PinnedMemory extends Resource {
  readonly bytes: Uint8Array;
}

/** A compiled module with one kernel. */
export type Program = Resource;

export type Triple = readonly [x: number, y: number, z: number];

export interface GraphNode {
  readonly program: Program;
  readonly grid: Triple;
  readonly block: Triple;
  readonly cluster?: Triple;
  readonly sharedBytes: number;
  /** The bytes of each parameter. */
  readonly arguments: readonly Uint8Array[];
  /** Earlier nodes that it waits for. */
  readonly after: readonly number[];
  /** Whether the kernel does that waiting itself, so that it may be started early. */
  readonly startsEarly: boolean;
}

export type Graph = Resource;

/** Lists start at the innermost axis. Outside the tensor is zero. */
export interface TensorMapGeometry {
  readonly dtype: "float16" | "float32";
  readonly sizes: readonly number[];
  /** Of every axis but the innermost. */
  readonly byteStrides: readonly number[];
  /** A tile's extent, or an im2col map's corners (by spatial axis) and extent. */
  readonly box:
    | readonly number[]
    | {
        readonly lowerCorner: readonly number[];
        readonly upperCorner: readonly number[];
        readonly channels: number;
        readonly pixels: number;
      };
  /** By default all 1. */
  readonly elementStrides?: readonly number[];
  readonly swizzleBytes: 0 | 32 | 64 | 128;
}

export interface TensorMapDescription extends Required<TensorMapGeometry> {
  readonly address: number;
}

/** A queue of work. Host memory that a call names must stay as it is until the stream is idle. */
export interface Stream extends Resource {
  upload(address: number, source: Uint8Array): void;
  download(target: Uint8Array, address: number): void;
  copy(target: number, source: number, byteLength: number): void;
  fill(address: number, byte: number, byteLength: number): void;
  launch(graph: Graph): void;
  /** Notes, under a small number, the time at which the work so far ends. */
  mark(slot: number): void;
  /** Milliseconds between two marks that have been reached. */
  elapsed(from: number, to: number): number;
  isIdle(): boolean;
  synchronize(): void;
}

export interface Device {
  readonly card: Card;
  allocate(byteLength: number): DeviceMemory;
  allocatePinned(byteLength: number): PinnedMemory;
  compile(modules: readonly string[]): Program[];
  encodeTensorMap(description: TensorMapDescription): Uint8Array;
  createGraph(nodes: readonly GraphNode[]): Graph;
  createStream(): Stream;
}
