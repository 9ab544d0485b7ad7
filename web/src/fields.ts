// Checks the objects that callers write by hand. They reach the planner as JSON, which would leave out a function,
// a symbol, `undefined` and all that is inherited, and would turn NaN into "none".

import { AnygemmError } from "./errors.js";

/** What a field holds, in words and as a test. Any field may be `undefined`. */
export type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

const isNumber = (value: unknown): boolean => Number.isFinite(value) || typeof value === "bigint";

export const NUMBER: Rule = ["a finite number", isNumber];
export const BOOLEAN: Rule = ["true or false", (value) => typeof value === "boolean"];
export const STRING: Rule = ["a string", (value) => typeof value === "string"];
/** For a field that has a check of its own. */
export const ANY: Rule = ["anything", () => true];

/** What a loader's record may have beside its data, and which changes nothing. */
export const LABELS = { name: ANY, label: ANY };

/** A rule under which `null` also means that there is none. */
export function nullable([expected, holds]: Rule): Rule {
  return [expected, (value) => value === null || holds(value)];
}

export function either(first: Rule, second: Rule): Rule {
  return [`${first[0]} or ${second[0]}`, (value) => first[1](value) || second[1](value)];
}

/** The name of a value's class, which is right for values from other frames too. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

function show(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  return typeof value === "object" && value !== null ? kindOf(value) : String(value);
}

export function expect(name: string, value: unknown, [expected, holds]: Rule): void {
  if (value === undefined || holds(value)) return;
  throw new AnygemmError("invalid-argument", `${name} must be ${expected}, not ${show(value)}`);
}

/** A plain copy of the fields of `given`, inherited ones too. It refuses a field that has no rule, whatever that holds. */
export function fieldsOf<T extends object>(given: T, subject: string, rules: Record<keyof T, Rule>): T {
  if (!["Object", "Module"].includes(kindOf(given))) {
    throw new AnygemmError("invalid-argument", `${subject} must be an object, not ${show(given)}`);
  }
  const keys: PropertyKey[] = Object.getOwnPropertySymbols({ ...given });
  for (const key in given) keys.push(key);
  const unknown = keys.find((key) => !Object.hasOwn(rules, key));
  if (unknown !== undefined) {
    const known = Object.keys(rules).join(", ");
    throw new AnygemmError("invalid-argument", `unknown field ${String(unknown)} in ${subject}: expected one of ${known}`);
  }
  const fields: Partial<T> = {};
  for (const name of Object.keys(rules) as (keyof T & string)[]) {
    const value = given[name];
    expect(name, value, rules[name]);
    if (value !== undefined) fields[name] = value;
  }
  return fields as T;
}
