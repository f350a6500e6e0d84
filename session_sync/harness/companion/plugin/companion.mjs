// The entry module of the companion, which is session-sync's plugin inside the harness. It starts session-sync at the
// right moments and carries out its requests. session-sync makes every decision.
// To remove the companion, run: session-sync companion remove
export const name = 'session-sync-companion'

/**
 * Start the companion, or log a warning if that fails.
 * Nothing of ours may stop the harness from starting, so even our own modules are imported inside the `try`.
 * @param {Harness.Context} root
 */
export async function apply(root) {
  try {
    const { start } = await import('./host.mjs')
    await start(root)
  } catch (error) {
    const reason = /** @type {Error | undefined} */ (error)?.message ?? error
    root.logger?.warn?.(`session-sync's companion is off: ${reason}`)
  }
}
