// What session-sync may ask of a web host. Each public method but the first is one kind of request.
import { BUSY } from './inbox.mjs'
import { wrap } from './wrap.mjs'

export class Operations {
  #program
  #handover
  #releasing = new Set()
  #tabs = new Set()

  constructor(program, handover) {
    this.#program = program
    this.#handover = handover
  }

  // Turns are never added to a live session, which would repeat a turn's number. It is released, and its tabs
  // subscribe again after the import.
  keepTabsAlive(ctx) {
    const tabs = this.#tabs
    wrap(ctx, ctx.sessionController, 'follow', async function* (inner, request, signal) {
      const tab = { id: request.address.sessionId, end: new AbortController() }
      try {
        for await (const frame of inner(request, AbortSignal.any([signal, tab.end.signal]))) {
          tabs.add(tab)
          yield frame
        }
      } finally {
        tabs.delete(tab)
      }
    })
    // A tab that hears of the removal disables its input for good. Throwing stops the later listeners.
    const swallow = (id) => {
      if (this.#releasing.has(id)) throw new Error('released for a sync')
    }
    ctx.on('api-session/removed', swallow, { prepend: true })
  }

  archive(ctx, { id }) {
    return ctx.workspaceRegistry.archiveSession(id)
  }

  unarchive(ctx, { id }) {
    const registry = ctx.workspaceRegistry
    if (registry.unarchiveSession) return registry.unarchiveSession(id)
    // Harness 0.1.5 can only archive, so we take the mark out in the way that it puts one in.
    return registry.enqueueOperation(() => {
      const state = registry.requireState()
      const archivedSessionIds = state.archivedSessionIds.filter((each) => each !== id)
      return registry.setState({ ...state, archivedSessionIds })
    })
  }

  pin(ctx, { id }) {
    return ctx.workspaceRegistry.pinSession(id)
  }

  unpin(ctx, { id }) {
    return ctx.workspaceRegistry.unpinSession(id)
  }

  // Runs `doctor` exactly as a sync would be run from here. Its findings go back as the reason for declining.
  async check() {
    throw new Error(JSON.stringify((await this.#program.run('doctor', '--remote-only', '--json')) ?? { checks: [] }))
  }

  async create(ctx, { id: title, to }) {
    if (!(await ctx.workspaceRegistry.resolveByPath(to))) await ctx.workspaceRegistry.create(to, title)
  }

  async detach(ctx, { id }) {
    for (const workspace of ctx.workspaceRegistry.list()) await workspace.detachSession(id)
  }

  async attach(ctx, { id, to }) {
    await (await ctx.workspaceRegistry.resolveByPath(to)).attachSession(id)
  }

  async succeed(ctx, { id, to }) {
    const registry = ctx.workspaceRegistry
    const workspace = registry.list().find((each) => each.sessionIds.includes(id) && each.sessionIds.includes(to))
    await workspace?.insertSessionBefore(id, to)
    if (registry.pinnedSessionIds?.includes(to)) await registry.pinSession(id)
  }

  // Recomputes what the host remembers of a log that changed under it.
  async refresh(ctx, { id }) {
    if (ctx.sessions.get(id)) return
    this.#handover.noteImport(id)
    try {
      await recompute(ctx, id)
    } finally {
      for (const tab of this.#tabs) if (tab.id === id) tab.end.abort()
    }
  }

  async release(ctx, { id }) {
    const agent = ctx.get('agents').get(id)
    if (!agent) return
    const activity = await ctx.waterfall('workspace/session-activity', { sessionId: id }, async () => [])
    // Nothing is awaited between this check and the disposal, so no turn can start in between.
    // The harness queues notices of its own for the next turn, as after /plan. They are no work.
    const hasInput = agent.inbox.nextTurn.length > 0 || agent.inbox.nextStep.some((each) => each.source.kind === 'user')
    const isIdle = activity.length === 0 && agent.status === 'idle' && !hasInput && !hasBackgroundWork(ctx, agent)
    if (!isIdle || this.#handover.admitting.has(id)) throw BUSY
    this.#releasing.add(id)
    try {
      await (this.#handover.handles.get(id)?.dispose() ?? disposerOf(ctx, id)())
    } finally {
      this.#releasing.delete(id)
    }
  }
}

// Harness 0.1.5 does not answer the question about a session's activity, so we look for jobs and subagents ourselves.
function hasBackgroundWork(ctx, agent) {
  const jobs = ctx.get('jobs')?.list(agent) ?? []
  if (jobs.some((job) => job.ownerSession === agent.id && ['running', 'stopping'].includes(job.status))) return true
  const isChild = ({ session }) => session.header.origin === 'subagent' && session.header.parentSession === agent.id
  const children = ctx.get('agents').list().filter(isChild)
  return children.some((child) => child.status === 'running' || hasBackgroundWork(ctx, child))
}

async function recompute(ctx, id) {
  const cache = ctx.get('sessionProjectionCache')
  if (!cache) return
  await cache.table?.delete(id)
  const handle = await ctx.sessionPersistence.open(id, 'read')
  try {
    const log = await handle.read()
    cache.coldSnapshot(handle.header, handle.inheritedEventCount, log.events ?? log)
  } finally {
    await handle.close()
  }
  // The cache stores its result in the background, and gives nothing to wait on.
  for (let tries = 0; tries < 100 && !isCached(cache, handle); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 5))
  }
  const list = await ctx.get('sessionController')?.list({}, new AbortController().signal)
  const row = list?.items.find((item) => item.sessionId === id)
  if (row) ctx.emit('api-session/added', row)
}

function isCached(cache, { header, inheritedEventCount }) {
  // Harness 0.1.5 needs the count as its second argument. Later releases take a list of keys there.
  const needsCount = cache.cachedSnapshot?.length > 2
  return needsCount ? cache.cachedSnapshot(header, inheritedEventCount) : cache.cachedSnapshot?.(header)
}

// For a session that was open before we were loaded. Where the harness's private fields differ, the lock stays.
function disposerOf(ctx, id) {
  for (const runtime of ctx.registry.values()) {
    for (const fiber of runtime.fibers) {
      for (const dispose of fiber._disposables) {
        if (dispose[Symbol.for('cordis.effect')]?.label === `agentLoop.lifecycle(${id})`) return dispose
      }
    }
  }
  throw new Error('this harness holds its sessions in a way that is not known here')
}
