// Lets session-sync reach a running web host. It only carries out requests, which arrive as files.
// Safe to delete together with its entry in cordis.patch.yml.
import { rmSync } from 'node:fs'
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const name = 'session-sync-companion'

const POLL_MS = 250
const BUSY = new Error('the session is at work')
const inbox = join(dirname(fileURLToPath(import.meta.url)), 'hosts', String(process.pid))

export function apply(root) {
  // Asked for here, not as a dependency, so that profiles without workspaces start as usual.
  root.inject(['workspaceRegistry', 'sessionPersistence', 'sessions'], (ctx) => {
    ctx.effect(() => {
      let working = false
      const timer = setInterval(async () => {
        if (working) return
        working = true
        await serve(ctx).catch(() => {})
        working = false
      }, POLL_MS).unref()
      return () => {
        clearInterval(timer)
        try { rmSync(inbox, { recursive: true, force: true }) } catch {}
      }
    })
  })
}

async function serve(ctx) {
  const files = await readdir(inbox).catch(() => mkdir(inbox, { recursive: true, mode: 0o700 }).then(() => []))
  for (const file of files.filter((each) => each.endsWith('.request'))) {
    const stem = join(inbox, file.slice(0, -'.request'.length))
    // Taking it by rename settles the race with a sender that gives up.
    await rename(`${stem}.request`, `${stem}.taken`)
    const refusals = []
    for (const request of JSON.parse(await readFile(`${stem}.taken`, 'utf8'))) {
      try {
        await operations[request.op](ctx, request)
      } catch (error) {
        refusals.push({ request, reason: `${error?.message ?? error}`, is_busy: error === BUSY })
      }
    }
    await writeFile(`${stem}.tmp`, JSON.stringify(refusals))
    await rename(`${stem}.tmp`, `${stem}.answer`)
    await rm(`${stem}.taken`)
  }
}

const operations = {
  archive: (ctx, { id }) => ctx.workspaceRegistry.archiveSession(id),
  unarchive: (ctx, { id }) => ctx.workspaceRegistry.unarchiveSession(id),

  async attach(ctx, { id, path }) {
    await (await ctx.workspaceRegistry.resolveByPath(path)).attachSession(id)
  },

  // Recomputes what the host remembers of a log that changed under it.
  async refresh(ctx, { id }) {
    const cache = ctx.get('sessionProjectionCache')
    if (!cache || ctx.sessions.get(id)) return
    await cache.table?.delete(id)
    const handle = await ctx.sessionPersistence.open(id, 'read')
    try {
      const log = await handle.read()
      cache.coldSnapshot(handle.header, handle.inheritedEventCount, log.events ?? log)
    } finally {
      await handle.close()
    }
    // The cache stores its result in the background, and gives nothing to wait on.
    for (let tries = 0; tries < 100 && !cache.cachedSnapshot?.(handle.header); tries++) {
      await new Promise((resolve) => setTimeout(resolve, 5))
    }
    const list = await ctx.get('sessionController')?.list({}, new AbortController().signal)
    const row = list?.items.find((item) => item.sessionId === id)
    if (row) ctx.emit('api-session/added', row)
  },

  // The harness has no call for this. Where its private fields differ, this throws and the lock stays.
  async release(ctx, { id }) {
    const agent = ctx.get('agents').get(id)
    if (!agent) return
    const activity = await ctx.waterfall('workspace/session-activity', { sessionId: id }, async () => [])
    // Nothing is awaited between this check and the disposal, so no turn can start in between.
    if (activity.length !== 0 || agent.status !== 'idle' || agent.inbox.hasPending !== false) throw BUSY
    for (const runtime of ctx.registry.values()) {
      for (const fiber of runtime.fibers) {
        for (const dispose of fiber._disposables) {
          if (dispose[Symbol.for('cordis.effect')]?.label === `agentLoop.lifecycle(${id})`) return dispose()
        }
      }
    }
    throw new Error('this harness holds its sessions in a way that is not known here')
  },
}
