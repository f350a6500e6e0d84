// Our entries in a session's menu.

/**
 * Return the menu entries for a session, each with its choice as `id`.
 * @param {PageState} state
 * @param {string} sessionId
 * @param {Translate} t
 * @returns {{id: Choice, label: string}[]}
 */
function menuEntries(state, sessionId, t) {
  /** @type {Choice[]} */
  const syncChoices = isSelected(state, sessionId) ? ['now', 'history', 'stop'] : ['start']
  const waitingCount = joinRequestsFor(state, sessionId).length
  return [
    ...syncChoices.map((choice) => ({ id: choice, label: choiceLabel(choice, t) })),
    { id: 'rules', label: t('Sync by rule…') },
    { id: 'share', label: waitingCount ? t('Share… ({count} waiting)', { count: waitingCount }) : t('Share…') },
  ]
}

/**
 * Add our entries to the menu of a session's row in the sidebar.
 * @param {HarnessPage.MenuItemProps} props
 */
function SidebarMenuItems({ sessionId, useMenuOpenState, t }) {
  const [, setOpen] = useMenuOpenState()
  const state = usePageState()
  const items = menuEntries(state, sessionId, t).map(({ id, label }, index) => {
    const onSelect = () => {
      setOpen(false)
      performChoice(id, sessionId)
    }
    return h(ui.MenuItemButton, { key: id, icon: h(SyncIcon), separatorBefore: index === 0, onSelect }, label)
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
  if (!state.isConnected) return null
  const isSynced = isSelected(state, sessionId)
  const isOpen = state.headerMenuSession === sessionId
  const onClick = () => updateState({ headerMenuSession: isOpen ? undefined : sessionId })
  const onClose = () => updateState({ headerMenuSession: undefined })
  /** @param {string} id */
  const onSelect = (id) => {
    onClose()
    performChoice(/** @type {Choice} */ (id), sessionId)
  }
  const icon = isSynced ? h(SyncBadge, { sessionId, t }) : h(SyncIcon)
  const anchor = h(
    ui.Button,
    { size: 'sm', variant: 'ghost', icon, onClick, 'aria-label': t('Sync'), 'aria-haspopup': 'menu' },
    isSynced ? t('Sync') : t('Not syncing'),
  )
  const items = menuEntries(state, sessionId, t)
  return h(ui.Menu, { open: isOpen, anchor, items, onSelect, onClose, portal: true })
}
