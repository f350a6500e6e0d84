// Our part of the page: menu entries, a mark, a line above the prompt and a list of transfers.
// The harness serves it as one file, and the id must be the name in package.json.
;(() => {
  const WORDS = {
    en: {
      start: 'Sync this session',
      stop: 'Stop syncing',
      now: 'Sync now',
      history: 'Sync history',
      synced: 'Synced',
      added: 'Syncing. Only the conversation travels, not the files.',
      removed: 'No longer syncing. Copies stay where they are.',
      done: 'Synced.',
      resolved: 'Both sides are kept.',
      queued: 'Another sync is at work. This follows it.',
      failed: 'Sync failed: {message}',
      noProgram: 'session-sync could not be started. Run: session-sync companion install',
      unchecked: 'Not checked for newer turns: the repository did not answer in time.',
      offline: 'Offline. Newer turns were not checked for, and yours are sent later.',
      behind: 'Another computer has newer turns.',
      busy: 'Another computer has newer turns. They come in once the work here has ended.',
      'open-elsewhere': 'Newer turns wait, because another program has this session open. Close it there.',
      blocked: 'Newer turns wait, because this session could not be released. Restart dsh web.',
      'held-elsewhere': '{detail} has newer turns that seem to hold a credential. Let them out there first.',
      secret: 'Not sent, because it seems to hold a credential: {detail}.',
      allow: 'Send anyway',
      conflict: 'This session went on in two places. Nothing is lost.',
      side: '{host}: “{prompt}”',
      both: 'Keep both',
      mine: 'Keep this one',
      theirs: 'Keep the other',
      rewritten: 'This log was edited, here or elsewhere. Which version is right?',
      damaged: 'This session cannot be read in full.',
      repair: 'Repair',
      leaving: 'It stops syncing once all its turns are here.',
      other: 'Not in sync ({code}). For the remedy, run: session-sync status',
      push: 'sent',
      pull: 'received',
      clash: 'conflict',
      nothing: 'Nothing has been sent yet.',
      close: 'Close',
      rules: 'Sync by rule…',
      rulesTitle: 'Sync by rule',
      rulesHelp: 'A rule syncs the sessions that are there now, and each new one. It holds on this computer only.',
      everywhere: 'All workspaces',
      follow: 'Sync all',
      unfollow: 'End rule',
      differs: 'When this arrived, the project differed from the one on {host}.',
      checkout: 'There: {there}. Here: {here}.',
      changed: 'Different here: {files}',
      missing: 'Missing here: {files}',
      shell: 'The shell here is {shell}.',
      reminders: 'Its reminders stay on {host}.',
      dismiss: 'Got it',
      'folder-missing': 'Its folder, {detail}, is missing. Run: session-sync workspace move',
      'preset-missing': 'Its agent preset, {detail}, is missing on this computer.',
      'provider-missing': 'Its model provider, {detail}, is missing on this computer. Choose another model.',
    },
    zh: {
      start: '同步此会话',
      stop: '停止同步',
      now: '立即同步',
      history: '同步记录',
      synced: '已同步',
      added: '已开始同步。只同步对话，不含项目文件。',
      removed: '已停止同步。各台电脑上的副本会保留。',
      done: '同步完成。',
      resolved: '两边的内容都已保留。',
      queued: '另一次同步正在进行，稍后自动继续。',
      failed: '同步失败：{message}',
      noProgram: '无法启动 session-sync。请运行：session-sync companion install',
      unchecked: '仓库没有及时响应，未能检查是否有更新的对话。',
      offline: '当前离线，未检查是否有更新的对话；你的对话会稍后发送。',
      behind: '另一台电脑上有更新的对话。',
      busy: '另一台电脑上有更新的对话，这里的任务结束后会同步过来。',
      'open-elsewhere': '有更新的对话在等待：另一个程序打开了此会话，请先在那里关闭。',
      blocked: '有更新的对话在等待：无法释放此会话，请重启 dsh web。',
      'held-elsewhere': '{detail} 上有更新的对话，因疑似含有密钥而未发出。请先在那里放行。',
      secret: '疑似含有密钥，未发送：{detail}。',
      allow: '仍然发送',
      conflict: '此会话在两处各自继续了。内容都没有丢失。',
      side: '{host}：“{prompt}”',
      both: '都保留',
      mine: '保留这边',
      theirs: '保留另一边',
      rewritten: '此会话的日志在这里或别处被修改过。哪个版本是对的？',
      damaged: '此会话无法完整读取。',
      repair: '修复',
      leaving: '所有对话都同步到这里之后，才会停止同步。',
      other: '尚未同步（{code}）。查看解决办法：session-sync status',
      push: '发送',
      pull: '接收',
      clash: '冲突',
      nothing: '还没有发送过。',
      close: '关闭',
      rules: '按规则同步…',
      rulesTitle: '按规则同步',
      rulesHelp: '规则会同步现有的会话和之后的每个新会话，只在这台电脑上生效。',
      everywhere: '所有工作区',
      follow: '全部同步',
      unfollow: '结束规则',
      differs: '会话到达时，这里的项目与 {host} 上的不同。',
      checkout: '那边：{there}；这边：{here}。',
      changed: '内容不同：{files}',
      missing: '这里缺少：{files}',
      shell: '这里的 shell 是 {shell}。',
      reminders: '它的提醒仍留在 {host} 上。',
      dismiss: '知道了',
      'folder-missing': '它的文件夹 {detail} 不存在。请运行：session-sync workspace move',
      'preset-missing': '这台电脑上没有它的智能体预设 {detail}。',
      'provider-missing': '这台电脑上没有它的模型提供方 {detail}，请另选一个模型。',
    },
  }
  const NAMESPACE = 'session-sync'
  const POLL_MS = 1500
  const PAUSE_IN_TYPING_MS = 5000
  const AWAY_MS = 30000
  const TOASTS = { add: 'added', remove: 'removed', sync: 'done', allow: 'done' }
  const ICON = 'M2.5 6.5 5 4l2.5 2.5M5 4v8M13.5 9.5 11 12 8.5 9.5M11 12V4'
  const color = (name) => `var(--dsw-alias-${name})`

  // What to say about a session, and the buttons that lead out of it. Nothing while all is well.
  function lineFor({ board, health, unchecked, dismissed }, id) {
    const view = board.unsettled?.[id]
    const { state, code } = view ?? {}
    if (state === 'conflict') return ['conflict', code === 'copies' ? ['both'] : ['both', 'mine', 'theirs']]
    if (code === 'rewritten') return [code, ['mine', 'theirs']]
    if (code === 'secret') return [code, ['allow', 'stop']]
    if (code === 'log') return ['damaged', ['repair']]
    if (['busy', 'open-elsewhere', 'held-elsewhere'].includes(code)) return [code, ['now']]
    if (state === 'blocked' || state === 'behind') return [state, ['now']]
    if (state === 'held' || state === 'damaged') return ['other', []]
    if (code?.endsWith('-missing')) return [code, []]
    if (view?.leaving) return ['leaving', ['now']]
    if (!board.selected?.includes(id)) return undefined
    if (health.failure && !health.is_offline) return ['failed', ['now']]
    if (unchecked.includes(id)) return [health.is_offline ? 'offline' : 'unchecked', ['now']]
    const arrival = board.arrivals?.[id]
    return arrival && dismissed[id] !== arrival.turns ? ['differs', ['dismiss']] : undefined
  }

  function plugin(require) {
    const { createElement: h, Fragment, useEffect, useRef, useSyncExternalStore } = require('react')
    const { Button, MenuItemButton, Modal, Toast } = require('@deepseek-ai/dsh-client-ui-primitives')
    const watchers = new Set()
    let state = { board: {}, health: {}, unchecked: [], dismissed: {} }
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
      const question = { act, id, known: state.board.stamp, language: ctx.locale.getLocale().active, ...more }
      const response = await fetch('api/session-sync', { method: 'POST', body: JSON.stringify(question) })
      const { result, ...news } = await response.json()
      if (Object.keys(news).some((key) => JSON.stringify(news[key]) !== JSON.stringify(state[key]))) change(news)
      return result
    }
    const mention = (act, id, more) => ask(act, id, more).catch(() => {})

    async function perform(button, id) {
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

    function Menu({ sessionId, useMenuOpenState, t }) {
      const isSelected = useState().board.selected?.includes(sessionId)
      const [, setOpen] = useMenuOpenState()
      const entry = (key, at) => {
        const onSelect = () => {
          setOpen(false)
          perform(key, sessionId)
        }
        return h(MenuItemButton, { key, icon: h(Icon), separatorBefore: at === 0, onSelect }, t(key))
      }
      return h(Fragment, null, (isSelected ? ['now', 'history', 'stop', 'rules'] : ['start', 'rules']).map(entry))
    }

    function sentence(now, id, key, t) {
      const view = now.board.unsettled?.[id] ?? {}
      const failure = now.health.failure ?? {}
      return t(key, {
        ...now.board.arrivals?.[id],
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

    function Line({ sessionId, t }) {
      const now = useState()
      const [key, buttons] = lineFor(now, sessionId) ?? []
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
      ['sidebar.workspaces.session.menu.item', Menu, MenuItemButton],
      ['sidebar.session.row.leading', Mark, true],
      ['conversation.input.dock', Line, Button],
      ['conversation.input.dock', Watch, true],
      ['shell.overlay', Rules, Button && Modal],
      ['shell.overlay', Overlay, Toast && Modal],
    ]
    function apply(context) {
      ctx = context
      ctx.effect(() => ctx.locale.register(NAMESPACE, WORDS))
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
