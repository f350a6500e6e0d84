// Shows the dialog that was opened last, and a notice that is too urgent for the banner.

/**
 * Draw a dialog whose content scrolls, so that its title and its buttons stay on the screen.
 * @param {{title: string, buttons?: import('react').ReactNode, onClose: () => void, children?: import('react').ReactNode}} props
 */
function ScrollingDialog({ title, buttons, onClose, children }) {
  const focusKeeper = useFocusKeeper((element) => element)
  const content = h('div', { className: 'ss ss-scroll', ...focusKeeper, tabIndex: 0 }, children)
  const footer = buttons ? h('div', { className: 'ss ss-buttons' }, buttons) : undefined
  return h(
    ui.Modal,
    { open: true, title, closeLabel: translate('Close'), className: 'ss-dialog', footer, onClose },
    content,
  )
}

function OpenDialogs() {
  const { dialogs } = usePageState()
  const dialog = dialogs.at(-1)
  if (!dialog) return null
  const { title, rows, buttons = [] } = dialog.content ?? {}
  const onClose = () => updateState({ dialogs: dialogs.slice(0, -1) })
  const choices = buttons.map((button, index) => h(Control, { key: index, button }))
  const cancel = h(ui.Button, { key: 'cancel', size: 'sm', variant: 'ghost', onClick: onClose }, translate('Cancel'))
  const props = { title: title || dialog.title, buttons: choices.length > 0 && [cancel, ...choices], onClose }
  return h(ScrollingDialog, { key: dialogs.length, ...props }, rows ? drawRows(rows) : h(Spinner))
}

/** Show the notice of the shown session as a dialog too, once, if it asks for that. */
function UrgentNotice() {
  const state = usePageState()
  const [acknowledged, setAcknowledged] = react.useState('')
  const notice = noticeFor(state, state.shownSessionId ?? '')
  if (!notice?.dialog_title || notice.key === acknowledged) return null
  const onClose = () => setAcknowledged(notice.key ?? '')
  const buttons = h(ui.Button, { size: 'sm', variant: 'outline', onClick: onClose }, translate('Got it'))
  return h(ScrollingDialog, { title: notice.dialog_title, buttons, onClose }, drawRows(notice.rows))
}
