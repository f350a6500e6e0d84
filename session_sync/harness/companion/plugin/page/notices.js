// Works out what the user must be told about a session. The banner and the badge both show this.

/**
 * @typedef {object} Notice
 * @property {string} key What the notice is about: a problem that engine/views.py names, or one of the page's own.
 * @property {Choice[]} choices The buttons with which the user can deal with the notice.
 */

/**
 * Return the notice about the syncing of a session, or undefined while all is well.
 * @param {PageState} state
 * @param {string} sessionId
 * @returns {Notice | undefined}
 */
function syncNoticeFor(state, sessionId) {
  const { board, health, unchecked, dismissedNotes } = state
  const session = board.unsettled?.[sessionId]
  if (session?.problem) {
    // engine/views.py names each remedy as we name the choice that carries it out.
    return { key: session.problem, choices: /** @type {Choice[]} */ (session.remedies) }
  }
  if (!isSelected(state, sessionId)) return undefined
  if (health.failure && !health.is_offline) {
    return { key: 'failed', choices: commandForFailure(state) ? ['copy', 'now'] : ['now'] }
  }
  if (unchecked.includes(sessionId)) return { key: health.is_offline ? 'offline' : 'unchecked', choices: ['now'] }
  const split = recentSplitOf(state, sessionId)
  if (split) {
    const canOpenOther = isSelected(state, otherSessionOf(split, sessionId))
    return { key: 'split', choices: canOpenOther ? ['open-other', 'dismiss-split'] : ['dismiss-split'] }
  }
  const note = board.notes?.[sessionId]
  if (note && !dismissedNotes.includes(note.key))
    return { key: 'files', choices: /** @type {Choice[]} */ (note.choices) }
  return undefined
}

/**
 * Return the command that the remedy for a failed sync names, unless that is a sync, which has its own button.
 * @param {PageState} state
 */
function commandForFailure({ health }) {
  return health.failure?.commands?.find((command) => command.arguments?.[0] !== 'sync')?.line
}

/**
 * Return the text of a notice, with its fields filled in from what is known about the session.
 * @param {PageState} state
 * @param {string} sessionId
 * @param {Notice} notice
 * @param {Translate} t
 */
function noticeText(state, sessionId, notice, t) {
  const { board, health } = state
  const session = board.unsettled?.[sessionId]
  if (session?.problem === notice.key) return problemText(session, t)
  const split = recentSplitOf(state, sessionId)
  if (notice.key === 'split' && split) return splitText(state, split, sessionId, t)
  switch (notice.key) {
    case 'failed':
      return failureText(health.failure ?? {}, t)
    case 'offline':
      return t('You are offline, so newer turns were not checked for. Your turns are sent later.')
    case 'unchecked':
      return t('Not checked for newer turns: the repository did not answer in time.')
    case 'files':
      return board.notes?.[sessionId]?.lines[0] ?? ''
    default:
      return t('“{name}” asks to read this session.', joinRequestsFor(state, sessionId)[0])
  }
}

/**
 * Say what keeps a session from being in sync. The meaning of its `detail` depends on the problem.
 * @param {Worded<Python.SessionView>} session
 * @param {Translate} t
 */
function problemText({ problem, detail, running, taken_over_by }, t) {
  if (problem === 'running' && running) return runningText(running, t)
  const command = 'session-sync status'
  /** @type {Record<string, string>} */
  const texts = {
    'taken-over': takenOverText(taken_over_by, t),
    'split-waiting': t('This session was also continued on {host}. It is split in two when the work here ends.', {
      host: detail,
    }),
    behind: t('Another computer has newer turns.'),
    busy: t('Another computer has newer turns. They come in once the work here has ended.'),
    'open-elsewhere': t('Newer turns wait, because another program has this session open. Close it there.'),
    blocked: t('Newer turns wait, because this session could not be released. Restart dsh web.'),
    'held-elsewhere': t('{host} has newer turns that seem to hold a secret. Allow them there first.', { host: detail }),
    secret: t('Not sent: {cause}.', { cause: detail }),
    conflict: t('This session was continued on two computers. Nothing is lost.'),
    rewritten: t('This session’s log was edited, here or elsewhere. Which version is right?'),
    copies: t('Another computer has turns of its own, which only the repository holds.'),
    log: t('This session cannot be read in full.'),
    leaving: t('This session stops syncing once all its turns are here.'),
    damaged: t('The repository’s copy is damaged. For the remedy, run: {command}', { command }),
    'folder-missing': t('This session’s folder, {folder}, is missing. For the remedy, run: {command}', {
      folder: detail,
      command,
    }),
    'preset-missing': t('This session’s agent preset, {name}, is missing on this computer.', { name: detail }),
    'provider-missing': t('This session’s model provider, {name}, is missing here. Choose another model.', {
      name: detail,
    }),
  }
  return texts[problem] ?? t('Not in sync: {cause}. For the remedy, run: {command}', { cause: detail, command })
}
