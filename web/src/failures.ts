// Which calls a failed product concerns. WebGPU reports a failure only after later calls have been queued, so each
// buffer has a promise of the parts that failed products were to write, and a call that reads one of those fails too.

import { isGapless } from "./arrays.js";
import { AnygemmError } from "./errors.js";
import type { Placed } from "./planner.js";

/** The first error of some WebGPU calls, if they had one. It never rejects. */
export type Verdict = Promise<AnygemmError | undefined>;

/** The elements of a tensor. */
export interface Region {
  readonly buffer: GPUBuffer;
  readonly layout: Placed;
}

interface Failure {
  readonly error: AnygemmError;
  /** When its product was called. */
  readonly time: number;
}

/** Bytes that lack the result of a product. */
interface Damage extends Failure {
  readonly span: Placed["span"];
  /** The layout that the product was to write. */
  readonly key: string;
  /** Whether WebGPU refused its product, so that it wrote no wrong values, and the product has a promise that says so. */
  readonly isHarmless: boolean;
}

/** Counts calls and thrown errors, to tell which came first. */
let clock = 0;
const lastThrown = new WeakMap<AnygemmError, number>();
// Several `Gpu`s on one device may use a buffer, so these belong to none of them. A buffer that is known to be whole has no entry.
const damages = new WeakMap<GPUBuffer, Promise<readonly Damage[]>>();
const shared = new WeakSet<GPUBuffer>();

export async function firstOf(verdicts: readonly (Verdict | undefined)[]): Verdict {
  return (await Promise.all(verdicts)).find((error) => error);
}

/** Notes that the page can write a buffer unseen. Its damage then counts only until the error has been thrown. */
export function share(buffer: GPUBuffer): GPUBuffer {
  shared.add(buffer);
  return buffer;
}

export function isShared(buffer: GPUBuffer): boolean {
  return shared.has(buffer);
}

/** Forgets the failures of a buffer whose contents no later call will see. */
export function forgetDamage(buffer: GPUBuffer): void {
  damages.delete(buffer);
}

/** Throws the error of a product, at the product's own call or at `finish`. */
export function report(error: AnygemmError): never {
  lastThrown.set(error, ++clock);
  throw error;
}

/** Throws for a call that needs the result of a product that failed with `cause`. */
export function reportEarlier(cause: AnygemmError): never {
  lastThrown.set(cause, ++clock);
  throw new AnygemmError(cause.code, `the product that was to write this tensor failed: ${cause.message}`, { cause });
}

function wasThrown({ error, time }: Failure, before: number): boolean {
  const thrown = lastThrown.get(error) ?? 0;
  return time < thrown && thrown < before;
}

/** The error of a product that was to write a part of these regions before this call, or nothing if there can be none. */
export function damageIn(regions: readonly Region[]): Verdict | undefined {
  const doubtful = regions.filter((it) => damages.has(it.buffer));
  return doubtful.length > 0 ? firstOf(doubtful.map(damageInOne)) : undefined;
}

async function damageInOne({ buffer, layout }: Region): Verdict {
  const [now, wasShared, [start, end]] = [++clock, isShared(buffer), layout.span];
  const overlaps = ({ span }: Damage): boolean => Math.max(start, span[0]) < Math.min(end, span[1]);
  const isOver = (it: Damage): boolean => (it.isHarmless || wasShared) && wasThrown(it, now);
  return (await damages.get(buffer))?.find((it) => overlaps(it) && !isOver(it))?.error;
}

/** What is left of `damage` once these bytes have been written. */
function outside(damage: Damage, [start, end]: Placed["span"]): Damage[] {
  const [from, to] = damage.span;
  const spans = [[from, Math.min(to, start)], [Math.max(from, end), to]] as const;
  return spans.filter((span) => span[0] < span[1]).map((span) => ({ ...damage, span }));
}

/** The errors of a queued product: its own, and that of a product whose result it reads. Each is left out if it can't be. */
export interface Outcome {
  readonly own: Verdict | undefined;
  readonly inherited: Verdict | undefined;
}

/** Notes that a product has been queued to write `region`. `hasPromise` is whether its call rejects with its error. */
export function noteWrite({ buffer, layout }: Region, outcome: Outcome, hasPromise: boolean): void {
  if (!outcome.own && !outcome.inherited && !damages.has(buffer)) return;
  const time = ++clock;
  const update = async (): Promise<readonly Damage[]> => {
    const [before = [], own, inherited] = await Promise.all([damages.get(buffer), outcome.own, outcome.inherited]);
    if (before.length === 0 && !own && !inherited) {
      if (damages.get(buffer) === updated) damages.delete(buffer);
      return before;
    }
    const key = JSON.stringify([layout.span, layout.shape, layout.strides]);
    const [error, isHarmless] = [own ?? inherited, hasPromise && own !== undefined];
    const kept = before.filter((it) => it.key !== key || (isHarmless && !it.isHarmless));
    if (error) return [...kept, { error, time, span: layout.span, key, isHarmless }];
    return isGapless(layout) ? kept.flatMap((it) => outside(it, layout.span)) : kept;
  };
  const updated = update();
  damages.set(buffer, updated);
}

/** The failures of products that have no promise to reject. */
export class Unreported {
  #failures: Promise<readonly Failure[]> = Promise.resolve([]);

  add(verdict: Verdict): void {
    const time = ++clock;
    this.#failures = Promise.all([this.#failures, verdict]).then(([all, error]) =>
      error ? [...all.filter((it) => it.error !== error && !wasThrown(it, Infinity)), { error, time }] : all,
    );
  }

  /** The first that no call has thrown yet. It forgets them all. */
  async take(): Verdict {
    const [now, failures] = [++clock, this.#failures];
    this.#failures = Promise.resolve([]);
    return (await failures).find((it) => !wasThrown(it, now))?.error;
  }
}
