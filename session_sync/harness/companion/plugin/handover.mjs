// Sends a turn when it ends, and looks for newer ones before a session is opened or prompted.
import { wrap } from './wrap.mjs'

const PATIENCE_MS = 3000
const FRESH_MS = 5000
const REFUSALS = {
  en: 'Newer turns from another computer cannot come in yet. Send again to go on without them.',
  zh: '另一台电脑上有更新的对话，但暂时无法同步过来。再次发送将在没有它们的情况下继续。',
}

export class Handover {
  // Only the handle that made an agent can dispose of it, which frees the session's lock.
  handles = new Map()
  admitting = new Set()
  language = 'en'
  #program
  #running
  #early
  #refused = new Map()
  #unchecked = new Map()
  #importedAt = new Map()

  constructor(program) {
    this.#program = program
  }

  // The sessions that were used without a check, until a later sync succeeds.
  get unchecked() {
    const synced = Date.parse(this.#program.health.last_success) || 0
    return [...this.#unchecked].filter(([, at]) => at > synced).map(([id]) => id)
  }

  // For when the user is about to prompt: the tab got focus, or they began to type.
  checkEarly() {
    this.#early = this.#check()
  }

  noteImport(id) {
    this.#importedAt.set(id, Date.now())
  }

  pushAfterChanges(ctx) {
    const inATurn = new WeakSet()
    ctx.on('session/event', (session, { type }) => {
      if (type === 'turn/start') inATurn.add(session)
      if (type === 'turn/end') inATurn.delete(session)
      if (inATurn.has(session) || session.header.origin === 'subagent') return
      if (type !== 'turn/end' && !this.#program.config.pushAfter?.includes(type)) return
      const [isFollowed, isShared] = [this.#program.isFollowed(session), this.#program.isShared(session.id)]
      if (!(isFollowed || isShared)) return
      const push = () => {
        if (isFollowed) this.#program.push()
        // A sync serves too, but only after the repository has answered.
        if (isShared) this.#program.serve()
      }
      ctx.sessions.flush(session).then(push, push)
    })
  }

  pushMarks(ctx) {
    ctx.on('domain/changed', ({ domain, table }) => {
      if (domain !== 'workspace' || table !== '') return
      setImmediate(() => {
        const marked = new Set(ctx.workspaceRegistry.archivedSessionIds)
        const pinnedNow = new Set(ctx.workspaceRegistry.pinnedSessionIds)
        const { selected = [], archived = [], pinned = [] } = this.#program.board
        const hasChanged = (id) => marked.has(id) || pinnedNow.has(id) !== pinned.includes(id)
        if (selected.some(hasChanged) || archived.some((id) => !marked.has(id))) this.#program.push()
      })
    })
  }

  checkBeforeResuming(ctx) {
    const keep = (handle) => {
      this.handles.set(handle.agent.id, handle)
      return handle
    }
    ctx.on('agent/disposed', ({ agent }) => void this.handles.delete(agent.id))
    wrap(ctx, ctx.agents, 'create', async (inner, ...args) => keep(await inner(...args)))
    wrap(ctx, ctx.agents, 'resume', async (inner, options, ...more) => {
      const id = options.resumeSessionId
      const isChecked = this.admitting.has(id) || Date.now() - (this.#importedAt.get(id) ?? 0) < PATIENCE_MS
      if (!(options.parentAgent || isChecked) && this.#program.isSelected(id)) await this.#adviceFor(id)
      return keep(await inner(options, ...more))
    })
  }

  checkBeforePrompts(ctx) {
    wrap(ctx, ctx.sessionController, 'prompt', async (inner, request, ...more) => {
      const id = request.sessionId
      if (!this.#program.isSelected(id)) return inner(request, ...more)
      const refusal = (await this.#adviceFor(id))?.refusals?.[id]
      this.#early = undefined
      if (refusal && this.#refused.get(id) !== refusal) {
        this.#refused.set(id, refusal)
        // Refused here, the prompt leaves no row, and the page puts its text back.
        const error = new Error(REFUSALS[this.language] ?? REFUSALS.en)
        throw Object.assign(error, { isDSHRemoteError: true, code: 'session-sync/behind', details: {} })
      }
      this.admitting.add(id)
      try {
        return await inner(request, ...more)
      } finally {
        this.admitting.delete(id)
      }
    })
  }

  async #adviceFor(id) {
    const isOffline = this.#program.health.is_offline
    const isFresh = this.#early && Date.now() - this.#early.startedAt < FRESH_MS
    const check = isFresh ? this.#early : this.#check()
    if (!(check.isOver || check.isOverdue || isOffline)) {
      let timer
      await Promise.race([check.done, new Promise((resolve) => (timer = setTimeout(resolve, PATIENCE_MS)))])
      clearTimeout(timer)
      check.isOverdue = !check.isOver
    }
    if (!check.advice?.isChecked) this.#unchecked.set(id, Date.now())
    return check.advice
  }

  // One check covers all sessions, and callers share the one that is running.
  #check() {
    if (this.#running) return this.#running
    const check = { startedAt: Date.now() }
    check.done = this.#program.run('hook', 'before').then((advice) => {
      Object.assign(check, { advice, isOver: true })
      this.#running = undefined
      if (advice?.shouldPush) this.#program.push()
    })
    this.#running = check
    return check
  }
}
