// Our part of the page: menu entries, a mark, a line above the prompt, and dialogs.
// The harness serves it as one file, and the id must be the name in package.json.
;(() => {
  const NAMESPACE = 'session-sync'
  const POLL_MS = 1500
  const PAUSE_IN_TYPING_MS = 5000
  const AWAY_MS = 30000
  const TOASTS = { add: 'added', remove: 'removed', sync: 'done', allow: 'done' }
  const ICON = 'M2.5 6.5 5 4l2.5 2.5M5 4v8M13.5 9.5 11 12 8.5 9.5M11 12V4'
  const color = (name) => `var(--dsw-alias-${name})`

  const waitingFor = (shares, id) => shares.filter((each) => each.session === id).flatMap((each) => each.waiting)

  // What to say about a session, and the buttons that lead out of it. Nothing while all is well.
  function lineFor({ board, health, unchecked, dismissed }, id) {
    const view = board.unsettled?.[id]
    if (view?.problem) return [view.problem, view.remedies]
    if (!board.selected?.includes(id)) return undefined
    if (health.failure && !health.is_offline) return ['failed', ['now']]
    if (unchecked.includes(id)) return [health.is_offline ? 'offline' : 'unchecked', ['now']]
    const arrival = board.arrivals?.[id]
    return arrival && dismissed[id] !== arrival.turns ? ['differs', ['dismiss']] : undefined
  }

  function plugin(require) {
    const { createElement: h, Fragment, useEffect, useRef, useSyncExternalStore } = require('react')
    const { Button, Menu, MenuItemButton, Modal, Toast } = require('@deepseek-ai/dsh-client-ui-primitives')
    const watchers = new Set()
    let state = { board: {}, health: {}, unchecked: [], shares: [], dismissed: {} }
    let ctx

    function change(more) {
      state = { ...state, ...more }
      for (const tell of watchers) tell()
    }
    function watch(tell) {
      watchers.add(tell)
      return () => watchers.delete(tell)
    }
    const useState = () => useSyncExternalStore(watch, () => state)

    async function ask(act, id, more) {
      const language = ctx.locale.getLocale().active
      const question = { act, id, known: state.board.stamp, language, isSharing: !!state.sharing, ...more }
      const response = await fetch('api/session-sync', { method: 'POST', body: JSON.stringify(question) })
      const { result, ...news } = await response.json()
      if (Object.keys(news).some((key) => JSON.stringify(news[key]) !== JSON.stringify(state[key]))) change(news)
      return result
    }
    const mention = (act, id, more) => ask(act, id, more).catch(() => {})

    // Does `act`, if there is one, and then shows the session's shares, or what a new one would publish.
    async function share(session, act, id, viewer) {
      const tell = (...question) => ask(...question).catch(() => ({ error: { code: 'no-program' } }))
      change({ working: session })
      const { error, published } = act ? await tell(act, id, { viewer }) : {}
      const { shares = [] } = await tell('links')
      const links = shares.filter((each) => each.session === session && each.state === 'active')
      const offer = links.length || act === 'unshare' ? undefined : (await tell('preview', session)).error
      change({ working: undefined, sharing: links.length || offer ? { session, links, offer } : undefined })
      if (error) change({ toast: ['problem', { message: `${error.message} ${error.remedy}` }] })
      else if (published === false) change({ toast: ['untold'] })
    }

    async function perform(button, id) {
      if (button === 'share') return share(id)
      if (button === 'dismiss')
        return change({ dismissed: { ...state.dismissed, [id]: state.board.arrivals[id].turns } })
      const act = { start: 'add', stop: 'remove', now: 'sync', history: 'records', repair: 'both' }[button] ?? button
      change({ working: id })
      const result = await ask(act, id).catch(() => ({ error: { code: 'no-program' } }))
      const { error } = result
      change({ working: undefined })
      if (error) {
        const key = { busy: 'queued', 'no-program': 'noProgram' }[error.code] ?? 'failed'
        change({ toast: [key, { message: `${error.message} ${error.remedy}` }] })
      } else if (act === 'records') {
        change({ records: result.records })
      } else if (act === 'rules') {
        change({ rules: result })
      } else if (!(state.rules || lineFor(state, id))) {
        change({ toast: [TOASTS[act] ?? (result.kept ? 'resolved' : 'done')] })
        if (act === 'mine' && result.kept) ctx.get('uiWorkspace')?.openSession(result.kept[1].id)
      }
    }

    function Icon({ tint = 'currentColor', title }) {
      const stroke = { fill: 'none', stroke: tint, strokeWidth: 1.3, strokeLinecap: 'round', strokeLinejoin: 'round' }
      const box = { width: 14, height: 14, viewBox: '0 0 16 16', style: { flex: 'none' } }
      const named = title ? { role: 'img', 'aria-label': title } : { 'aria-hidden': true }
      return h('svg', { ...box, ...named }, title && h('title', null, title), h('path', { d: ICON, ...stroke }))
    }

    function menuEntries({ board, shares }, sessionId, t) {
      const count = waitingFor(shares, sessionId).length
      const syncing = board.selected?.includes(sessionId) ? ['now', 'history', 'stop'] : ['start']
      const label = (id) => (id === 'share' && count ? t('shareWaiting', { count }) : t(id))
      return [...syncing, 'rules', 'share'].map((id) => ({ id, label: label(id) }))
    }

    function RowMenu({ sessionId, useMenuOpenState, t }) {
      const [, setOpen] = useMenuOpenState()
      const entry = ({ id, label }, at) => {
        const onSelect = () => {
          setOpen(false)
          perform(id, sessionId)
        }
        return h(MenuItemButton, { key: id, icon: h(Icon), separatorBefore: at === 0, onSelect }, label)
      }
      return h(Fragment, null, menuEntries(useState(), sessionId, t).map(entry))
    }

    // Harness 0.1.5 takes no entries in a session's own menu, so ours opens from a button beside the title.
    function HeaderMenu({ sessionId, t }) {
      const now = useState()
      if (!now.isConnected) return null
      const isSelected = now.board.selected?.includes(sessionId)
      const onClose = () => change({ menuOf: undefined })
      const onSelect = (id) => {
        onClose()
        perform(id, sessionId)
      }
      const onClick = () => change({ menuOf: now.menuOf === sessionId ? undefined : sessionId })
      const icon = isSelected ? h(Mark, { sessionId, t }) : h(Icon)
      const button = { size: 'sm', variant: 'ghost', icon, onClick, 'aria-label': t('menu'), 'aria-haspopup': 'menu' }
      const anchor = h(Button, button, t(isSelected ? 'menu' : 'notSynced'))
      const items = menuEntries(now, sessionId, t)
      return h(Menu, { open: now.menuOf === sessionId, anchor, items, onSelect, onClose, portal: true })
    }

    function sentence(now, id, key, t) {
      const view = now.board.unsettled?.[id] ?? {}
      const failure = now.health.failure ?? {}
      return t(key, {
        ...now.board.arrivals?.[id],
        ...waitingFor(now.shares, id)[0],
        code: view.code,
        detail: view.detail,
        message: `${failure.message} ${failure.remedy}`,
      })
    }

    function Mark({ sessionId, t }) {
      const now = useState()
      if (!now.board.selected?.includes(sessionId)) return null
      const [key] = lineFor(now, sessionId) ?? []
      const tint = color(key ? 'state-warn-label' : 'label-tertiary')
      return h(Icon, { tint, title: key ? sentence(now, sessionId, key, t) : t('synced') })
    }

    function detailsOf(board, id, key, t) {
      if (key !== 'differs') return (board.unsettled?.[id]?.sides ?? []).map((side) => t('side', side))
      const arrival = board.arrivals[id]
      const files = (paths) => ({ files: paths.slice(0, 5).join(', ') + (paths.length > 5 ? ', …' : '') })
      return [
        arrival.there && t('checkout', { here: '–', ...arrival }),
        ...['changed', 'missing'].map((what) => arrival[what] && t(what, files(arrival[what]))),
        ...['shell', 'reminders'].map((what) => arrival[what] && t(what, arrival)),
      ].filter(Boolean)
    }

    function Rules({ t }) {
      const { rules, board, working } = useState()
      if (!rules) return null
      const follows = board.follows ?? []
      const row = (folder) => {
        const act = follows.includes(folder) ? 'unfollow' : 'follow'
        const onClick = () => perform(act, folder)
        const style = { display: 'flex', alignItems: 'center', gap: 12, marginTop: 10, overflowWrap: 'anywhere' }
        const button = h(Button, { size: 'sm', variant: 'outline', disabled: working !== undefined, onClick }, t(act))
        return h('li', { key: folder, style }, h('span', { style: { flex: 1 } }, folder || t('everywhere')), button)
      }
      const folders = [...new Set([rules.folder ?? '', '', ...follows])]
      const onClose = () => change({ rules: undefined })
      const list = h('ul', { style: { margin: 0, padding: 0, fontSize: 13 } }, t('rulesHelp'), folders.map(row))
      return h(Modal, { open: true, title: t('rulesTitle'), closeLabel: t('close'), onClose }, list)
    }

    function Sharing({ t }) {
      const { sharing, shares, working } = useState()
      if (!sharing) return null
      const { session, links, offer } = sharing
      const press = (key, onClick) =>
        h(Button, { key, size: 'sm', variant: 'outline', disabled: working !== undefined, onClick }, t(key))
      const row = (text, ...buttons) => {
        const style = { display: 'flex', alignItems: 'center', gap: 8, marginTop: 10, overflowWrap: 'anywhere' }
        return h('div', { style }, h('span', { style: { flex: 1 } }, text), ...buttons)
      }
      const command = (text) =>
        row(
          h('code', null, text),
          press('copy', () => navigator.clipboard?.writeText(text)),
        )
      const existing = ({ id, link }) => {
        const { waiting = [], viewers = 0 } = shares.find((each) => each.id === id) ?? {}
        const answers = (knock) =>
          ['admit', 'deny'].map((act) => press(act, () => share(session, act, id, knock.fingerprint)))
        return [
          row(t('sendThis')),
          command(`session-sync share join ${link} --wait --name NAME`),
          ...waiting.map((knock) => row(t('compare', knock), ...answers(knock))),
          row(
            t('admitted', { count: viewers }),
            press('unshare', () => share(session, 'unshare', id)),
          ),
        ]
      }
      const offered = {
        'needs-confirmation': () => [
          ...offer.message.split('\n').map((line) => row(line)),
          row(
            '',
            press('publish', () => share(session, 'publish', session)),
          ),
        ],
        'no-relay': () => [row(t('noRelay')), command('session-sync config set relay URL')],
        'no-program': () => [row(t('noProgram'))],
      }[offer?.code]
      const parts = offer ? (offered?.() ?? [row(`${offer.message} ${offer.remedy}`)]) : links.flatMap(existing)
      const name = /^[\w-]+$/.test(session) ? session : 'SESSION'
      const byFile = [row(t('byFile')), command(`session-sync share export ${name} session.share`)]
      const dialog = {
        open: true,
        title: t('shareTitle'),
        closeLabel: t('close'),
        onClose: () => change({ sharing: undefined }),
      }
      return h(Modal, dialog, h('div', { style: { fontSize: 13 } }, ...parts, ...byFile))
    }

    function Line({ sessionId, t }) {
      const now = useState()
      const [knock] = waitingFor(now.shares, sessionId)
      const [key, buttons] = lineFor(now, sessionId) ?? (knock ? ['asks', ['share']] : [])
      if (!key) return null
      const style = {
        display: 'flex',
        flexWrap: 'wrap',
        alignItems: 'center',
        gap: 8,
        boxSizing: 'border-box',
        width: 'calc(100% - 2 * var(--dsh-composer-side-clearance, 16px))',
        maxWidth: 'var(--dsh-composer-card-max-width)',
        margin: '0 auto 6px',
        padding: '8px 12px',
        borderRadius: 12,
        fontSize: 13,
        lineHeight: '20px',
        color: color('label-primary'),
        background: color('state-warn-tertiary'),
      }
      const sides = detailsOf(now.board, sessionId, key, t).map((text, at) =>
        h('div', { key: at, style: { color: color('label-secondary') } }, text),
      )
      const button = (name) => {
        const onClick = () => perform(name, sessionId)
        return h(Button, { key: name, size: 'sm', variant: 'outline', disabled: !!now.working, onClick }, t(name))
      }
      const text = h('div', { style: { flex: '1 1 260px' } }, sentence(now, sessionId, key, t), sides)
      return h(
        'div',
        { role: 'status', style },
        h(Icon, { tint: color('state-warn-label') }),
        text,
        buttons.map(button),
      )
    }

    function Watch({ sessionId, useInput, useSession }) {
      const draft = useInput((input) => input.draft)
      const typedAt = useRef(0)
      useEffect(() => {
        if (draft && Date.now() - typedAt.current > PAUSE_IN_TYPING_MS) mention('typing', sessionId)
        typedAt.current = draft ? Date.now() : 0
      }, [draft, sessionId])
      // A stream that resumes on a shorter log fails for good. The draft survives a reload.
      const openState = useSession((session) => session.openState)
      const before = useRef()
      useEffect(() => {
        const hasBroken = before.current === `${sessionId} open` && openState === 'error'
        if (hasBroken && state.board.selected?.includes(sessionId)) location.reload()
        before.current = `${sessionId} ${openState}`
      }, [sessionId, openState])
      return null
    }

    function Overlay({ t }) {
      const { toast, records } = useState()
      const onClose = () => change({ records: undefined })
      const cell = (text) => h('td', { style: { padding: '3px 16px 3px 0' } }, text)
      const row = ({ at, host, direction, result }, key) => {
        const when = new Date(at).toLocaleString(ctx.locale.getLocale().active)
        return h('tr', { key }, cell(when), cell(host), cell(t(result === 'conflict' ? 'clash' : direction)))
      }
      const table = () => h('table', { style: { fontSize: 13 } }, h('tbody', null, records.map(row)))
      const dialog = { open: true, title: t('history'), closeLabel: t('close'), onClose }
      return h(
        Fragment,
        null,
        toast && h(Toast, { key: toast[0], text: t(...toast), onDone: () => change({ toast: undefined }) }),
        records && h(Modal, dialog, records.length ? table() : t('nothing')),
      )
    }

    // Somebody who comes back from another computer may find this tab in focus still.
    function watchTheUser() {
      const stop = new AbortController()
      const isVisible = () => document.visibilityState === 'visible'
      const check = () => isVisible() && mention('focus')
      let movedAt = Date.now()
      const moved = () => {
        if (Date.now() - movedAt > AWAY_MS) check()
        movedAt = Date.now()
      }
      for (const name of ['focus', 'online', 'visibilitychange']) addEventListener(name, check, { signal: stop.signal })
      addEventListener('pointermove', moved, { signal: stop.signal, passive: true })
      const timer = setInterval(() => isVisible() && mention(), POLL_MS)
      check()
      return () => {
        stop.abort()
        clearInterval(timer)
      }
    }

    const parts = [
      MenuItemButton
        ? ['sidebar.workspaces.session.menu.item', RowMenu, true]
        : ['conversation.session.header.actions', HeaderMenu, Menu && Button],
      ['sidebar.session.row.leading', Mark, true],
      ['conversation.input.dock', Line, Button],
      ['conversation.input.dock', Watch, true],
      ['shell.overlay', Rules, Button && Modal],
      ['shell.overlay', Sharing, Button && Modal],
      ['shell.overlay', Overlay, Toast && Modal],
    ]
    function apply(context) {
      ctx = context
      ctx.effect(() => ctx.locale.register(NAMESPACE, window.sessionSyncWords))
      ctx.effect(watchTheUser)
      for (const [name, part, isPossible] of parts) {
        const options = { name, id: `${NAMESPACE}-${part.name}`, order: 500, locale: NAMESPACE }
        if (isPossible) ctx.slots.inject(name, () => ctx.slots.register(options, part))
        else mention(undefined, undefined, { missing: true })
      }
    }
    return { inject: ['slots', 'locale'], apply: (context) => harmlessly(() => apply(context)) }
  }

  // An error that gets out replaces the whole page.
  function harmlessly(work) {
    try {
      return work()
    } catch {
      fetch('api/session-sync', { method: 'POST', body: '{"missing":true}' }).catch(() => {})
      return undefined
    }
  }

  const factory = (require) => harmlessly(() => plugin(require)) ?? { apply() {} }
  window.__ModuleLoader__.load({ id: 'session-sync-companion', factory })
})()
