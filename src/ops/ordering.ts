/** Sorts positions in typed arrays: a tensor may have more elements than the JavaScript heap has room for. */

/** NaN counts as larger than any number. */
export function rising(a: number | bigint, b: number | bigint): number {
  return a < b ? -1 : a > b ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));
}

/** The `wanted` least of the positions below `count`, from the least on. `compare` must break all ties. */
export function leastInOrder(count: number, wanted: number, compare: (a: number, b: number) => number): Uint32Array {
  // The greatest of those kept so far is at the root.
  const heap = new Uint32Array(wanted).map((_, position) => position);
  const sink = (from: number, position: number, size: number): void => {
    let at = from;
    for (let child = 2 * at + 1; child < size; child = 2 * at + 1) {
      if (child + 1 < size && compare(heap[child + 1], heap[child]) > 0) child++;
      if (compare(heap[child], position) < 0) break;
      heap[at] = heap[child];
      at = child;
    }
    heap[at] = position;
  };
  for (let at = (wanted >> 1) - 1; at >= 0; at--) sink(at, heap[at], wanted);
  for (let position = wanted; position < count && wanted > 0; position++) {
    if (compare(position, heap[0]) < 0) sink(0, position, wanted);
  }
  for (let size = wanted - 1; size > 0; size--) {
    const last = heap[size];
    heap[size] = heap[0];
    sink(0, last, size);
  }
  return heap;
}
