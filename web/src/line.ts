/** Keeps a device's work in the order of the calls, while a product waits for its kernels or its memory. */
export class Line {
  #waiting = 0;
  #last: Promise<unknown> = Promise.resolve();

  /** Starts `work` after all that came before it, and holds back what follows until it ends. */
  join<T>(work: () => T | Promise<T>): Promise<T> {
    this.#waiting++;
    const done = this.#last.then(work).finally(() => this.#waiting--);
    this.#last = done.catch(() => undefined);
    return done;
  }

  /** The same for work that doesn't wait. If nothing is ahead of it, it runs before this returns. */
  pass<T>(work: () => T): T | Promise<T> {
    return this.#waiting === 0 ? work() : this.join(work);
  }
}
