// The dialog that lists when a session was sent and received, and by which machine.

/** @param {HarnessPage.Props} props */
function HistoryDialog({ t }) {
  const { historyDialog: transfers } = usePageState()
  if (!transfers) return null
  const content = transfers.length > 0 ? transferTable(transfers, t) : t('Nothing has been sent yet.')
  const onClose = () => updateState({ historyDialog: undefined })
  return h(ui.Modal, { open: true, title: t('Sync history'), closeLabel: t('Close'), onClose }, content)
}

/**
 * Return a table with the time, the machine and the outcome of each transfer.
 * @param {Python.Transfer[]} transfers
 * @param {Translate} t
 */
function transferTable(transfers, t) {
  /** @param {string} text */
  const cell = (text) => h('td', { style: { padding: '3px 16px 3px 0' } }, text)
  const rows = transfers.map(({ at, host, direction, result }, index) => {
    const time = new Date(at).toLocaleString(activeLanguage())
    const outcome = result === 'conflict' ? t('conflict') : { push: t('sent'), pull: t('received') }[direction]
    return h('tr', { key: index }, cell(time), cell(host), cell(outcome))
  })
  return h('table', { style: { fontSize: 13 } }, h('tbody', null, rows))
}
