// Draws the rows that session-sync lays out, in the banner, in dialogs and in the settings.

const COPIED_FOR_MS = 1500
const SESSIONS_PER_STEP = 100

/**
 * @param {Worded<Python.Row>[]} rows
 * @param {() => void} [onDismiss] What a button does that dismisses the rows.
 */
function drawRows(rows, onDismiss) {
  // A row keeps its state, such as the text in its field, when other rows come or go.
  const timesSeen = new Map()
  return rows.map((row) => {
    const name = row.text || row.buttons?.[0]?.action || ''
    timesSeen.set(name, (timesSeen.get(name) ?? 0) + 1)
    return h(RowView, { key: `${name} ${timesSeen.get(name)}`, row, onDismiss })
  })
}

/**
 * @param {{row: Worded<Python.Row>, onDismiss?: () => void}} props
 * @returns {import('react').ReactNode}
 */
function RowView({ row, onDismiss }) {
  const [isOpen, setOpen] = react.useState(false)
  const { text, details = [], buttons = [], mark, code, table, folded = [], sessions = [], style = '' } = row
  const detailLines = details.map((line, index) => h('div', { key: index, className: 'ss-dim' }, withCode(line)))
  const main = h('div', { className: style && `ss-${style}`, ...headingRole(style) }, withCode(text ?? ''))
  const words = (text || details.length > 0) && h('div', { className: 'ss-words' }, main, detailLines)
  if (folded.length + sessions.length > 0) {
    const toggle = {
      type: 'button',
      className: 'ss-row ss-fold',
      'aria-expanded': isOpen,
      onClick: () => setOpen(!isOpen),
    }
    const content = isOpen && h('div', { className: 'ss-folded' }, drawRows(folded), h(SessionList, { sessions }))
    return h('div', null, h('button', toggle, words), content)
  }
  const controls = buttons.map((button, index) => h(Control, { key: index, button, onDismiss }))
  return h(
    'div',
    { className: 'ss-row' },
    mark && h(MarkIcon, { mark }),
    words,
    controls.length > 0 && h('div', { className: 'ss-buttons' }, controls),
    code && h(CopyableCode, { code }),
    table && drawTable(table, Boolean(row.has_header)),
  )
}

/** @param {string} style */
function headingRole(style) {
  return style === 'heading' ? { role: 'heading', 'aria-level': 3 } : {}
}

/**
 * Draw what stands between backticks as code.
 * @param {string} text
 */
function withCode(text) {
  const parts = text.trimEnd().split(/`([^`\n]+)`/)
  return parts.map((part, index) => (index % 2 ? h('code', { key: index }, part) : part))
}

/**
 * @param {string[][]} table
 * @param {boolean} hasHeader
 */
function drawTable(table, hasHeader) {
  const rows = table.map((cells, index) => {
    const tag = hasHeader && index === 0 ? 'th' : 'td'
    return h('tr', { key: index }, ...cells.map((cell) => h(tag, null, withCode(cell))))
  })
  return h('table', { className: 'ss-table' }, h('tbody', null, rows))
}

/** @param {{code: string}} props */
function CopyableCode({ code }) {
  const [isCopied, setCopied] = react.useState(false)
  const shown = react.useRef(/** @type {HTMLElement | null} */ (null))
  const onClick = async () => {
    try {
      await navigator.clipboard.writeText(code)
    } catch {
      // A page that is not served securely has no clipboard, so the user copies the selection.
      if (shown.current) getSelection()?.selectAllChildren(shown.current)
      return
    }
    setCopied(true)
    setTimeout(() => setCopied(false), COPIED_FOR_MS)
  }
  const label = isCopied ? translate('Copied') : translate('Copy')
  const button = h(ui.Button, { size: 'sm', variant: 'outline', 'aria-live': 'polite', onClick }, label)
  return h('div', { className: 'ss-code' }, h('code', { ref: shown }, code), button)
}

/** @param {{sessions: string[][]}} props Each session's id and title. */
function SessionList({ sessions }) {
  const [count, setCount] = react.useState(SESSIONS_PER_STEP)
  const rows = sessions.slice(0, count).map(([sessionId, title]) => {
    const button = { key: sessionId, type: 'button', className: 'ss-session', onClick: () => openSession(sessionId) }
    return h('button', button, h(SessionMark, { sessionId }), h('span', null, title))
  })
  const onClick = () => setCount(count + SESSIONS_PER_STEP)
  const more =
    sessions.length > count && h(ui.Button, { size: 'sm', variant: 'ghost', onClick }, translate('Show more'))
  return h('div', null, rows, more)
}

/**
 * Draw a button, a switch, or a field with its button. It stays focusable while its action runs.
 * @param {{button: Worded<Python.Button>, onDismiss?: () => void}} props
 */
function Control({ button, onDismiss }) {
  const isRunning = usePageState().running.includes(button.action ?? '')
  const [value, setValue] = react.useState('')
  const listId = react.useId()
  const onClick = () => (button.dismisses ? onDismiss?.() : press(button, value))
  const icon = isRunning ? h(Spinner) : undefined
  if (button.is_on !== undefined && button.is_on !== null) {
    const toggle = ui.Switch
      ? h(ui.Switch, { checked: button.is_on, label: button.label, onChange: onClick })
      : h('input', { type: 'checkbox', checked: button.is_on, 'aria-label': button.label, onChange: onClick })
    return h(react.Fragment, null, icon, toggle)
  }
  const variant = button.is_primary ? 'primary' : 'outline'
  const drawn = h(ui.Button, { size: 'sm', variant, icon, 'aria-busy': isRunning, onClick }, button.label)
  if (!button.field) return drawn
  const { label, is_secret, suggestions = [] } = button.field
  const input = h(ui.Input ?? 'input', {
    className: 'ss-input',
    type: is_secret ? 'password' : 'text',
    placeholder: label,
    'aria-label': label,
    autoComplete: 'off',
    list: listId,
    value,
    onChange: (event) => setValue(event.target.value),
    onKeyDown: (event) => event.key === 'Enter' && !event.nativeEvent.isComposing && onClick(),
  })
  const options = suggestions.map((suggestion) => h('option', { key: suggestion, value: suggestion }))
  return h('div', { className: 'ss-field' }, input, h('datalist', { id: listId }, options), drawn)
}

function Spinner() {
  return h('span', { className: 'ss-spinner', role: 'progressbar', 'aria-label': translate('Working…') })
}

/**
 * Return the props for an element that gives the focus to `fallback` when a focused button in it goes away.
 * @param {(element: HTMLElement | null) => HTMLElement | null | undefined} fallback
 */
function useFocusKeeper(fallback) {
  const ref = react.useRef(/** @type {HTMLDivElement | null} */ (null))
  const focused = react.useRef(/** @type {Element | null} */ (null))
  react.useEffect(() => {
    if (!focused.current || focused.current.isConnected) return
    focused.current = null
    if (document.activeElement === document.body) fallback(ref.current)?.focus()
  })
  const onFocus = () => {
    focused.current = document.activeElement
  }
  return { ref, onFocus, tabIndex: -1 }
}
