// Tells the web host when the user is about to prompt, so that it can look for newer turns in good time.

const POLL_MS = 1500
const PAUSE_IN_TYPING_MS = 5000
const AWAY_MS = 30000

/**
 * Poll the sync status while the tab is visible, and tell the web host whenever the user comes back to the tab.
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
  let pointerMovedAt = Date.now()
  const onPointerMove = () => {
    if (Date.now() - pointerMovedAt > AWAY_MS) reportFocus()
    pointerMovedAt = Date.now()
  }
  addEventListener('pointermove', onPointerMove, { signal: listeners.signal, passive: true })
  const timer = setInterval(() => {
    if (isVisible()) notifyHost()
  }, POLL_MS)
  reportFocus()
  return () => {
    listeners.abort()
    clearInterval(timer)
  }
}

/**
 * Tell the web host when the user starts to type a prompt, or goes on after a pause. This component shows nothing.
 * @param {HarnessPage.InputDockProps} props
 */
function TypingWatcher({ sessionId, useInput }) {
  const draft = useInput((input) => input.draft)
  const typedAt = react.useRef(0)
  react.useEffect(() => {
    if (draft && Date.now() - typedAt.current > PAUSE_IN_TYPING_MS) notifyHost({ act: 'typing', id: sessionId })
    typedAt.current = draft ? Date.now() : 0
  }, [draft, sessionId])
  return null
}
