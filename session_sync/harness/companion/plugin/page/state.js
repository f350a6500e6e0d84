// The state that all of our components share. A component that calls usePageState renders again when it changes.

/**
 * @typedef {object} OpenDialog
 * @property {string} title
 * @property {Worded<Python.Dialog>} [content] This is missing until it has arrived.
 * @property {{action: string, value: string}} [source] The action that fetches the content.
 */
/**
 * @typedef {object} LocalState The part of the state that only this tab knows.
 * @property {Set<string>} selectedIds The model's selected sessions, for quick look-ups.
 * @property {string[]} dismissed The key of each notice that the user has dismissed.
 * @property {OpenDialog[]} dialogs Only the last one is shown.
 * @property {string[]} running The actions that have been asked for, and have not ended.
 * @property {boolean} [isUnreachable] Whether the last request to the web host failed.
 * @property {boolean} [showsOwnSettings] Whether our page is open as a dialog, in a harness that cannot open it.
 * @property {string} [shownSessionId]
 * @property {{sessionId: string, text: string}} [textForEditor] Text to add to a session's draft, once it is shown.
 * @property {string} [toast]
 */
/** @typedef {Worded<Route.Status> & LocalState} PageState */

const DISMISSED_KEY = 'session-sync.dismissed'
const MAX_DISMISSED = 200

/** @type {PageState} */
let pageState = {
  stamp: '',
  lastSuccess: '',
  working: [],
  sending: [],
  unchecked: [],
  selectedIds: new Set(),
  dismissed: [],
  dialogs: [],
  running: [],
}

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
 * Return the status of a session, or undefined if it is neither synced nor shared.
 * @param {PageState} state
 * @param {string} sessionId
 */
function sessionStatus({ model, selectedIds, working, sending }, sessionId) {
  const status = model?.sessions[sessionId] ?? (selectedIds.has(sessionId) ? model?.usual : undefined)
  return status && withLiveStatus(status, working.includes(sessionId), sending.includes(sessionId))
}

/**
 * Return the status of the whole machine.
 * @param {PageState} state
 * @param {Translate} t
 * @returns {Worded<Python.Status>}
 */
function overallStatus({ model, stamp, isUnreachable, working, sending }, t) {
  if (isUnreachable) return { mark: 'offline', label: t('The harness does not answer') }
  if (model) return withLiveStatus(model.overall, working.length > 0, sending.length > 0)
  return stamp ? { mark: 'attention', label: t('session-sync does not start') } : { mark: 'waiting', label: t('Sync') }
}

/**
 * @param {Worded<Python.Status>} status
 * @param {boolean} isWorking
 * @param {boolean} isSending
 */
function withLiveStatus(status, isWorking, isSending) {
  const live = pageState.model?.live[isWorking ? 'working' : 'sending']
  return live && status.is_calm && (isWorking || isSending) ? { ...status, mark: live.mark, label: live.label } : status
}

/** @returns {string[]} */
function loadDismissed() {
  return JSON.parse(localStorage.getItem(DISMISSED_KEY) ?? '[]')
}

/** @param {string} key */
function dismiss(key) {
  const dismissed = [...loadDismissed(), key].slice(-MAX_DISMISSED)
  localStorage.setItem(DISMISSED_KEY, JSON.stringify(dismissed))
  updateState({ dismissed })
}
