// Carries out what the user chooses, and shows the outcome that session-sync has decided on.

/**
 * Do what a button stands for.
 * @param {Worded<Python.Button>} button
 * @param {string} [value] What the user has entered, or the id of the session whose menu has the button.
 */
async function press(button, value = '') {
  const { action } = button
  if (button.opens_settings) openSettings()
  if (button.opens_session) openSession(button.opens_session)
  if (!action || pageState.running.includes(action)) return
  const origin = pageState.dialogs.at(-1)
  /** @type {OpenDialog} */
  const opened = { title: button.label.replace(/…$/, ''), source: { action, value } }
  updateState({ running: [...pageState.running, action] })
  if (button.opens_dialog) updateState({ dialogs: [...pageState.dialogs, opened] })
  const outcome = await sendRequest({ action, value, isRefresh: button.opens_dialog }).catch(() => undefined)
  const wasClosed = button.opens_dialog && !pageState.dialogs.includes(opened)
  // A dialog that only asked or reported has done its job.
  const dialogs = pageState.dialogs.filter((each) => each !== opened && (each !== origin || each.content?.is_live))
  if (outcome?.dialog && !wasClosed) dialogs.push({ ...opened, content: outcome.dialog })
  updateState({ running: pageState.running.filter((each) => each !== action), dialogs })
  if (!outcome) showToast(translate('That did not work, because session-sync did not answer. Try again.'))
  if (outcome?.toast) showToast(outcome.toast)
  if (outcome?.download) saveFile(outcome.download)
}

/** Fetch the content of each live dialog again. */
function refreshDialogs() {
  for (const dialog of pageState.dialogs.filter(({ content }) => content?.is_live)) {
    sendRequest({ ...dialog.source, isRefresh: true })
      .then((outcome) => {
        dialog.content = outcome?.dialog ?? dialog.content
        updateState({})
      })
      .catch(() => {})
  }
}

/**
 * Say so if a session that is not on the screen has just begun to need the user.
 * The harness draws its own dot in the place of our mark until the user has looked at the session.
 * @param {PageState} previous
 */
function announceNewProblem(previous) {
  /** @param {Worded<Python.Status> | undefined} status */
  const needsUser = (status) => status?.mark === 'held' || status?.mark === 'attention'
  const isNew = Object.entries(pageState.model?.sessions ?? {}).some(
    ([id, status]) => id !== pageState.shownSessionId && needsUser(status) && !needsUser(previous.model?.sessions[id]),
  )
  if (isNew && previous.model && pageState.model) showToast(pageState.model.overall.label)
}

/** @param {string} sessionId */
function openSession(sessionId) {
  updateState({ dialogs: [], showsOwnSettings: false })
  settingsActions()?.close()
  harness.get('uiWorkspace')?.openSession(sessionId)
}

/** @param {Python.Download} download Its content is in base 64. */
function saveFile({ name, content }) {
  const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0))
  const href = URL.createObjectURL(new Blob([bytes]))
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}
