// Shows the two sides of a conflict: a line for each in the banner, and a dialog in which to read one in full.

/**
 * Return a line for each side, with its computer, turns, time and last prompt, and a button to read it.
 * @param {Worded<Python.SessionView>} session
 * @param {Translate} t
 */
function sideRows({ id, sides }, t) {
  return sides.map((side, index) => {
    const facts = { host: side.host, count: side.turns, time: shortTime(side.time), prompt: side.last_prompt }
    let text = t('{host}: {count} turns, {time}, “{prompt}”', facts)
    if (side.turns === 1) text = t('{host}: 1 turn, {time}, “{prompt}”', facts)
    if (side.turns === 0) text = t('{host}: 1 unfinished turn', facts)
    const onClick = () => readSide(id, side, index === 0 ? 'read-mine' : 'read-theirs')
    const label = t('Read {host}’s side', facts)
    const button = h(ui.Button, { size: 'sm', variant: 'ghost', onClick, 'aria-label': label }, t('Read'))
    const style = { display: 'flex', alignItems: 'center', gap: 8, overflowWrap: 'anywhere' }
    return h('div', { key: index, style }, h('span', { style: { flex: 1 } }, text), button)
  })
}

/**
 * Return the label of a button that keeps one side of a conflict, or undefined for any other button.
 * @param {Choice} choice
 * @param {Python.ConflictSide[]} sides
 * @param {Translate} t
 */
function keepOneLabel(choice, [mine, theirs], t) {
  if (!theirs || (choice !== 'mine' && choice !== 'theirs')) return undefined
  const [kept, archived] = choice === 'mine' ? [mine, theirs] : [theirs, mine]
  return t('Keep {kept}’s, archive {archived}’s', { kept: kept.host, archived: archived.host })
}

/**
 * Load one side's own turns, and open the dialog with them.
 * @param {string} sessionId
 * @param {Python.ConflictSide} side
 * @param {'read-mine' | 'read-theirs'} action
 */
async function readSide(sessionId, side, action) {
  const { error, items = [] } = await runOnHost(action, sessionId)
  if (error) return showError(error)
  const firstOwn = items.findIndex((item) => item.kind === 'turn' && item.turn > side.after)
  updateState({ sideDialog: { host: side.host, items: items.slice(Math.max(firstOwn, 0)) } })
}

/** @param {HarnessPage.Props} props */
function SideDialog({ t }) {
  const { sideDialog } = usePageState()
  if (!sideDialog) return null
  const style = { fontSize: 13, maxHeight: '60vh', overflowY: 'auto', whiteSpace: 'pre-wrap', overflowWrap: 'anywhere' }
  const content = h('div', { style, tabIndex: 0 }, ...sideDialog.items.map((item) => transcriptItem(item, t)))
  const onClose = () => updateState({ sideDialog: undefined })
  const title = t('{host}’s side', { host: sideDialog.host })
  return h(ui.Modal, { open: true, title, closeLabel: t('Close'), onClose }, content)
}

/**
 * Return one entry of a transcript as plain text. Tool calls, reasoning and subagents are folded.
 * @param {Worded<Python.Item>} item
 * @param {Translate} t
 * @returns {import('react').ReactNode}
 */
function transcriptItem({ kind, text, label, arguments: toolArguments, detail, items }, t) {
  const dimmed = { color: themeColor('label-secondary'), margin: '6px 0' }
  if (kind === 'user') return h('p', { style: { fontWeight: 600, margin: '6px 0' } }, text)
  if (kind === 'assistant') return h('p', { style: { margin: '6px 0' } }, text)
  if (kind === 'turn') return h('p', { style: { ...dimmed, marginTop: 14 } }, text)
  /** @type {Partial<Record<typeof kind, import('react').ReactNode[]>>} */
  const foldedByKind = {
    tool: [label, `${toolArguments}\n${text}`],
    reasoning: [t('Reasoning'), text],
    subagent: [text, ...items.map((nested) => transcriptItem(nested, t))],
  }
  const [summary, ...body] = foldedByKind[kind] ?? [text, detail]
  if (!body.some(Boolean)) return h('p', { style: dimmed }, summary)
  return h('details', { style: dimmed }, h('summary', null, summary), ...body)
}
