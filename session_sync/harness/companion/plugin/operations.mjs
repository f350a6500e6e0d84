// Carries out the requests that session-sync sends to a web host.
import { hasBackgroundWork } from './activity.mjs'
import { SESSION_BUSY } from './inbox.mjs'
import { wrap } from './wrap.mjs'

const CACHE_POLL_MS = 5
const MAX_CACHE_POLLS = 100

/**
 * Each public method except `keepTabsAlive` carries out the `HostRequest` whose `op` is the method's name.
 * A method declines its request by throwing.
 */
export class Operations {
  #program
  #handover
  /** @type {Set<string>} */
  #releasingSessionIds = new Set()
  /**
   * The event stream of each browser tab that shows a session.
   * @type {Set<{sessionId: string, controller: AbortController}>}
   */
  #tabStreams = new Set()

  /**
   * @param {import('./program.mjs').Program} program
   * @param {import('./handover.mjs').Handover} handover
   */
  constructor(program, handover) {
    this.#program = program
    this.#handover = handover
  }

  /**
   * Track the event streams of open tabs, and hide from the tabs that a session is released for an import.
   * Turns are never added to a live session, because its next turn would repeat a turn number. The session is released
   * instead, and `refresh` ends its streams after the import, which makes its tabs subscribe again.
   * @param {Harness.Context} ctx
   */
  keepTabsAlive(ctx) {
    const tabStreams = this.#tabStreams
    wrap(ctx, ctx.sessionController, 'follow', async function* (follow, request, signal) {
      const stream = { sessionId: request.address.sessionId, controller: new AbortController() }
      try {
        for await (const frame of follow(request, AbortSignal.any([signal, stream.controller.signal]))) {
          tabStreams.add(stream)
          yield frame
        }
      } finally {
        tabStreams.delete(stream)
      }
    })
    // A tab that hears of the removal disables its input for good. Throwing keeps the event from the later listeners.
    /** @param {string} sessionId */
    const hideRelease = (sessionId) => {
      if (this.#releasingSessionIds.has(sessionId)) throw new Error('released for a sync')
    }
    ctx.on('api-session/removed', hideRelease, { prepend: true })
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  archive(ctx, { id }) {
    return ctx.workspaceRegistry.archiveSession(id)
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  unarchive(ctx, { id }) {
    const registry = ctx.workspaceRegistry
    if (registry.unarchiveSession) return registry.unarchiveSession(id)
    // Harness 0.1.5 can only archive, so we take the id out of its list in the way that it puts one in.
    return registry.enqueueOperation(() => {
      const state = registry.requireState()
      const archivedSessionIds = state.archivedSessionIds.filter((archivedId) => archivedId !== id)
      return registry.setState({ ...state, archivedSessionIds })
    })
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  pin(ctx, { id }) {
    return ctx.workspaceRegistry.pinSession(id)
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  unpin(ctx, { id }) {
    return ctx.workspaceRegistry.unpinSession(id)
  }

  /**
   * Run `doctor` exactly as a sync would be run from this web host.
   * The request is always declined, because the reason for declining is the only way to send the findings back.
   */
  async check() {
    const findings = await this.#program.run('doctor', '--remote-only', '--json')
    throw new Error(JSON.stringify(findings ?? { checks: [] }))
  }

  /**
   * Create a workspace for a folder, unless the folder has one.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async create(ctx, { id: title, to: folder }) {
    const workspace = await ctx.workspaceRegistry.resolveByPath(folder)
    if (!workspace) await ctx.workspaceRegistry.create(folder, title)
  }

  /**
   * Take a session out of every workspace.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async detach(ctx, { id }) {
    for (const workspace of ctx.workspaceRegistry.list()) await workspace.detachSession(id)
  }

  /**
   * Add a session to the workspace of a folder. This throws if the folder has no workspace.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async attach(ctx, { id, to: folder }) {
    const workspace = /** @type {Harness.Workspace} */ (await ctx.workspaceRegistry.resolveByPath(folder))
    await workspace.attachSession(id)
  }

  /**
   * Give a session the position in the sidebar, and the pin, of the session that it replaces.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async succeed(ctx, { id, to: replacedId }) {
    const registry = ctx.workspaceRegistry
    const workspace = registry
      .list()
      .find(({ sessionIds }) => sessionIds.includes(id) && sessionIds.includes(replacedId))
    await workspace?.insertSessionBefore(id, replacedId)
    if (registry.pinnedSessionIds?.includes(replacedId)) await registry.pinSession(id)
  }

  /**
   * Make the web host and its tabs read a log again after session-sync has changed it. An open session is left alone.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async refresh(ctx, { id }) {
    if (ctx.sessions.get(id)) return
    this.#handover.recordImport(id)
    try {
      await rebuildCachedSummary(ctx, id)
    } finally {
      for (const stream of this.#tabStreams) {
        if (stream.sessionId === id) stream.controller.abort()
      }
    }
  }

  /**
   * Close an idle session, so that session-sync can take the lock on its log. A session that is at work is declined.
   * @param {Harness.Context} ctx
   * @param {Python.HostRequest} request
   */
  async release(ctx, { id }) {
    const agent = ctx.get('agents').get(id)
    if (!agent) return
    const activity = await ctx.waterfall('workspace/session-activity', { sessionId: id }, async () => [])
    // Nothing is awaited between this check and the disposal, so no turn can start in between.
    // Harness 0.1.5 does not answer the question about a session's activity, so we look for background work too.
    const isIdle = activity.length === 0 && agent.status === 'idle' && !hasBackgroundWork(ctx, id)
    if (!isIdle || this.#handover.hasCallInProgress(id)) throw SESSION_BUSY
    // Stopping a turn leaves its queue in place, and closing the session cancels the queue.
    const returned = [this.#handover.returnedPrompts.get(id), ...queuedPrompts(agent)].filter(Boolean).join('\n\n')
    if (returned) this.#handover.returnedPrompts.set(id, returned)
    this.#releasingSessionIds.add(id)
    try {
      const disposal = this.#handover.agentHandles.get(id)?.dispose() ?? disposeWithoutHandle(ctx, id)
      await disposal
    } finally {
      this.#releasingSessionIds.delete(id)
    }
  }
}

/**
 * Return the text of each prompt that waits for the agent. The harness's own notices, as after /plan, do not count.
 * @param {Harness.Agent} agent
 */
function queuedPrompts({ inbox }) {
  const prompts = [...inbox.nextStep, ...inbox.nextTurn].filter((message) => message.source.kind === 'user')
  return prompts.map(({ content }) => content.map((block) => block.text ?? '').join(''))
}

/**
 * Compute again what the harness caches about a session's log, such as its title, and send the tabs its sidebar row.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 */
async function rebuildCachedSummary(ctx, sessionId) {
  const cache = ctx.get('sessionProjectionCache')
  if (!cache) return
  await cache.table?.delete(sessionId)
  const log = await ctx.sessionPersistence.open(sessionId, 'read')
  try {
    const content = await log.read()
    cache.coldSnapshot(log.header, log.inheritedEventCount, content.events ?? content)
  } finally {
    await log.close()
  }
  // The cache stores its result in the background, and gives nothing to wait on.
  for (let polls = 0; polls < MAX_CACHE_POLLS && !isCached(cache, log); polls++) {
    await new Promise((resolve) => setTimeout(resolve, CACHE_POLL_MS))
  }
  const sidebar = await ctx.get('sessionController')?.list({}, new AbortController().signal)
  const sidebarRow = sidebar?.items.find((item) => item.sessionId === sessionId)
  if (sidebarRow) ctx.emit('api-session/added', sidebarRow)
}

/**
 * Return whether the cache has stored its summary of the log.
 * @param {Harness.ProjectionCache} cache
 * @param {Harness.OpenLog} log
 */
function isCached(cache, { header, inheritedEventCount }) {
  if (!cache.cachedSnapshot) return false
  // Harness 0.1.5 needs the count as the second argument. Later releases take a list of keys there.
  const needsCount = cache.cachedSnapshot.length > 2
  return Boolean(needsCount ? cache.cachedSnapshot(header, inheritedEventCount) : cache.cachedSnapshot(header))
}

/**
 * Dispose of the agent of a session that was open before the companion was loaded, so that we have no handle for it.
 * This searches private fields of the harness. Where those differ it throws, and the session stays locked.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 */
function disposeWithoutHandle(ctx, sessionId) {
  for (const runtime of ctx.registry.values()) {
    for (const fiber of runtime.fibers) {
      for (const dispose of fiber._disposables) {
        if (dispose[Symbol.for('cordis.effect')]?.label === `agentLoop.lifecycle(${sessionId})`) return dispose()
      }
    }
  }
  throw new Error('this harness holds its sessions in a way that is not known here')
}
