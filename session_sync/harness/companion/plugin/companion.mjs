// The harness's side of session-sync. It starts that program at the right moments and carries out its requests;
// every decision is the program's. To take it out: session-sync companion remove
export const name = 'session-sync-companion'

// Nothing of ours may stop the harness from starting, so even our own modules are loaded with care.
export async function apply(root) {
  try {
    const { start } = await import('./host.mjs')
    await start(root)
  } catch (error) {
    root.logger?.warn?.(`session-sync's companion is off: ${error?.message ?? error}`)
  }
}
