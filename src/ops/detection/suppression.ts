/** The parts of greedy box suppression. A box is four numbers: two lower corners, then two upper ones. */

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
      if (child + 1 < size && beats(scores[child + 1], ids[child + 1], scores[child], ids[child])) child++;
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

/** The boxes kept so far, against which each candidate is held. */
export class KeptBoxes {
  size = 0;
  private readonly corners: Float32Array;
  /** For each box, the sums of its corners on both axes, then its sizes. */
  private readonly spans: Float64Array;

  /** `extent` is 1 where a box includes the pixel at its upper corner. */
  constructor(
    capacity: number,
    private readonly extent = 0,
  ) {
    this.corners = new Float32Array(4 * capacity);
    this.spans = new Float64Array(4 * capacity);
  }

  add(box: Float32Array): void {
    const at = 4 * this.size++;
    for (let i = 0; i < 4; i++) this.corners[at + i] = box[i];
    for (let axis = 0; axis < 2; axis++) {
      this.spans[at + axis] = box[axis] + box[axis + 2];
      this.spans[at + axis + 2] = box[axis + 2] - box[axis] + this.extent;
    }
  }

  /**
   * The first kept box from `first` on whose overlap may reach the threshold, or `size`. Boxes overlap by t only if on
   * each axis their centres are within (1 - t) times their mean size.
   */
  nextNear(box: Float32Array, threshold: number, first: number): number {
    if (!(threshold > 0)) return first;
    const { spans, size, extent } = this;
    const reach = 1 + 1e-6 - threshold;
    const x = box[0] + box[2];
    const y = box[1] + box[3];
    const width = box[2] - box[0] + extent;
    const height = box[3] - box[1] + extent;
    for (let kept = first, at = 4 * first; kept < size; kept++, at += 4) {
      const gapX = Math.abs(x - spans[at]) - reach * (width + spans[at + 2]);
      const gapY = Math.abs(y - spans[at + 1]) - reach * (height + spans[at + 3]);
      // Whether neither gap is positive, in one branch that is rarely taken instead of two that are a toss-up.
      if (!(gapX + Math.abs(gapX) + (gapY + Math.abs(gapY)) > 0)) return kept;
    }
    return size;
  }

  /** Intersection over union with a kept box, rounded to float32 so that it can equal a threshold. */
  overlap(box: Float32Array, kept: number): number {
    const { corners, extent } = this;
    const at = 4 * kept;
    if (box[0] > corners[at + 2] || box[2] < corners[at] || box[1] > corners[at + 3] || box[3] < corners[at + 1])
      return 0;
    const width = Math.min(box[2], corners[at + 2]) - Math.max(box[0], corners[at]) + extent;
    const height = Math.min(box[3], corners[at + 3]) - Math.max(box[1], corners[at + 1]) + extent;
    if (!(width > 0 && height > 0)) return 0;
    const area = (box[2] - box[0] + extent) * (box[3] - box[1] + extent);
    const keptArea = (corners[at + 2] - corners[at] + extent) * (corners[at + 3] - corners[at + 1] + extent);
    return Math.fround((width * height) / (area + keptArea - width * height));
  }

  /** Keeps the box unless it overlaps a kept one by more than the threshold. */
  admit(box: Float32Array, threshold: number): boolean {
    for (
      let kept = this.nextNear(box, threshold, 0);
      kept < this.size;
      kept = this.nextNear(box, threshold, kept + 1)
    ) {
      if (this.overlap(box, kept) > threshold) return false;
    }
    this.add(box);
    return true;
  }
}

/** Adaptive NMS tightens its threshold after each box that it keeps. */
export function tightened(threshold: number, eta: number): number {
  return eta < 1 && threshold > 0.5 ? Math.fround(threshold * eta) : threshold;
}

export const clamp = (value: number, high: number): number => Math.max(0, Math.min(value, high));
