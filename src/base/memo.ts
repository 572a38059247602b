/** Keeps results by a key that says all that they depend on. It starts afresh when full, so a long life cannot grow it. */
export class Memo<Result> {
  private readonly results = new Map<string, Result>();

  constructor(private readonly capacity = 1024) {}

  get(key: string, make: () => Result): Result {
    const known = this.results.get(key);
    if (known !== undefined || this.results.has(key)) return known as Result;
    const result = make();
    if (this.results.size >= this.capacity) this.results.clear();
    this.results.set(key, result);
    return result;
  }
}
