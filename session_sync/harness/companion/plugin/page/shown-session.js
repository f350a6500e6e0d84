// Tracks which session the tab shows and what is typed in it, and takes both along when the conversation moves.

/**
 * @typedef {object} ShownSession
 * @property {string} id
 * @property {string} draft
 * @property {string} [knownSplit] The new session of the last split that the tab has already acted on.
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
function ShownSessionWatcher({ sessionId, useInput, inputActions }) {
  const draft = useInput((input) => input.draft)
  const { textForEditor } = usePageState()
  react.useEffect(() => {
    updateState({ shownSessionId: sessionId })
    return () => updateState({ shownSessionId: undefined })
  }, [sessionId])
  react.useEffect(() => {
    const last = lastShownSession()
    // A user who opens a session after its split means to see that session, so such a split is not followed.
    const knownSplit = last?.id === sessionId ? last.knownSplit : splitOfOriginal(sessionId)?.new
    rememberShownSession({ id: sessionId, draft, knownSplit })
  }, [sessionId, draft])
  react.useEffect(() => {
    if (textForEditor?.sessionId !== sessionId) return
    inputActions.setDraft(draft.includes(textForEditor.text) ? draft : `${draft}\n\n${textForEditor.text}`.trim())
    updateState({ textForEditor: undefined })
  }, [sessionId, draft, textForEditor, inputActions])
  return null
}

/** Open the session in which the conversation goes on, with the draft, if the shown one has just been split. */
function followSplit() {
  const shown = lastShownSession()
  const split = shown && splitOfOriginal(shown.id)
  if (!split || split.new === shown.knownSplit || !isSelected(pageState, split.new)) return
  rememberShownSession({ ...shown, knownSplit: split.new })
  if (split.goes_on !== split.new) return
  if (shown.draft) updateState({ textForEditor: { sessionId: split.new, text: shown.draft } })
  harness.get('uiWorkspace')?.openSession(split.new)
}

/** @param {string} sessionId */
function splitOfOriginal(sessionId) {
  return pageState.board.splits?.find((split) => split.original === sessionId)
}
