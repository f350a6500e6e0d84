// The Sync page in the harness's settings.

const SETTINGS_SECTION_ID = 'session-sync'
/** In a narrower window, the harness's settings leave too little room beside their list of sections. */
const NARROWEST_FOR_SETTINGS_PX = 640

/** Return the actions of the harness's settings dialog. The harness offers no service for it, so this may fail. */
function settingsActions() {
  const hasOurSection = harness.slots
    .entries?.('settings.section')
    .some(({ options }) => options.id === SETTINGS_SECTION_ID)
  const actions = harness.slots.entries?.('sidebar.settings')[0]?.store?.create().actions
  return hasOurSection && actions?.openSection ? actions : undefined
}

function openSettings() {
  const actions = window.innerWidth < NARROWEST_FOR_SETTINGS_PX ? undefined : settingsActions()
  updateState({ dialogs: [], showsOwnSettings: !actions })
  actions?.openSection?.(SETTINGS_SECTION_ID)
}

/** @param {HarnessPage.Props} props */
function SettingsPage({ t }) {
  const state = usePageState()
  const focusKeeper = useFocusKeeper((element) => element)
  const { model, lastSuccess } = state
  const { mark, label } = overallStatus(state, t)
  let detail = lastSuccess ? t('Last synced: {time}', { time: shortTime(lastSuccess) }) : t('Never synced.')
  if (!model && state.stamp) detail = t('To repair it, run: {command}', { command: '`session-sync companion install`' })
  /** @type {Worded<Python.Row>} */
  const summary = { ...model?.summary, mark, text: label, details: [detail], style: 'strong' }
  const sections = (model?.sections ?? []).map(({ title, rows }) =>
    h(
      'section',
      { key: title, 'aria-label': title },
      h('h3', null, title),
      h('div', { className: 'ss-card' }, drawRows(rows)),
    ),
  )
  const top = h('div', { className: 'ss-card', role: 'status' }, h(RowView, { row: summary }))
  return h('div', { className: 'ss ss-settings', ...focusKeeper }, h('h2', null, t('Sync')), top, sections)
}

/**
 * Show the page as a dialog of our own, in a narrow window or if the harness's settings cannot be opened.
 * @param {HarnessPage.Props} props
 */
function OwnSettingsDialog({ t }) {
  if (!usePageState().showsOwnSettings) return null
  const onClose = () => updateState({ showsOwnSettings: false })
  return h(ScrollingDialog, { title: t('Sync'), onClose }, h(SettingsPage, { t }))
}

/**
 * Return a time of day, with its date unless that is today.
 * @param {string} moment
 */
function shortTime(moment) {
  const date = new Date(moment)
  /** @type {Intl.DateTimeFormatOptions} */
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: 'short', day: 'numeric' }
  return date.toLocaleString(activeLanguage(), { ...day, hour: '2-digit', minute: '2-digit', hourCycle: 'h23' })
}
