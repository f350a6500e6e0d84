// The banner above the prompt, which says what the session needs from the user.

/** @type {Notice} */
const JOIN_REQUEST_NOTICE = { key: 'asks', choices: ['share'] }

/**
 * Show the session's sync notice, or else its first join request, with the buttons that deal with it.
 * @param {HarnessPage.SessionProps} props
 */
function Banner({ sessionId, t }) {
  const state = usePageState()
  let notice = syncNoticeFor(state, sessionId)
  if (!notice && joinRequestsFor(state, sessionId).length > 0) notice = JOIN_REQUEST_NOTICE
  if (!notice) return null
  const details = noticeDetails(state, sessionId, notice, t).map((line, index) =>
    h('div', { key: index, style: { color: themeColor('label-secondary') } }, line),
  )
  const session = state.board.unsettled?.[sessionId]
  const sides = session && notice.key === 'conflict' ? sideRows(session, t) : []
  // The sides need the banner's whole width, so the buttons go below them.
  const style = { flex: sides.length > 0 ? '1 1 90%' : '1 1 260px' }
  const text = h('div', { style }, noticeText(state, sessionId, notice, t), details, sides)
  const disabled = Boolean(state.runningFor)
  const buttons = notice.choices.map((choice) => {
    const onClick = () => performChoice(choice, sessionId)
    const label = keepOneLabel(choice, session?.sides ?? [], t) ?? choiceLabel(choice, t)
    return h(ui.Button, { key: choice, size: 'sm', variant: 'outline', disabled, onClick }, label)
  })
  const icon = h(SyncIcon, { color: themeColor('state-warn-label') })
  return h('div', { role: 'status', style: bannerStyle() }, icon, text, buttons)
}

/**
 * Return the lines below a notice's text: how the two machines' projects differ, or when the other was heard from.
 * @param {PageState} state
 * @param {string} sessionId
 * @param {Notice} notice
 * @param {Translate} t
 */
function noticeDetails({ board }, sessionId, notice, t) {
  if (notice.key === 'files') return board.notes?.[sessionId]?.lines.slice(1) ?? []
  const running = board.unsettled?.[sessionId]?.running
  return notice.key === 'running' && running ? [lastHeardText(running, t)] : []
}

/** @returns {import('react').CSSProperties} */
function bannerStyle() {
  return {
    display: 'flex',
    flexWrap: 'wrap',
    alignItems: 'center',
    gap: 8,
    boxSizing: 'border-box',
    width: 'calc(100% - 2 * var(--dsh-composer-side-clearance, 16px))',
    maxWidth: 'var(--dsh-composer-card-max-width)',
    margin: '0 auto 6px',
    padding: '8px 12px',
    borderRadius: 12,
    fontSize: 13,
    lineHeight: '20px',
    color: themeColor('label-primary'),
    background: themeColor('state-warn-tertiary'),
  }
}
