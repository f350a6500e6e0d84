// Sends requests to our route in the web host (route.mjs), which runs session-sync for the page.

const ROUTE = 'api/session-sync'

/**
 * Send a request to the web host, and return the result of its action, if it has one.
 * Every response also carries the current sync status, which is copied into the page's state.
 * @param {Route.Request} fields
 */
async function sendRequest(fields) {
  /** @type {Route.Request} */
  const request = {
    known: pageState.board.stamp,
    language: activeLanguage(),
    shown: document.visibilityState === 'visible' ? pageState.shownSessionId : undefined,
    isSharing: pageState.shareDialog !== undefined,
    ...fields,
  }
  const response = await fetch(ROUTE, { method: 'POST', body: JSON.stringify(request) })
  /** @type {Worded<Route.Response>} */
  const { result, returnedPrompts, ...status } = await response.json()
  const keys = /** @type {(keyof Route.Status)[]} */ (Object.keys(status))
  const hasChanged = keys.some((key) => JSON.stringify(status[key]) !== JSON.stringify(pageState[key]))
  if (hasChanged) updateState(status)
  if (returnedPrompts) updateState({ textForEditor: { sessionId: String(request.shown), text: returnedPrompts } })
  followSplit()
  return result
}

/**
 * Send a request whose result does not matter, and ignore a failure. With no fields, it only refreshes the status.
 * @param {Route.Request} [fields]
 */
function notifyHost(fields = {}) {
  sendRequest(fields).catch(() => {})
}

/**
 * Have the web host carry out an action, and return its result. A failed request gives the error `no-program`.
 * @param {Route.Action} action
 * @param {string} [id] The session, share or folder that the action is for.
 * @param {string} [viewer] The fingerprint of the viewer to admit or deny.
 * @returns {Promise<Worded<Route.Result>>}
 */
async function runOnHost(action, id, viewer) {
  try {
    return /** @type {Worded<Route.Result>} */ (await sendRequest({ act: action, id, viewer }))
  } catch {
    return { error: { code: 'no-program' } }
  }
}

/**
 * Return the message of an error, followed by its remedy.
 * @param {{message?: string, remedy?: string}} error
 * @param {Translate} t
 */
function errorText({ message = '', remedy = '' }, t) {
  return t('{first} {second}', { first: message, second: remedy })
}

/**
 * @param {{message?: string, remedy?: string}} error
 * @param {Translate} t
 */
function failureText(error, t) {
  return t('Sync failed: {message}', { message: errorText(error, t) })
}

/** @param {Translate} t */
function noProgramText(t) {
  return t('session-sync could not be started. Run: {command}', { command: 'session-sync companion install' })
}
