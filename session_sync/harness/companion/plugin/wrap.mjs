// The harness has no hook before a session is opened or prompted, so we wrap its public methods.

/**
 * Replace a method of one of the harness's services by a wrapper, until the plugin is unloaded.
 * This throws if the service has no such method.
 * @template {string} Name
 * @template {Record<Name, (...args: never[]) => unknown>} Service
 * @param {Harness.Context} ctx
 * @param {Service} service
 * @param {Name} methodName
 * @param {(original: Service[Name], ...args: Parameters<Service[Name]>) => ReturnType<Service[Name]>} wrapper
 *   Receives the original method, followed by the arguments of the call.
 */
export function wrap(ctx, service, methodName, wrapper) {
  const original = Object.getPrototypeOf(service)[methodName]
  if (typeof original !== 'function') throw new Error(`there is no method ${methodName}`)
  /** @type {Record<string, unknown>} */
  const ownProperties = service
  ctx.effect(() => {
    /**
     * @this {Service}
     * @param {Parameters<Service[Name]>} args
     */
    ownProperties[methodName] = function (...args) {
      // The original gets the caller's `this`, which decides who owns what the method creates.
      return wrapper(original.bind(this), ...args)
    }
    return () => delete ownProperties[methodName]
  })
}
