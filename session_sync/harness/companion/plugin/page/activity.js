// Tells the web host when the user is about to prompt, so that it can look for newer turns in good time.

const POLL_MS = 700
const POLL_WHILE_HIDDEN_MS = 3000
const REPORT_TYPING_EVERY_MS = 1000
const AWAY_MS = 30000

let lastUsedAt = 0

/** Return whether the user has used the pointer or the keyboard in this tab a moment ago. */
function isUserPresent() {
  return Date.now() - lastUsedAt < AWAY_MS
}

/**
 * Poll the sync status, and tell the web host whenever the user comes back to the tab.
 * Return the function that stops both.
 */
function watchUserPresence() {
  const listeners = new AbortController()
  const isVisible = () => document.visibilityState === 'visible'
  const reportFocus = () => {
    if (isVisible()) notifyHost({ act: 'focus' })
  }
  for (const event of ['focus', 'online', 'visibilitychange']) {
    addEventListener(event, reportFocus, { signal: listeners.signal })
  }
  // A user who comes back from another computer may find this tab still in focus, so the pointer counts too.
  const onUse = () => {
    const wasPresent = isUserPresent()
    lastUsedAt = Date.now()
    if (!wasPresent) reportFocus()
  }
  for (const event of ['pointermove', 'keydown'])
    addEventListener(event, onUse, { signal: listeners.signal, passive: true })
  // A hidden tab polls too, so that what could not be sent is tried again.
  let polledAt = 0
  const timer = setInterval(() => {
    if (!isVisible() && Date.now() - polledAt < POLL_WHILE_HIDDEN_MS) return
    polledAt = Date.now()
    notifyHost()
  }, POLL_MS)
  reportFocus()
  return () => {
    listeners.abort()
    clearInterval(timer)
  }
}

/**
 * Tell the web host that the user is typing a prompt. This component shows nothing.
 * @param {HarnessPage.InputDockProps} props
 */
function TypingWatcher({ sessionId, useInput }) {
  const draft = useInput((input) => input.draft)
  const reportedAt = react.useRef(0)
  react.useEffect(() => {
    if (!draft) reportedAt.current = 0
    if (!draft || Date.now() - reportedAt.current < REPORT_TYPING_EVERY_MS) return
    reportedAt.current = Date.now()
    notifyHost({ act: 'typing', id: sessionId })
  }, [draft, sessionId])
  return null
}
