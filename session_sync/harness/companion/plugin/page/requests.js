// Sends requests to our route in the web host (route.mjs), which runs session-sync for the page.

const ROUTE = 'api/session-sync'

let requestsSent = 0
let newestAnswered = 0

/**
 * Send a request to the web host, and return the outcome of its action, if it has one.
 * Every response also carries the current status, which is copied into the page's state.
 * @param {Route.Request} fields
 */
async function sendRequest(fields) {
  const isVisible = document.visibilityState === 'visible'
  /** @type {Route.Request} */
  const request = {
    known: pageState.stamp,
    language: activeLanguage(),
    isVisible,
    isUsed: isUserPresent(),
    shown: isVisible ? pageState.shownSessionId : undefined,
    isSharing: pageState.dialogs.some((dialog) => dialog.content?.is_live),
    ...fields,
  }
  const number = ++requestsSent
  const response = await fetch(ROUTE, { method: 'POST', body: JSON.stringify(request) })
  /** @type {Worded<Route.Response>} */
  const { outcome, returnedPrompts, ...status } = await response.json()
  // An action is answered after later polls, but with a newer status.
  if (number > newestAnswered || fields.action) takeStatus(status)
  newestAnswered = Math.max(newestAnswered, number)
  if (returnedPrompts) updateState({ textForEditor: { sessionId: String(request.shown), text: returnedPrompts } })
  followSplit()
  return outcome
}

/** @param {Worded<Route.Status>} status It has no `model` if the page has the current one. */
function takeStatus({ model, stamp, ...live }) {
  const previous = pageState
  if (model !== undefined) {
    updateState({ ...live, stamp, model, selectedIds: new Set(model?.selected), isUnreachable: false })
    announceNewProblem(previous)
    refreshDialogs()
    return
  }
  const keys = /** @type {(keyof typeof live)[]} */ (Object.keys(live))
  const hasChanged = keys.some((key) => JSON.stringify(live[key]) !== JSON.stringify(previous[key]))
  if (hasChanged || previous.isUnreachable) updateState({ ...live, isUnreachable: false })
}

/**
 * Send a request whose result does not matter. With no fields, it only refreshes the status.
 * @param {Route.Request} [fields]
 */
function notifyHost(fields = {}) {
  sendRequest(fields).catch(() => {
    if (!pageState.isUnreachable) updateState({ isUnreachable: true })
  })
}
