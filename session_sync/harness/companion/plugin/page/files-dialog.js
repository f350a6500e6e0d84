// The dialog that says why the project's files were not replaced, and offers a new worktree.

/**
 * @param {string} sessionId
 * @param {Worded<Route.CommandError>} error
 */
function showFilesError(sessionId, error) {
  if (error.code === 'no-program') showToast(noProgramText)
  else updateState({ filesDialog: { sessionId, error } })
}

/** @param {HarnessPage.Props} props */
function FilesDialog({ t }) {
  const { filesDialog, runningFor } = usePageState()
  if (!filesDialog) return null
  const { sessionId, error } = filesDialog
  const onClose = () => updateState({ filesDialog: undefined })
  const onClick = async () => {
    updateState({ runningFor: sessionId })
    const result = await runOnHost('worktree', sessionId)
    updateState({ runningFor: undefined, filesDialog: result.error && { sessionId, error: result.error } })
  }
  const offersWorktree =
    'commands' in error && error.commands?.some((command) => command.arguments?.includes('--worktree'))
  const disabled = runningFor !== undefined
  const remedy = offersWorktree
    ? h(ui.Button, { size: 'sm', variant: 'outline', disabled, onClick }, t('Go on in a new worktree'))
    : h('p', null, error.remedy)
  const content = h('div', { style: { fontSize: 13, overflowWrap: 'anywhere' } }, h('p', null, error.message), remedy)
  return h(ui.Modal, { open: true, title: t('Nothing was changed'), closeLabel: t('Close'), onClose }, content)
}
