// Pushes a turn when it ends, and checks for newer turns before a session is opened or prompted.
import { inLanguage, tr } from './wording.mjs'
import { wrap } from './wrap.mjs'

/**
 * @typedef {object} Check One run of `session-sync hook before`, which pulls newer turns for all selected sessions.
 * @property {number} startedAt
 * @property {Promise<void>} finished
 * @property {boolean} [isFinished]
 * @property {boolean} [isOverdue] Whether a caller has already waited in vain, so that later callers do not wait.
 * @property {Python.PromptCheck} [result] It is missing while the check runs, and if session-sync could not run.
 */

/** The longest time for which opening or prompting a session waits for a check. */
const CHECK_TIMEOUT_MS = 3000
/** The time for which a check that was started early stands in for a new one. */
const EARLY_CHECK_VALID_MS = 5000
/** The time after an import in which a session is opened without a check. */
const IMPORT_VALID_MS = 3000

/** Runs session-sync at the moments when a session may pass from one machine to another. */
export class Handover {
  /**
   * The handle of each open session's agent. Only that handle can dispose of the agent, which frees the session's lock.
   * @type {Map<string, Harness.AgentHandle>}
   */
  agentHandles = new Map()
  /**
   * The sessions whose prompt has passed the check and is being handed to the harness.
   * @type {Set<string>}
   */
  promptingSessionIds = new Set()
  /** The language of the page that last sent a request. */
  language = 'en'
  #program
  /** @type {Check | undefined} */
  #runningCheck
  /** @type {Check | undefined} */
  #earlyCheck
  /**
   * By session, the reason for which a prompt was last refused. Each reason refuses only one prompt.
   * @type {Map<string, string>}
   */
  #lastRefusals = new Map()
  /**
   * By session, the time at which it was last used without a successful check.
   * @type {Map<string, number>}
   */
  #uncheckedAt = new Map()
  /**
   * By session, the time at which session-sync last imported turns into it.
   * @type {Map<string, number>}
   */
  #importedAt = new Map()

  /** @param {import('./program.mjs').Program} program */
  constructor(program) {
    this.#program = program
  }

  /** The sessions that were used without a check since the last successful sync. */
  get uncheckedSessionIds() {
    const syncedAt = Date.parse(this.#program.health.last_success ?? '') || 0
    return [...this.#uncheckedAt].filter(([, usedAt]) => usedAt > syncedAt).map(([sessionId]) => sessionId)
  }

  /** Start a check now, because the user is about to prompt: the tab got focus, or they began to type. */
  checkEarly() {
    this.#earlyCheck = this.#startOrJoinCheck()
  }

  /**
   * Record that the session has just been imported, so that opening it needs no further check.
   * @param {string} sessionId
   */
  recordImport(sessionId) {
    this.#importedAt.set(sessionId, Date.now())
  }

  /**
   * Sync a session and serve its shares whenever a turn ends, or an event such as a new title comes between turns.
   * @param {Harness.Context} ctx
   */
  pushAfterChanges(ctx) {
    /** @type {WeakSet<Harness.Session>} */
    const sessionsInTurn = new WeakSet()
    ctx.on('session/event', (session, { type }) => {
      if (type === 'turn/start') sessionsInTurn.add(session)
      if (type === 'turn/end') sessionsInTurn.delete(session)
      if (sessionsInTurn.has(session) || session.header.origin === 'subagent') return
      if (type !== 'turn/end' && !this.#program.config.pushAfter?.includes(type)) return
      const isSynced = this.#program.isSelectedOrFollowed(session)
      const isShared = this.#program.isShared(session.id)
      if (!(isSynced || isShared)) return
      const push = () => {
        if (isSynced) this.#program.push()
        // A sync also serves the shares, but only after the repository has answered.
        if (isShared) this.#program.serveShares()
      }
      // The event is not on disk until the session has been flushed.
      ctx.sessions.flush(session).then(push, push)
    })
  }

  /**
   * Sync whenever the user pins, unpins, archives or unarchives a synced session.
   * @param {Harness.Context} ctx
   */
  pushAfterPinOrArchive(ctx) {
    ctx.on('domain/changed', ({ domain, table }) => {
      if (domain !== 'workspace' || table !== '') return
      setImmediate(() => {
        if (havePinsOrArchiveChanged(ctx.workspaceRegistry, this.#program.view)) this.#program.push()
      })
    })
  }

  /**
   * Pull newer turns before the harness opens a selected session, and keep the handle of every agent that it starts.
   * @param {Harness.Context} ctx
   */
  checkBeforeResuming(ctx) {
    /** @param {Harness.AgentHandle} handle */
    const keepHandle = (handle) => {
      this.agentHandles.set(handle.agent.id, handle)
      return handle
    }
    ctx.on('agent/disposed', ({ agent }) => {
      this.agentHandles.delete(agent.id)
    })
    wrap(ctx, ctx.agents, 'create', async (create, ...args) => keepHandle(await create(...args)))
    wrap(ctx, ctx.agents, 'resume', async (resume, options, ...otherArgs) => {
      const sessionId = options.resumeSessionId
      const isJustImported = Date.now() - (this.#importedAt.get(sessionId) ?? 0) < IMPORT_VALID_MS
      const isChecked = this.promptingSessionIds.has(sessionId) || isJustImported
      const isSubagent = Boolean(options.parentAgent)
      if (!isSubagent && !isChecked && this.#program.isSelected(sessionId)) await this.#waitForCheck(sessionId)
      return keepHandle(await resume(options, ...otherArgs))
    })
  }

  /**
   * Pull newer turns before each prompt in a selected session.
   * If there are newer turns that cannot be imported, the prompt is refused once, and goes through when sent again.
   * @param {Harness.Context} ctx
   */
  checkBeforePrompts(ctx) {
    wrap(ctx, ctx.sessionController, 'prompt', async (sendPrompt, request, ...otherArgs) => {
      const { sessionId } = request
      if (!this.#program.isSelected(sessionId)) return sendPrompt(request, ...otherArgs)
      const checkResult = await this.#waitForCheck(sessionId)
      this.#earlyCheck = undefined
      const refusal = checkResult?.refusals?.[sessionId]
      if (refusal && this.#lastRefusals.get(sessionId) !== refusal) {
        this.#lastRefusals.set(sessionId, refusal)
        // A prompt that is refused here leaves no row in the log, and the page puts its text back into the editor.
        const message = tr('Newer turns from another computer cannot come in yet. Send again to go on without them.')
        const error = new Error(inLanguage(message, this.language))
        throw Object.assign(error, { isDSHRemoteError: true, code: 'session-sync/behind', details: {} })
      }
      this.promptingSessionIds.add(sessionId)
      try {
        return await sendPrompt(request, ...otherArgs)
      } finally {
        this.promptingSessionIds.delete(sessionId)
      }
    })
  }

  /**
   * Wait a short time for a check, and return its result, or undefined if there is none yet.
   * A recent early check is used in place of a new one, and nothing is waited for while the machine is offline.
   * @param {string} sessionId The session to record as unchecked, unless the check succeeds in time.
   */
  async #waitForCheck(sessionId) {
    const isOffline = this.#program.health.is_offline
    let check = this.#earlyCheck
    if (!check || Date.now() - check.startedAt >= EARLY_CHECK_VALID_MS) check = this.#startOrJoinCheck()
    if (!(check.isFinished || check.isOverdue || isOffline)) {
      await waitAtMost(CHECK_TIMEOUT_MS, check.finished)
      check.isOverdue = !check.isFinished
    }
    if (!check.result?.isChecked) this.#uncheckedAt.set(sessionId, Date.now())
    return check.result
  }

  /** Return the check that is running, or else start one. One check covers all sessions, so callers can share it. */
  #startOrJoinCheck() {
    if (this.#runningCheck) return this.#runningCheck
    /** @type {Check} */
    const check = {
      startedAt: Date.now(),
      finished: this.#program.run('hook', 'before').then((output) => {
        check.result = /** @type {Python.PromptCheck | undefined} */ (output)
        check.isFinished = true
        this.#runningCheck = undefined
        if (check.result?.shouldPush) this.#program.push()
      }),
    }
    this.#runningCheck = check
    return check
  }
}

/**
 * Return whether a synced session was pinned, unpinned, archived or unarchived since session-sync last ran.
 * @param {Harness.WorkspaceRegistry} registry
 * @param {FileContent<Python.CompanionView>} view
 */
function havePinsOrArchiveChanged(registry, { selected = [], archived = [], pinned = [] }) {
  const archivedNow = new Set(registry.archivedSessionIds)
  const pinnedNow = new Set(registry.pinnedSessionIds)
  return (
    selected.some((id) => archivedNow.has(id)) ||
    selected.some((id) => pinnedNow.has(id) !== pinned.includes(id)) ||
    archived.some((id) => !archivedNow.has(id))
  )
}

/**
 * Wait until the promise settles or the time is up, whichever comes first.
 * @param {number} milliseconds
 * @param {Promise<void>} promise
 */
async function waitAtMost(milliseconds, promise) {
  let timer
  const timeout = new Promise((resolve) => {
    timer = setTimeout(resolve, milliseconds)
  })
  await Promise.race([promise, timeout])
  clearTimeout(timer)
}
