// The HTTP route through which our page code runs session-sync. The harness lets only its owner's browser reach it.
import { toWordedJson } from './wording.mjs'

/**
 * The arguments of session-sync for each command that the page may ask for.
 * @type {Record<Route.Command, (id: string, viewer: string, sides: Python.ConflictSide[]) => string[]>}
 */
const COMMANDS = {
  add: (id) => ['add', '--json', '--', id],
  remove: (id) => ['remove', '--json', '--', id],
  sync: () => ['sync', '--json'],
  records: (id) => ['logs', '--json', '--', id],
  allow: (id) => ['allow', '--json', '--', id],
  follow: (folder) => ['add', '--json', '--follow', folder ? `--workspace=${folder}` : '--all'],
  unfollow: (folder) => ['unfollow', '--json', ...(folder ? ['--', folder] : ['--all'])],
  both: (id) => ['resolve', '--json', '--', id],
  mine: (id) => ['resolve', '--json', '--keep', 'mine', '--', id],
  theirs: (id) => ['resolve', '--json', '--keep', 'theirs', '--', id],
  continue: (id) => ['continue', '--json', '--yes', '--', id],
  worktree: (id) => ['continue', '--json', '--worktree', '--', id],
  undo: (id) => ['continue', '--json', '--undo', '--', id],
  'read-mine': (id, _, [mine]) => showSide(id, mine, []),
  'read-theirs': (id, _, [, theirs]) => showSide(id, theirs, [theirs?.copy ? `--copy=${theirs.copy}` : '--remote']),
  // Without a terminal and without --yes, this only says what would be published.
  preview: (id) => ['share', 'create', '--json', '--allow-import', '--', id],
  publish: (id) => ['share', 'create', '--json', '--allow-import', '--yes', '--', id],
  links: () => ['share', 'list', '--json'],
  admit: (id, viewer) => ['share', 'approve', '--json', '--', id, viewer],
  deny: (id, viewer) => ['share', 'deny', '--json', '--', id, viewer],
  unshare: (id) => ['share', 'stop', '--json', '--', id],
}
const JOIN_REQUEST_POLL_MS = 5000

/**
 * Register the route. It carries out the action of each request, and answers with the current sync status.
 * @param {Harness.Context} ctx
 * @param {import('./program.mjs').Program} program
 * @param {import('./handover.mjs').Handover} handover
 * @param {import('./checks.mjs').Checks} checks
 * @param {import('./inbox.mjs').Inbox} inbox
 */
export function registerPageRoute(ctx, program, handover, checks, inbox) {
  let sharesServedAt = 0

  /** Serve the shares, which picks up new join requests, unless that was done a moment ago. */
  function pollJoinRequests() {
    if (program.shares.length === 0 || Date.now() - sharesServedAt <= JOIN_REQUEST_POLL_MS) return
    sharesServedAt = Date.now()
    program.serveShares()
  }

  /** @param {Request} httpRequest */
  async function respond(httpRequest) {
    const request = /** @type {Route.Request} */ (await httpRequest.json())
    handover.language = String(request.language).slice(0, 2)
    if (request.missing) inbox.failedFeatures.add('parts of the page')
    const isBackInTab = request.act === 'focus'
    const isTypingInSyncedSession = request.act === 'typing' && program.isSelected(String(request.id))
    if (isBackInTab || isTypingInSyncedSession) checks.checkEarly({ isTyping: isTypingInSyncedSession })
    const shownId = request.shown ?? ''
    if (program.isSelected(shownId)) checks.keepWatching(shownId)
    // The user may have put the project right in another window.
    if (isBackInTab && program.view.notes?.[shownId]) program.run('hook', 'files', shownId)
    if (isBackInTab || request.isSharing) pollJoinRequests()
    const result = await carryOutAction(ctx, program, request)
    const { selectedIds: _, ...view } = program.view
    // The page's copy of the view is worded, so it is outdated once the language changes.
    const stamp = `${view.stamp} ${handover.language}`
    /** @type {Route.Response} */
    const response = {
      result,
      isConnected: true,
      board: stamp === request.known ? undefined : { ...view, stamp },
      health: program.health,
      shares: program.shares,
      unchecked: checks.uncheckedSessionIds,
      returnedPrompts: handover.returnedPrompts.get(shownId),
    }
    handover.returnedPrompts.delete(shownId)
    return new Response(toWordedJson(response, handover.language), { headers: { 'Content-Type': 'application/json' } })
  }

  const route = { path: '/api/session-sync', methods: ['POST'], requestBody: 'buffered', fetch: respond }
  ctx.connection.fetch.register(route)
}

/**
 * Carry out the action of a request and return its result, or undefined if the request asks for no action.
 * @param {Harness.Context} ctx
 * @param {import('./program.mjs').Program} program
 * @param {Route.Request} request
 * @returns {Promise<Route.Result | undefined>}
 */
async function carryOutAction(ctx, program, { act, id, viewer }) {
  if (act === 'rules') {
    const workspaces = ctx.get('workspaceRegistry')?.list() ?? []
    return { folder: workspaces.find((workspace) => workspace.sessionIds.includes(String(id)))?.path }
  }
  if (!isCommand(act)) return undefined
  const args = COMMANDS[act](String(id), String(viewer), program.view.unsettled?.[String(id)]?.sides ?? [])
  const result = /** @type {Route.Result | undefined} */ (await program.run(...args))
  if (!result) return { error: { code: 'no-program' } }
  // Another run holds the lock, so a sync is queued behind it.
  if (result.error?.code === 'busy') program.push()
  return result
}

/**
 * @param {string | undefined} action
 * @returns {action is Route.Command}
 */
function isCommand(action) {
  return action !== undefined && Object.hasOwn(COMMANDS, action)
}

/**
 * Return the arguments that print one side of a conflict. One more turn is asked for, in case the side has an open one.
 * @param {string} sessionId
 * @param {Python.ConflictSide | undefined} side
 * @param {string[]} whereItIs
 */
function showSide(sessionId, side, whereItIs) {
  return ['show', '--json', `--last=${(side?.turns ?? 0) + 1}`, ...whereItIs, '--', sessionId]
}
