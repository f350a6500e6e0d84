// Tracks which session the tab shows and what is typed in it, and takes both along when the conversation moves.

/**
 * @typedef {object} ShownSession
 * @property {string} id
 * @property {string} draft
 * @property {string} [knownSplit] The new session of the last split that the tab has already acted on.
 * @property {string} [movesTo] The session in which the conversation goes on, until the tab has opened it.
 */

/** The tab reloads if its session's log gets shorter, so the last shown session is kept in the tab's storage. */
const SHOWN_SESSION_KEY = 'session-sync.shown'

/** Return the session that the tab shows, or showed last before the harness closed it for being archived. */
function lastShownSession() {
  return /** @type {ShownSession | null} */ (JSON.parse(sessionStorage.getItem(SHOWN_SESSION_KEY) ?? 'null'))
}

/** @param {ShownSession} session */
function rememberShownSession(session) {
  sessionStorage.setItem(SHOWN_SESSION_KEY, JSON.stringify(session))
}

/**
 * Keep track of the shown session, and put text that was carried or returned into its editor. This shows nothing.
 * @param {HarnessPage.InputDockProps} props
 */
function ShownSessionWatcher({ sessionId, useInput, useSession, inputActions }) {
  const isBlank = useSession((session) => session.blank)
  const draft = useInput((input) => input.draft)
  const { textForEditor } = usePageState()
  react.useEffect(() => {
    updateState({ shownSessionId: sessionId })
    return () => updateState({ shownSessionId: undefined })
  }, [sessionId])
  react.useEffect(() => {
    const last = lastShownSession()
    // After a reload, the harness shows a new, blank session in the place of one that was archived.
    if (isBlank) return
    if (last?.id === sessionId) {
      // While the harness closes a session that has moved, its editor may be empty for a moment.
      rememberShownSession({ ...last, draft: last.movesTo ? draft || last.draft : draft })
      return
    }
    if (last?.movesTo === sessionId && last.draft) updateState({ textForEditor: { sessionId, text: last.draft } })
    // A user who opens a session after its split means to see that session, so such a split is not followed.
    rememberShownSession({ id: sessionId, draft, knownSplit: splitOfOriginal(sessionId)?.new })
  }, [sessionId, draft, isBlank])
  react.useEffect(() => {
    if (textForEditor?.sessionId !== sessionId) return
    inputActions.setDraft(draft.includes(textForEditor.text) ? draft : `${draft}\n\n${textForEditor.text}`.trim())
    updateState({ textForEditor: undefined })
  }, [sessionId, draft, textForEditor, inputActions])
  return null
}

/**
 * Open the session in which the conversation goes on, if the shown one has just been split.
 * This is tried after every poll until it has worked, because the tab may reload, or not know that session yet.
 */
function followSplit() {
  const shown = lastShownSession()
  if (!shown) return
  const split = splitOfOriginal(shown.id)
  if (split && split.new !== shown.knownSplit && pageState.selectedIds.has(split.new)) {
    shown.knownSplit = split.new
    shown.movesTo = split.goes_on === split.new ? split.new : undefined
    rememberShownSession(shown)
  }
  try {
    if (shown.movesTo) harness.get('uiWorkspace')?.openSession(shown.movesTo)
  } catch {}
}

/** @param {string} sessionId */
function splitOfOriginal(sessionId) {
  return pageState.model?.splits.find((split) => split.original === sessionId)
}
