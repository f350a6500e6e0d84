// Our entries in a session's menu.

/**
 * The harness's icon for each icon name in the model.
 * @type {Record<string, `Icon${string}`>}
 */
const MENU_ICONS = {
  sync: 'IconRefreshOutlineRegular',
  history: 'IconClockOutlineRegular',
  stop: 'IconCloseOutlineRegular',
  rules: 'IconChecklistOutlineRegular',
  share: 'IconLinkOutlineRegular',
}

/**
 * @param {PageState} state
 * @param {string} sessionId
 */
function menuEntries({ model, selectedIds }, sessionId) {
  return model?.menus[selectedIds.has(sessionId) ? 'selected' : 'unselected'] ?? []
}

/**
 * Carry out a menu entry. The menu has closed, so a toast shows that the action is under way.
 * @param {Worded<Python.Button>} button
 * @param {string} sessionId
 */
async function chooseEntry(button, sessionId) {
  const working = translate('Working…')
  if (!button.opens_dialog) showToast(working)
  await press(button, sessionId)
  if (pageState.toast === working) updateState({ toast: undefined })
}

/**
 * Add our entries to the menu of a session's row in the sidebar.
 * @param {HarnessPage.MenuItemProps} props
 */
function SidebarMenuItems({ sessionId, useMenuOpenState }) {
  const [, setOpen] = useMenuOpenState()
  const items = menuEntries(usePageState(), sessionId).map((button, index) => {
    const onSelect = () => {
      setOpen(false)
      chooseEntry(button, sessionId)
    }
    const Icon = ui[MENU_ICONS[button.icon ?? '']]
    const props = { key: button.label, icon: Icon && h(Icon, { size: 14 }), separatorBefore: index === 0, onSelect }
    return h(ui.MenuItemButton, props, button.label)
  })
  return h(react.Fragment, null, items)
}

/**
 * Show a button beside the session's title that opens our own menu.
 * It is for harness 0.1.5, which takes no entries in a session's own menu.
 * @param {HarnessPage.SessionProps} props
 */
function HeaderMenu({ sessionId, t }) {
  const state = usePageState()
  const [isOpen, setOpen] = react.useState(false)
  if (!state.model) return null
  const entries = menuEntries(state, sessionId)
  /** @param {string} index */
  const onSelect = (index) => {
    setOpen(false)
    chooseEntry(entries[Number(index)], sessionId)
  }
  const onClick = () => setOpen(!isOpen)
  const icon = h(SessionMark, { sessionId })
  const anchor = h(
    ui.Button,
    { size: 'sm', variant: 'ghost', icon, onClick, 'aria-label': t('Sync'), 'aria-haspopup': 'menu' },
    state.selectedIds.has(sessionId) ? t('Sync') : t('Not syncing'),
  )
  const items = entries.map(({ label }, index) => ({ id: String(index), label }))
  return h(ui.Menu, { open: isOpen, anchor, items, onSelect, onClose: () => setOpen(false), portal: true })
}
