// Our icon, a pair of arrows, and the badge that shows it beside a synced session.

const ICON_PATH = 'M2.5 6.5 5 4l2.5 2.5M5 4v8M13.5 9.5 11 12 8.5 9.5M11 12V4'

/**
 * Draw the icon. Without a title it is a decoration, which screen readers skip.
 * @param {{color?: string, title?: string}} props
 */
function SyncIcon({ color = 'currentColor', title }) {
  const box = { width: 14, height: 14, viewBox: '0 0 16 16', style: { flex: 'none' } }
  const stroke = { fill: 'none', stroke: color, strokeWidth: 1.3, strokeLinecap: 'round', strokeLinejoin: 'round' }
  const accessibility = title ? { role: 'img', 'aria-label': title } : { 'aria-hidden': true }
  const tooltip = title && h('title', null, title)
  return h('svg', { ...box, ...accessibility }, tooltip, h('path', { d: ICON_PATH, ...stroke }))
}

/**
 * Show the icon for a selected session. If the session has a notice, the icon takes the warning colour and its text.
 * @param {HarnessPage.SessionProps} props
 */
function SyncBadge({ sessionId, t }) {
  const state = usePageState()
  if (!isSelected(state, sessionId)) return null
  const notice = syncNoticeFor(state, sessionId)
  // The notices of a split and of files that were brought here only inform.
  if (!notice || notice.key === 'split' || notice.choices[0] === 'undo')
    return h(SyncIcon, { color: themeColor('label-tertiary'), title: t('Synced') })
  return h(SyncIcon, { color: themeColor('state-warn-label'), title: noticeText(state, sessionId, notice, t) })
}
