// Checks for newer turns before a session is opened, and before anything that the user does can change its history.
import { rootSessionOf } from './activity.mjs'
import { inLanguage } from './wording.mjs'
import { wrap } from './wrap.mjs'

/** The time after an import in which a session is opened without a check. */
const IMPORT_VALID_MS = 3000

/** The page's calls that can start a turn, add to one, or compact the history. Each of them can be refused. */
const CALLS_THAT_RUN_THE_AGENT = new Set([
  'session/prompt',
  'session/updateQueue',
  'subagents/prompt',
  'commands/execute',
  'goals/create',
  'goals/edit',
  'goals/resume',
  'userQuestions/answer',
])
/** The calls that only add a setting or a mark, or copy the history. They wait for the check, and are not refused. */
const CALLS_THAT_ONLY_WAIT = new Set([
  'session/fork',
  'session/rename',
  'session/selectModel',
  'agentPresets/select',
  'goals/clear',
  'goals/complete',
  'messageFeedback/put',
  'messageFeedback/delete',
  'sessionFeedback/record',
])
/** The call by which the page answers an approval, or a question for which the turn is waiting. */
const ANSWER_CALL = '$events/result'

/** Holds back the moments at which a session may pass from one machine to another, until session-sync has checked. */
export class Handover {
  /**
   * The handle of each open session's agent. Only that handle can dispose of the agent, which frees the session's lock.
   * @type {Map<string, Harness.AgentHandle>}
   */
  agentHandles = new Map()
  /**
   * By session, the text of queued prompts that had to make way for newer turns. The page puts it into the editor.
   * @type {Map<string, string>}
   */
  returnedPrompts = new Map()
  /** The language of the page that last sent a request. */
  language = 'en'
  #program
  #checks
  #pushes
  /**
   * The calls that have passed the check and are being carried out by the harness.
   * @type {Set<{sessionId: string}>}
   */
  #callsInProgress = new Set()
  /**
   * By session, the refusal that the user was last given, and the kinds of call that it has stopped.
   * @type {Map<string, {key: string, kinds: Set<string>}>}
   */
  #lastRefusals = new Map()
  /**
   * By session, the time at which session-sync last imported turns into it.
   * @type {Map<string, number>}
   */
  #importedAt = new Map()

  /**
   * @param {import('./program.mjs').Program} program
   * @param {import('./checks.mjs').Checks} checks
   * @param {import('./pushes.mjs').Pushes} pushes
   */
  constructor(program, checks, pushes) {
    this.#program = program
    this.#checks = checks
    this.#pushes = pushes
  }

  /**
   * Return whether the harness is carrying out a call of the user's in the session, which must then stay open.
   * @param {string} sessionId
   */
  hasCallInProgress(sessionId) {
    return [...this.#callsInProgress].some((call) => call.sessionId === sessionId)
  }

  /**
   * Record that the session has just been imported, so that opening it needs no further check.
   * @param {string} sessionId
   */
  recordImport(sessionId) {
    this.#importedAt.set(sessionId, Date.now())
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
      const isChecked = this.hasCallInProgress(sessionId) || isJustImported
      const isSubagent = Boolean(options.parentAgent)
      if (!isSubagent && !isChecked && this.#program.isSelected(sessionId)) await this.#checks.waitForCheck(sessionId)
      return keepHandle(await resume(options, ...otherArgs))
    })
  }

  /**
   * Pull newer turns before each call of the page's that can change a selected session.
   * Every such call passes the gateway. A turn that starts by itself, as after a job or a reminder, does not.
   * @param {Harness.Context} ctx
   */
  checkBeforeCalls(ctx) {
    const gateway = ctx.typertGateway
    wrap(ctx, gateway, 'dispatchRpc', async (dispatch, endpoint, payload, ...otherArgs) => {
      const namedId = sessionNamedIn(gateway, endpoint, payload?.args ?? {})
      const sessionId = namedId && rootSessionOf(ctx, namedId)
      if (!sessionId || !this.#program.isSelected(sessionId)) return dispatch(endpoint, payload, ...otherArgs)
      const refusal = await this.#refusalAfterCheck(sessionId, endpoint)
      if (refusal && !this.#isSentAgain(sessionId, refusal, kindOf(endpoint, payload?.args ?? {}))) {
        // A call that is refused here leaves no row in the log, and the page puts its text back into the editor.
        const message = inLanguage(refusal.message, this.language)
        return { ok: false, error: { code: 'session-sync/behind', message, details: {} } }
      }
      const call = { sessionId }
      this.#callsInProgress.add(call)
      try {
        if (refusal?.takeover) await this.#takeOver(sessionId, refusal.takeover)
        return await dispatch(endpoint, payload, ...otherArgs)
      } finally {
        this.#callsInProgress.delete(call)
      }
    })
  }

  /**
   * Return whether this refusal has stopped a call of this kind before, and note that it now has.
   * @param {string} sessionId
   * @param {Python.Refusal} refusal
   * @param {string} kind
   */
  #isSentAgain(sessionId, { key }, kind) {
    const last = this.#lastRefusals.get(sessionId)
    const kinds = last?.key === key ? last.kinds : new Set()
    const isSentAgain = kinds.has(kind)
    this.#lastRefusals.set(sessionId, { key, kinds: kinds.add(kind) })
    return isSentAgain
  }

  /**
   * Wait for a check, and return session-sync's reason to refuse this call, if it has one.
   * @param {string} sessionId
   * @param {string} endpoint
   */
  async #refusalAfterCheck(sessionId, endpoint) {
    const isTakenOver = () => Boolean(this.#program.view.unsettled?.[sessionId]?.taken_over_by)
    const wasTakenOver = isTakenOver()
    await this.#checks.waitForCheck(sessionId)
    this.#checks.forgetEarlyCheck()
    // This wait has no time limit, because the agent must not start while the project's files are being replaced.
    if (CALLS_THAT_RUN_THE_AGENT.has(endpoint) && this.#program.view.checks_files?.includes(sessionId)) {
      await this.#program.run('hook', 'files', sessionId, 'take')
    }
    // An answer belongs to a turn that is running already. It is refused only if the page has yet to warn of a takeover.
    const isRefusable =
      endpoint === ANSWER_CALL ? isTakenOver() && !wasTakenOver : CALLS_THAT_RUN_THE_AGENT.has(endpoint)
    return isRefusable ? this.#program.view.refusals?.[sessionId] : undefined
  }

  /**
   * Record the user's decision to go on without the other machine's work, and have that machine told.
   * @param {string} sessionId
   * @param {Python.Takeover} takeover
   */
  async #takeOver(sessionId, takeover) {
    await this.#program.run('hook', 'go-on', sessionId, JSON.stringify(takeover))
    this.#pushes.afterTakeover(sessionId)
  }
}

/**
 * Return the id of the session that a call can change, or undefined if the call needs no check.
 * @param {Harness.Services['typertGateway']} gateway
 * @param {string} endpoint
 * @param {Harness.CallArguments} args
 */
function sessionNamedIn(gateway, endpoint, { agentId, request, eventId, outcome }) {
  if (endpoint === ANSWER_CALL) {
    return outcome?.kind === 'result' ? gateway.pendingRemoteEvents?.get(String(eventId))?.frame.agentId : undefined
  }
  // Taking a prompt out of the queue only makes less happen.
  if (request?.action?.kind === 'remove') return undefined
  if (!CALLS_THAT_RUN_THE_AGENT.has(endpoint) && !CALLS_THAT_ONLY_WAIT.has(endpoint)) return undefined
  return agentId ?? request?.sessionId ?? request?.parentSessionId
}

/**
 * Return what has to be the same for a call to count as being sent again. Each slash command is a kind of its own.
 * @param {string} endpoint
 * @param {Harness.CallArguments} args
 */
function kindOf(endpoint, { line = '' }) {
  return `${endpoint} ${line.trim().split(/\s/)[0]}`
}
