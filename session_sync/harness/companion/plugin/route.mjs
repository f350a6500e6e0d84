// The HTTP route through which our page code gets its status and runs its buttons. Only the owner's browser reaches it.
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto'
import { worded } from './wording.mjs'

const JOIN_REQUEST_POLL_MS = 5000
const SIGNING_KEY = randomBytes(32)

/**
 * @typedef {object} Features The parts of the companion that the route uses.
 * @property {import('./program.mjs').Program} program
 * @property {import('./handover.mjs').Handover} handover
 * @property {import('./checks.mjs').Checks} checks
 * @property {import('./pushes.mjs').Pushes} pushes
 * @property {import('./status.mjs').LiveStatus} status
 * @property {import('./inbox.mjs').Inbox} inbox
 */

/**
 * Register the route. It carries out the action of each request, and answers with the current status.
 * @param {Harness.Context} ctx
 * @param {Features} features
 */
export function registerPageRoute(ctx, { program, handover, checks, pushes, status, inbox }) {
  let sharesServedAt = 0

  /** Serve the shares, which picks up new join requests, unless that was done a moment ago. */
  function pollJoinRequests() {
    if (program.shares.length === 0 || Date.now() - sharesServedAt <= JOIN_REQUEST_POLL_MS) return
    sharesServedAt = Date.now()
    program.serveShares()
  }

  /**
   * Start the checks and syncs that are due because of what the user is doing.
   * @param {Route.Request} request
   */
  function keepUpWithUser({ act, id = '', shown = '', isVisible, isUsed = false, isSharing }) {
    const isBackInTab = act === 'focus'
    const isTypingInSyncedSession = act === 'typing' && program.isSelected(id)
    if (isBackInTab || isTypingInSyncedSession) checks.checkEarly({ isTyping: isTypingInSyncedSession })
    if (isVisible) checks.keepWatching(shown, { isUsed })
    // The user may have put the project right in another window.
    if (isBackInTab && program.view.unsettled?.[shown]?.checkouts?.length) program.run('hook', 'files', shown)
    if (isBackInTab || (isSharing && isUsed)) pollJoinRequests()
    status.lookAtLogsIfDue(pushes.workingIds)
    status.sendAgainIfDue()
  }

  /**
   * Carry out an action, if it is one that this web host has offered.
   * @param {Route.Request} request
   */
  async function carryOut({ action: token = '', value = '', language = '', isRefresh }) {
    const action = verified(token)
    if (!action) return undefined
    const outcome = await program.runWithInput(
      { action, value: String(value), language: String(language) },
      'hook',
      'act',
    )
    if (!isRefresh) status.noteChange()
    return /** @type {Python.Outcome | undefined} */ (outcome)
  }

  /** @param {Request} httpRequest */
  async function respond(httpRequest) {
    const request = /** @type {Route.Request} */ (await httpRequest.json())
    const language = String(request.language).slice(0, 2)
    handover.language = language
    if (request.missing) inbox.failedFeatures.add('parts of the page')
    keepUpWithUser(request)
    const outcome = request.action ? await carryOut(request) : undefined
    // A dialog need not wait for the status, and a tab that has one gets the newer one with its next request.
    const update = status.update()
    if (!status.stamp || (outcome && !outcome.dialog)) await update
    // The page's copy of the model is worded, so it is outdated once the language changes.
    const stamp = `${status.stamp} ${language}`
    const shownId = request.shown ?? ''
    /** @type {Route.Response} */
    const response = {
      outcome,
      stamp,
      model: stamp === request.known ? undefined : status.model ? { ...status.model, watched: {} } : null,
      lastSuccess: program.health.last_success ?? '',
      working: pushes.workingIds.filter((id) => program.isSelected(id)),
      sending: status.sendingIds,
      unchecked: checks.uncheckedSessionIds,
      returnedPrompts: handover.returnedPrompts.get(shownId),
    }
    handover.returnedPrompts.delete(shownId)
    const body = JSON.stringify(response, (key, part) =>
      key === 'action' && part ? signed(part) : worded(part, language),
    )
    return new Response(body, { headers: { 'Content-Type': 'application/json' } })
  }

  const route = { path: '/api/session-sync', methods: ['POST'], requestBody: 'buffered', fetch: respond }
  ctx.connection.fetch.register(route)
}

/**
 * Return a token for an action. The page can send the token back, but cannot make one for any other command.
 * @param {Python.Action} action
 */
function signed(action) {
  const content = Buffer.from(JSON.stringify(action)).toString('base64url')
  return `${content}.${signatureOf(content)}`
}

/**
 * Return the action in a token, or undefined if this web host has not signed it.
 * @param {string} token
 * @returns {Python.Action | undefined}
 */
function verified(token) {
  const [content, signature = ''] = String(token).split('.')
  const [given, expected] = [Buffer.from(signature), Buffer.from(signatureOf(content))]
  const isSigned = given.length === expected.length && timingSafeEqual(given, expected)
  return isSigned ? JSON.parse(Buffer.from(content, 'base64url').toString()) : undefined
}

/** @param {string} content */
function signatureOf(content) {
  return createHmac('sha256', SIGNING_KEY).update(content).digest('base64url')
}
