// Carries out what the user chooses in our menu, banner and rules dialog, and shows the outcome.

/**
 * @typedef {'start' | 'stop' | 'now' | 'history' | 'repair' | 'allow' | 'both' | 'mine' | 'theirs' | 'rules'
 *   | 'follow' | 'unfollow' | 'share' | 'dismiss' | 'copy' | 'open-other' | 'dismiss-split' | 'continue'
 *   | 'undo'} Choice A button or menu entry.
 */

/**
 * The action that the web host carries out for each choice.
 * @type {Record<Exclude<Choice, 'share' | 'dismiss' | 'copy' | 'open-other' | 'dismiss-split'>, Route.Action>}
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
  continue: 'continue',
  undo: 'undo',
  rules: 'rules',
  follow: 'follow',
  unfollow: 'unfollow',
}

/**
 * Return the label of a choice's button or menu entry.
 * @param {Choice} choice
 * @param {Translate} t
 */
function choiceLabel(choice, t) {
  /** @type {Record<Choice, string>} */
  const labels = {
    start: t('Sync this session'),
    stop: t('Stop syncing'),
    now: t('Sync now'),
    history: t('Sync history'),
    repair: t('Repair'),
    allow: t('Send anyway'),
    both: t('Keep both'),
    mine: t('Keep this one'),
    theirs: t('Keep the other'),
    continue: t('Bring the files here'),
    undo: t('Undo'),
    rules: t('Sync by rule…'),
    follow: t('Sync all'),
    unfollow: t('End rule'),
    share: t('Share…'),
    dismiss: t('Got it'),
    'dismiss-split': t('Got it'),
    'open-other': t('Open the other session'),
    copy: t('Copy the command'),
  }
  return labels[choice]
}

/**
 * Carry out a choice of the user's, and show its outcome in a dialog or a toast.
 * @param {Choice} choice
 * @param {string} id The session's id, or the rule's folder for `follow` and `unfollow`.
 */
async function performChoice(choice, id) {
  if (choice === 'share') return openShareDialog(id)
  if (choice === 'dismiss') return dismissNote(id)
  if (choice === 'copy') return navigator.clipboard?.writeText(commandForFailure(pageState) ?? '')
  if (choice === 'open-other' || choice === 'dismiss-split') return actOnSplit(choice, id)
  const action = ACTIONS[choice]
  updateState({ runningFor: id })
  const result = await runOnHost(action, id)
  updateState({ runningFor: undefined })
  if (result.error && (choice === 'continue' || choice === 'undo')) showFilesError(id, result.error)
  else if (result.error) showError(result.error)
  else if (action === 'records') updateState({ historyDialog: result.records })
  else if (action === 'rules') updateState({ rulesDialog: result })
  else showSuccess(action, id, result)
}

/**
 * Hide the note about a session's files, until it has something else to say.
 * @param {string} sessionId
 */
function dismissNote(sessionId) {
  const note = pageState.board.notes?.[sessionId]
  if (note) updateState({ dismissedNotes: [...pageState.dismissedNotes, note.key] })
}

/**
 * @param {'open-other' | 'dismiss-split'} choice
 * @param {string} sessionId
 */
function actOnSplit(choice, sessionId) {
  const split = recentSplitOf(pageState, sessionId)
  if (!split) return
  if (choice === 'dismiss-split') dismissSplit(split)
  else harness.get('uiWorkspace')?.openSession(otherSessionOf(split, sessionId))
}

/** @param {Worded<Route.CommandError>} error */
function showError(error) {
  if (error.code === 'busy') showToast((t) => t('Another sync is running. Yours starts when it ends.'))
  else if (error.code === 'no-program') showToast(noProgramText)
  else if (error.code === 'session-open') showToast((t) => errorText(error, t))
  else showToast((t) => failureText(error, t))
}

/**
 * Confirm an action with a toast, unless the rules dialog or the session's banner already shows the outcome.
 * @param {Route.Action} action
 * @param {string} id
 * @param {Worded<Route.Result>} result
 */
function showSuccess(action, id, result) {
  if (pageState.rulesDialog || result.kept || syncNoticeFor(pageState, id)) return
  showToast((t) => successText(action, t))
}

/**
 * @param {Route.Action} action
 * @param {Translate} t
 */
function successText(action, t) {
  if (action === 'add') {
    return t('This session now syncs. Add its forks separately.')
  }
  if (action === 'remove') return t('No longer syncing. Copies stay where they are.')
  if (action === 'undo') return t('The project is as it was before.')
  return t('Synced.')
}
