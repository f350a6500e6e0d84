// The state that all of our components share. A component that calls usePageState renders again when it changes.

/**
 * @typedef {object} LocalState The part of the state that only this tab knows.
 * @property {string[]} dismissedNotes The key of each note about a session's files that the user has dismissed.
 * @property {string[]} dismissedSplits The new session of each split whose notice the user has dismissed.
 * @property {string} [shownSessionId]
 * @property {{sessionId: string, text: string}} [textForEditor] Text to add to a session's draft, once it is shown.
 * @property {{host: string, items: Worded<Python.Item>[]}} [sideDialog] The side of a conflict that is being read.
 * @property {string} [runningFor] The session or folder for which a command is running.
 * @property {string} [headerMenuSession] The session whose header menu is open.
 * @property {(t: Translate) => string} [toast] Returns the text of the toast that is shown.
 * @property {Python.Transfer[]} [historyDialog] The transfers to list, while that dialog is open.
 * @property {{folder?: string}} [rulesDialog] The folder of the session from which that dialog was opened.
 * @property {{sessionId: string, error: Worded<Route.CommandError>}} [filesDialog] Why files could not be replaced.
 * @property {ShareDialogState} [shareDialog]
 */
/** @typedef {Worded<Route.Status> & LocalState} PageState */

/** @type {PageState} */
let pageState = { board: {}, health: {}, unchecked: [], shares: [], dismissedNotes: [], dismissedSplits: [] }

/** @type {Set<() => void>} */
const stateListeners = new Set()

/** @param {Partial<PageState>} changes */
function updateState(changes) {
  pageState = { ...pageState, ...changes }
  for (const listener of stateListeners) listener()
}

/**
 * Call the listener after every change of the state. Return the function that unsubscribes it.
 * @param {() => void} listener
 */
function subscribeToState(listener) {
  stateListeners.add(listener)
  return () => stateListeners.delete(listener)
}

function usePageState() {
  return react.useSyncExternalStore(subscribeToState, () => pageState)
}

/**
 * Return whether the session is in the selection, and so is synced.
 * @param {PageState} state
 * @param {string} sessionId
 */
function isSelected(state, sessionId) {
  return state.board.selected?.includes(sessionId) === true
}

/**
 * Return the join requests that wait for an answer, in all shares of the session.
 * @param {PageState} state
 * @param {string} sessionId
 */
function joinRequestsFor(state, sessionId) {
  return state.shares.filter((share) => share.session === sessionId).flatMap((share) => share.waiting)
}
