// The dialog in which the user starts and ends the rules that sync every session of a folder.

/** The rule for all workspaces has the empty string as its folder. */
const ALL_WORKSPACES = ''

/**
 * List the session's own folder, all workspaces, and each folder that has a rule, with a button for each.
 * @param {HarnessPage.Props} props
 */
function RulesDialog({ t }) {
  const { rulesDialog, board, runningFor } = usePageState()
  if (!rulesDialog) return null
  const followedFolders = board.follows ?? []
  const folders = new Set([rulesDialog.folder ?? ALL_WORKSPACES, ALL_WORKSPACES, ...followedFolders])
  const disabled = runningFor !== undefined
  const rows = [...folders].map((folder) => {
    const choice = followedFolders.includes(folder) ? 'unfollow' : 'follow'
    const onClick = () => performChoice(choice, folder)
    const label = h('span', { style: { flex: 1 } }, folder || t('All workspaces'))
    const button = h(ui.Button, { size: 'sm', variant: 'outline', disabled, onClick }, choiceLabel(choice, t))
    const style = { display: 'flex', alignItems: 'center', gap: 12, marginTop: 10, overflowWrap: 'anywhere' }
    return h('li', { key: folder, style }, label, button)
  })
  const list = h(
    'ul',
    { style: { margin: 0, padding: 0, fontSize: 13 } },
    t('A rule syncs the sessions that are there now, and each new one. It holds on this computer only.'),
    rows,
  )
  const onClose = () => updateState({ rulesDialog: undefined })
  return h(ui.Modal, { open: true, title: t('Sync by rule'), closeLabel: t('Close'), onClose }, list)
}
