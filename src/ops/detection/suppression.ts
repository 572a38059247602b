/** The order in which greedy box suppression takes its candidates, and its thresholds. */

const SAMPLE = new Float64Array(256);
const FIRST_CAPACITY = 1024;

/** Candidates by falling score, then by rising id. It is a heap, since most candidates are never asked for. */
export class Ranking {
  size = 0;
  /** The score of the candidate that was taken last. */
  score = 0;
  private ids = new Int32Array(FIRST_CAPACITY);
  private scores = new Float64Array(FIRST_CAPACITY);

  /** Starts again with those of `count` scores, `stride` apart, that pass the threshold. Only the `most` best are sure to stay. */
  fill(scores: ArrayLike<number>, start: number, count: number, stride: number, threshold: number, most = count): void {
    const cutoff = count > 2 * most ? guessCutoff(scores, start, count, stride, threshold, most) : threshold;
    this.collect(scores, start, count, stride, cutoff);
    if (this.size < most && cutoff > threshold) this.collect(scores, start, count, stride, threshold);
    for (let at = (this.size >> 1) - 1; at >= 0; at--) this.sink(at, this.ids[at], this.scores[at]);
  }

  take(): number {
    const best = this.ids[0];
    this.score = this.scores[0];
    this.size--;
    this.sink(0, this.ids[this.size], this.scores[this.size]);
    return best;
  }

  /** Returns a taken candidate, with a new score. */
  putBack(id: number, score: number): void {
    const { ids, scores } = this;
    let at = this.size++;
    for (let parent = (at - 1) >> 1; at > 0 && beats(score, id, scores[parent], ids[parent]); parent = (at - 1) >> 1) {
      ids[at] = ids[parent];
      scores[at] = scores[parent];
      at = parent;
    }
    ids[at] = id;
    scores[at] = score;
  }

  private collect(source: ArrayLike<number>, start: number, count: number, stride: number, threshold: number): void {
    let size = 0;
    for (let id = 0, at = start; id < count; id++, at += stride) {
      // Most scores fail, and four to a turn halves the loop's own cost.
      while (
        id + 4 < count &&
        source[at] <= threshold &&
        source[at + stride] <= threshold &&
        source[at + 2 * stride] <= threshold &&
        source[at + 3 * stride] <= threshold
      ) {
        id += 4;
        at += 4 * stride;
      }
      const score = source[at];
      if (!(score > threshold)) continue;
      if (size === this.ids.length) this.grow();
      this.ids[size] = id;
      this.scores[size++] = score;
    }
    this.size = size;
  }

  private grow(): void {
    const { ids, scores } = this;
    this.ids = new Int32Array(2 * ids.length);
    this.scores = new Float64Array(2 * ids.length);
    this.ids.set(ids);
    this.scores.set(scores);
  }

  private sink(from: number, id: number, score: number): void {
    const { ids, scores, size } = this;
    let at = from;
    for (let child = 2 * at + 1; child < size; child = 2 * at + 1) {
      // Which child is the better is a toss-up, so it is added instead of branched on.
      if (child + 1 < size)
        child +=
          scores[child + 1] === scores[child] ? +(ids[child + 1] < ids[child]) : +(scores[child + 1] > scores[child]);
      if (!beats(scores[child], ids[child], score, id)) break;
      ids[at] = ids[child];
      scores[at] = scores[child];
      at = child;
    }
    ids[at] = id;
    scores[at] = score;
  }
}

/** A score that somewhat more than `most` of the scores are likely to pass, judging by a sample. */
function guessCutoff(
  scores: ArrayLike<number>,
  start: number,
  count: number,
  stride: number,
  threshold: number,
  most: number,
): number {
  const wanted = 4 + Math.ceil((1.25 * most * SAMPLE.length) / count);
  let passing = 0;
  for (let i = 0; i < SAMPLE.length; i++) {
    const score = scores[start + Math.floor((i * count) / SAMPLE.length) * stride];
    if (score > threshold) SAMPLE[passing++] = score;
  }
  return passing > wanted ? SAMPLE.subarray(0, passing).sort()[passing - 1 - wanted] : threshold;
}

function beats(score: number, id: number, otherScore: number, otherId: number): boolean {
  return score > otherScore || (score === otherScore && id < otherId);
}

/** Adaptive NMS tightens its threshold after each box that it keeps. */
export function tightened(threshold: number, eta: number): number {
  return eta < 1 && threshold > 0.5 ? Math.fround(threshold * eta) : threshold;
}

export const clamp = (value: number, high: number): number => Math.max(0, Math.min(value, high));
