// Draws the marks. Each has a shape of its own, so that colour is never the only difference.

const CIRCLE = 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0Z'

/**
 * The outline of each mark, and the name of its colour in the harness's theme.
 * @type {Record<Python.Mark, [string, string]>}
 */
const MARKS = {
  synced: [`${CIRCLE}M5.4 8.2l1.8 1.8 3.4-3.8`, 'state-success-primary'],
  shared: [
    'M7 9.2a2.6 2.6 0 0 0 3.7 0l2.3-2.3a2.6 2.6 0 0 0-3.7-3.7l-.8.8M9 6.8a2.6 2.6 0 0 0-3.7 0L3 9.1a2.6 2.6 0 0 0 3.7 3.7l.8-.8',
    'state-business-primary',
  ],
  working: ['M14 8a6 6 0 1 1-6-6M8 5v3l2 1.4', 'state-business-primary'],
  sending: ['M8 13.5v-11M3.5 7 8 2.5 12.5 7', 'state-business-primary'],
  unsent: ['M8 14V6.5M4.8 9.5 8 6.3l3.2 3.2M2.5 2.8h11', 'state-warn-label'],
  offline: ['M4.5 12.5a3 3 0 0 1-.4-6 4 4 0 0 1 7.8 0 3 3 0 0 1-.4 6ZM2.5 2.5l11 12', 'label-tertiary'],
  waiting: ['M4 2.5h8M4 13.5h8M5 2.5v2L8 8l-3 3.5v2M11 2.5v2L8 8l3 3.5v2', 'label-secondary'],
  elsewhere: ['M2 3h12v8H2ZM5.5 13.8h5M8 11v2.8', 'state-business-primary'],
  held: ['M3.5 7h9v6.5h-9ZM5.5 7V5a2.5 2.5 0 0 1 5 0v2', 'state-warn-label'],
  attention: ['M8 2 14.5 13.5h-13ZM8 6.5v3M8 11.4v.1', 'state-error-primary'],
  off: [`${CIRCLE}M3.8 12.2l8.4-8.4`, 'label-tertiary'],
}

/**
 * Draw a mark. Without a label it is a decoration, which screen readers skip.
 * @param {{mark: Python.Mark, label?: string, isMuted?: boolean}} props
 */
function MarkIcon({ mark, label, isMuted }) {
  const [outline, color] = MARKS[mark]
  const stroke = themeColor(isMuted ? 'label-tertiary' : color)
  const box = { width: 15, height: 15, viewBox: '0 0 16 16', className: 'ss-mark', 'data-mark': mark }
  const line = { fill: 'none', stroke, strokeWidth: 1.4, strokeLinecap: 'round', strokeLinejoin: 'round' }
  const accessibility = label ? { role: 'img', 'aria-label': label } : { 'aria-hidden': true }
  return h('svg', { ...box, ...accessibility }, label && h('title', null, label), h('path', { d: outline, ...line }))
}

/**
 * Show the mark of a session that is synced or shared. A long list of healthy sessions is not drawn in colour.
 * @param {{sessionId: string}} props
 */
function SessionMark({ sessionId }) {
  const status = sessionStatus(usePageState(), sessionId)
  return status ? h(MarkIcon, { mark: status.mark, label: status.label, isMuted: status.mark === 'synced' }) : null
}

/**
 * Show a session's status in the card that the harness opens over its row, where nothing hides it.
 * @param {{sessionId: string}} props
 */
function SessionHoverLine({ sessionId }) {
  const status = sessionStatus(usePageState(), sessionId)
  return status ? h('div', { className: 'ss-hover' }, h(MarkIcon, { mark: status.mark }), status.label) : null
}

/**
 * Show in the sidebar's footer whether everything has been sent. A click opens our page.
 * @param {HarnessPage.FooterProps} props
 */
function StatusDot({ wide, t }) {
  const { mark, label } = overallStatus(usePageState(), t)
  const name = t('Sync: {state}', { state: label })
  const button = { type: 'button', className: 'ss-dot', title: name, 'aria-label': name, onClick: openSettings }
  return h('button', button, h(MarkIcon, { mark }), wide && h('span', null, label))
}
