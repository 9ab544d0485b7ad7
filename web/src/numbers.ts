// Reads a launch from the list of numbers that ../planner/numbers.rs makes of it.

import type { DType } from "./arrays.js";
import type { Lowered, Pass, Placed } from "./planner.js";
import type { Role } from "./product.js";

/** What the numbers of types and of buffers stand for. */
export interface Names {
  readonly dtypes: readonly DType[];
  readonly buffers: readonly Role[];
}

export class Numbers {
  readonly #values: ArrayLike<number>;
  readonly #names: Names;
  #read = 0;

  constructor(values: ArrayLike<number>, names: Names) {
    this.#values = values;
    this.#names = names;
  }

  readonly #next = (): number => this.#values[this.#read++]!;

  #list<T>(item: () => T): T[] {
    const items = [];
    for (let left = this.#next(); left > 0; left--) items.push(item());
    return items;
  }

  placed(): Placed {
    const next = this.#next;
    return { dtype: this.#names.dtypes[next()]!, shape: this.#list(next), strides: this.#list(next), offset: next(), span: [next(), next()] };
  }

  lowered(): Lowered {
    const next = this.#next;
    const binding = (): Pass["bindings"][number] => [next(), this.#names.buffers[next()]!, next(), next()];
    const pass = (): Pass => ({ kernel: next(), blocks: next(), work: next(), parameters: this.#list(next), bindings: this.#list(binding) });
    return { passes: this.#list(pass), workspaceBytes: next(), spareBytes: next(), workPerSubmission: next() };
  }
}
