// The banner above the prompt box, which shows the session's most urgent notice.

/**
 * Return the notice to show for a session, or undefined while there is nothing to say.
 * @param {PageState} state
 * @param {string} sessionId
 */
function noticeFor(state, sessionId) {
  const notices = sessionStatus(state, sessionId)?.notices ?? []
  const shown = notices.filter(({ key = '' }) => !state.dismissed.includes(key))
  const isUnchecked = state.unchecked.includes(sessionId) && state.selectedIds.has(sessionId)
  const warning = shown.find((notice) => notice.is_warning !== false)
  return warning ?? (isUnchecked ? state.model?.live.unchecked : undefined) ?? shown[0]
}

/** @param {HarnessPage.SessionProps} props */
function Banner({ sessionId }) {
  const state = usePageState()
  const focusKeeper = useFocusKeeper(
    () => /** @type {HTMLElement | null} */ (document.querySelector('[contenteditable=true]')),
  )
  const notice = noticeFor(state, sessionId)
  if (!notice) return null
  const className = `ss ss-banner ${notice.is_warning === false ? '' : 'ss-warning'}`
  return h(
    'div',
    { role: 'status', className, ...focusKeeper },
    drawRows(notice.rows, () => dismiss(notice.key ?? '')),
  )
}
