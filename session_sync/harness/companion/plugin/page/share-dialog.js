// The dialog in which the user shares a session, answers join requests, and stops a share.

/**
 * @typedef {object} ShareDialogState
 * @property {string} sessionId
 * @property {Route.ListedShare[]} activeShares
 * @property {Worded<Route.CommandError>} [preview] For a session with no active share, the error with which `share create`
 *   stopped. It says what a new share would publish, or why none can be made.
 */

/**
 * Open the dialog with the session's active shares, or else with what a new share would publish.
 * @param {string} sessionId
 */
async function openShareDialog(sessionId) {
  updateState({ runningFor: sessionId })
  await refreshShareDialog(sessionId, { offersNewShare: true })
}

/**
 * Carry out the action of one of the dialog's buttons, and then bring the dialog up to date.
 * @param {string} sessionId
 * @param {'publish' | 'admit' | 'deny' | 'unshare'} action
 * @param {string} id The session's id for `publish`, and otherwise the share's.
 * @param {string} [viewer] The fingerprint of the viewer to admit or deny.
 */
async function changeShare(sessionId, action, id, viewer) {
  updateState({ runningFor: sessionId })
  const { error, published } = await runOnHost(action, id, viewer)
  await refreshShareDialog(sessionId, { offersNewShare: action !== 'unshare' })
  if (error?.code === 'no-program') showToast(noProgramText)
  else if (error) showToast((t) => errorText(error, t))
  else if (published === false) showToast((t) => t('The change is saved here, but has not reached the relay yet.'))
}

/**
 * Load what the dialog shows, and enable its buttons again. The dialog closes if there is nothing to show.
 * @param {string} sessionId
 * @param {{offersNewShare: boolean}} options
 */
async function refreshShareDialog(sessionId, { offersNewShare }) {
  const { shares = [] } = await runOnHost('links')
  const activeShares = shares.filter((share) => share.session === sessionId && share.state === 'active')
  /** @type {ShareDialogState | undefined} */
  let shareDialog
  if (activeShares.length > 0) {
    shareDialog = { sessionId, activeShares }
  } else if (offersNewShare) {
    const { error: preview } = await runOnHost('preview', sessionId)
    if (preview) shareDialog = { sessionId, activeShares, preview }
  }
  updateState({ runningFor: undefined, shareDialog })
}

/** @param {HarnessPage.Props} props */
function ShareDialog({ t }) {
  const { shareDialog, shares } = usePageState()
  if (!shareDialog) return null
  const { sessionId, activeShares, preview } = shareDialog
  const linkRows = preview
    ? newShareRows(sessionId, preview, t)
    : activeShares.flatMap((share) => activeShareRows(share, shares, t))
  // An id that a shell might interpret is not put into a command for the user to paste.
  const sessionArgument = /^[\w-]+$/.test(sessionId) ? sessionId : 'SESSION'
  const content = h(
    'div',
    { style: { fontSize: 13 } },
    ...linkRows,
    shareRow(t('Or send it as one encrypted file:')),
    commandRow(`session-sync share export ${sessionArgument} session.share`, t),
  )
  const onClose = () => updateState({ shareDialog: undefined })
  return h(ui.Modal, { open: true, title: t('Share this session'), closeLabel: t('Close'), onClose }, content)
}

/**
 * Return the rows for a session that is not shared: what would be published, or why no link can be made.
 * @param {string} sessionId
 * @param {Worded<Route.CommandError>} preview
 * @param {Translate} t
 */
function newShareRows(sessionId, preview, t) {
  switch (preview.code) {
    case 'needs-confirmation': {
      const publishButton = shareButton(t('Make a link'), () => changeShare(sessionId, 'publish', sessionId))
      return [...preview.message.split('\n').map((line) => shareRow(line)), shareRow('', publishButton)]
    }
    case 'no-relay':
      return [
        shareRow(t('A link needs a relay, which is a git repository that your viewers can write to. Run:')),
        commandRow('session-sync config set relay URL', t),
      ]
    case 'no-program':
      return [shareRow(noProgramText(t))]
    default:
      return [shareRow(errorText(preview, t))]
  }
}

/**
 * Return the rows for an active share: the command that joins it, its join requests, and its number of viewers.
 * @param {Route.ListedShare} share
 * @param {Python.ShareSummary[]} summaries The status of all shares, which polling keeps current.
 * @param {Translate} t
 */
function activeShareRows({ id, session, link }, summaries, t) {
  const summary = summaries.find((candidate) => candidate.id === id)
  const joinRequestRows = (summary?.waiting ?? []).map(({ name, fingerprint }) => {
    const admitButton = shareButton(t('Admit'), () => changeShare(session, 'admit', id, fingerprint))
    const denyButton = shareButton(t('Deny'), () => changeShare(session, 'deny', id, fingerprint))
    return shareRow(
      t('“{name}”, with the key {fingerprint}. Compare it with theirs.', { name, fingerprint }),
      admitButton,
      denyButton,
    )
  })
  const stopButton = shareButton(t('Stop sharing'), () => changeShare(session, 'unshare', id))
  return [
    shareRow(t('Send your viewer this command, privately:')),
    commandRow(`session-sync share join ${link} --wait --name NAME`, t),
    ...joinRequestRows,
    shareRow(t('Admitted: {count}', { count: summary?.viewers ?? 0 }), stopButton),
  ]
}

/**
 * Return a row of the dialog, with its content on the left and its buttons on the right.
 * @param {import('react').ReactNode} content
 * @param {import('react').ReactNode[]} buttons
 */
function shareRow(content, ...buttons) {
  const style = { display: 'flex', alignItems: 'center', gap: 8, marginTop: 10, overflowWrap: 'anywhere' }
  return h('div', { style }, h('span', { style: { flex: 1 } }, content), ...buttons)
}

/**
 * Return a row that shows a shell command, with a button that copies it.
 * @param {string} command
 * @param {Translate} t
 */
function commandRow(command, t) {
  const copyButton = shareButton(t('Copy'), () => navigator.clipboard?.writeText(command))
  return shareRow(h('code', null, command), copyButton)
}

/**
 * Return a button of the dialog. It is disabled while a command runs.
 * @param {string} label
 * @param {() => void} onClick
 */
function shareButton(label, onClick) {
  const disabled = pageState.runningFor !== undefined
  return h(ui.Button, { key: label, size: 'sm', variant: 'outline', disabled, onClick }, label)
}
