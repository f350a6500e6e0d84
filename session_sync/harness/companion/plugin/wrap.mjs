// The harness has no hook before a session is opened or prompted, so its public methods are wrapped.
// Throws if there is no such method. Unloading the plugin puts the method back.
export function wrap(ctx, service, method, around) {
  const inner = Object.getPrototypeOf(service)[method]
  if (typeof inner !== 'function') throw new Error(`there is no method ${method}`)
  ctx.effect(() => {
    // The caller's `this` decides who owns what the method makes.
    service[method] = function (...args) {
      return around(inner.bind(this), ...args)
    }
    return () => delete service[method]
  })
}
