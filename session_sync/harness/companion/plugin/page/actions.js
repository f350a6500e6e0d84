// Carries out what the user chooses in our menu, banner and rules dialog, and shows the outcome.

/**
 * @typedef {'start' | 'stop' | 'now' | 'history' | 'repair' | 'allow' | 'both' | 'mine' | 'theirs' | 'rules'
 *   | 'follow' | 'unfollow' | 'share' | 'dismiss'} Choice A button or menu entry, named by the key of its text.
 */

/**
 * The action that the web host carries out for each choice.
 * @type {Record<Exclude<Choice, 'share' | 'dismiss'>, Route.Action>}
 */
const ACTIONS = {
  start: 'add',
  stop: 'remove',
  now: 'sync',
  history: 'records',
  repair: 'both',
  allow: 'allow',
  both: 'both',
  mine: 'mine',
  theirs: 'theirs',
  rules: 'rules',
  follow: 'follow',
  unfollow: 'unfollow',
}

/**
 * Carry out a choice of the user's, and show its outcome in a dialog or a toast.
 * @param {Choice} choice
 * @param {string} id The session's id, or the rule's folder for `follow` and `unfollow`.
 */
async function performChoice(choice, id) {
  if (choice === 'share') return openShareDialog(id)
  if (choice === 'dismiss') return dismissDifferences(id)
  const action = ACTIONS[choice]
  updateState({ runningFor: id })
  const result = await runOnHost(action, id)
  updateState({ runningFor: undefined })
  if (result.error) showError(result.error)
  else if (action === 'records') updateState({ historyDialog: result.records })
  else if (action === 'rules') updateState({ rulesDialog: result })
  else showSuccess(action, id, result)
}

/**
 * Hide the notice that the project differs from the other machine's, until more turns arrive.
 * @param {string} sessionId
 */
function dismissDifferences(sessionId) {
  const differences = pageState.board.arrivals?.[sessionId]
  if (differences) updateState({ dismissed: { ...pageState.dismissed, [sessionId]: differences.turns } })
}

/** @param {Route.CommandError} error */
function showError(error) {
  if (error.code === 'busy') showToast('queued')
  else if (error.code === 'no-program') showToast('noProgram')
  else showToast('failed', { message: errorText(error) })
}

/**
 * Confirm an action with a toast, unless the rules dialog or the session's banner already shows the outcome.
 * @param {Route.Action} action
 * @param {string} id
 * @param {Route.Result} result
 */
function showSuccess(action, id, result) {
  if (pageState.rulesDialog || syncNoticeFor(pageState, id)) return
  if (action === 'add') showToast('added')
  else if (action === 'remove') showToast('removed')
  else if (action === 'sync' || action === 'allow') showToast('done')
  else showToast(result.kept ? 'resolved' : 'done')
  // Resolving a conflict moves this machine's turns into a new session, which is the second one in `kept`.
  if (action === 'mine' && result.kept) harness.get('uiWorkspace')?.openSession(result.kept[1].id)
}
