// Works out what the user must be told about a session. The banner and the badge both show this.

/**
 * @typedef {object} Notice
 * @property {TextKey} key The key of the notice's text.
 * @property {Choice[]} choices The buttons with which the user can deal with the notice.
 */

/**
 * Return the notice about the syncing of a session, or undefined while all is well.
 * @param {PageState} state
 * @param {string} sessionId
 * @returns {Notice | undefined}
 */
function syncNoticeFor(state, sessionId) {
  const { board, health, unchecked, dismissed } = state
  const session = board.unsettled?.[sessionId]
  if (session?.problem) {
    // engine/views.py names each problem and remedy by the key of its text.
    return { key: /** @type {TextKey} */ (session.problem), choices: /** @type {Choice[]} */ (session.remedies) }
  }
  if (!isSelected(state, sessionId)) return undefined
  if (health.failure && !health.is_offline) return { key: 'failed', choices: ['now'] }
  if (unchecked.includes(sessionId)) return { key: health.is_offline ? 'offline' : 'unchecked', choices: ['now'] }
  const differences = board.arrivals?.[sessionId]
  if (differences && dismissed[sessionId] !== differences.turns) return { key: 'differs', choices: ['dismiss'] }
  return undefined
}

/**
 * Return the text of a notice, with its placeholders filled in from what is known about the session.
 * @param {PageState} state
 * @param {string} sessionId
 * @param {Notice} notice
 * @param {Translate} t
 */
function noticeText(state, sessionId, notice, t) {
  const session = state.board.unsettled?.[sessionId]
  /** @type {Pick<Python.MachineDifferences, 'host'> | undefined} */
  const otherMachine = state.board.arrivals?.[sessionId]
  return t(notice.key, {
    ...otherMachine,
    name: joinRequestsFor(state, sessionId)[0]?.name,
    code: session?.code,
    detail: session?.detail,
    message: errorText(state.health.failure),
  })
}
