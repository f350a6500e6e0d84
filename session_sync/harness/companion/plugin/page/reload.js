// Recovers a tab that has stopped updating after an import.

/**
 * Reload the page when the event stream of a synced session goes from open to failed. This component shows nothing.
 * A stream that resumes on a shorter log fails for good. The user's draft survives the reload.
 * @param {HarnessPage.InputDockProps} props
 */
function BrokenStreamWatcher({ sessionId, useSession }) {
  const openState = useSession((session) => session.openState)
  const previous = react.useRef({ sessionId: '', openState: '' })
  react.useEffect(() => {
    const wasOpen = previous.current.sessionId === sessionId && previous.current.openState === 'open'
    if (wasOpen && openState === 'error' && pageState.selectedIds.has(sessionId)) location.reload()
    previous.current = { sessionId, openState }
  }, [sessionId, openState])
  return null
}
