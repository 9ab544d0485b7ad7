// What the package asks of a device.

/** Counts the calls of these methods of a device. */
export function counting(device, ...methods) {
  const counts = Object.fromEntries(methods.map((name) => [name, 0]));
  for (const name of methods) {
    const call = device[name].bind(device);
    device[name] = (descriptor) => (counts[name]++, call(descriptor));
  }
  return counts;
}

/** Makes every kernel do nothing, where results don't matter and a software GPU would take minutes. */
export function emptyKernels(device) {
  const empty = device.createShaderModule({ code: "@compute @workgroup_size(1) fn main() {}" });
  device.createShaderModule = () => empty;
}

/** The storage buffers of a device that were made from now on, and not destroyed. */
export function watchBuffers(device) {
  const [alive, create] = [new Set(), device.createBuffer.bind(device)];
  device.createBuffer = (descriptor) => {
    const buffer = create(descriptor);
    const destroy = buffer.destroy.bind(buffer);
    if (descriptor.usage === (128 | 4 | 8)) alive.add(buffer);
    return Object.assign(buffer, { destroy: () => (alive.delete(buffer), destroy()) });
  };
  return alive;
}
