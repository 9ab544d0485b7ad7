// The cases by name. Each gets an open `gpu` and the package.

import { browserOnly, errors, products, resources } from "./cases.js";
import { failures } from "./failures.js";
import { layers } from "./layers.js";
import { moves } from "./moves.js";
import { options } from "./options.js";
import { order } from "./order.js";
import { plans } from "./plans.js";
import { reuse } from "./reuse.js";
import { write } from "./write.js";

export const everywhere = { ...products, ...resources, ...errors, ...order, ...failures, ...options, ...plans, ...reuse, ...write, ...layers, ...moves };
export const inBrowsers = { ...everywhere, ...browserOnly };
