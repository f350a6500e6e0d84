// Starts a sync when a session has changed, and when work in it has lasted long enough to tell other machines.
import { hasBackgroundWork, hasRunningJob, rootSessionOf } from './activity.mjs'

/**
 * @typedef {object} Turn What is known about a session's running turn.
 * @property {number} pushes How many syncs were started to announce the turn.
 * @property {Set<unknown>} waits The approvals and questions that have no answer yet.
 * @property {boolean} wasWaiting Whether the turn waited for the user when it was last announced.
 * @property {NodeJS.Timeout} [timer]
 */

/** A turn is announced once it has run, or has waited for the user, for this long. */
const ANNOUNCE_AFTER_MS = 3000
/** A takeover is announced as soon as its turn has had time to begin. */
const ANNOUNCE_TAKEOVER_AFTER_MS = 200
/** With the push at its end, a turn costs at most three. */
const MAX_ANNOUNCEMENTS = 2
const BACKGROUND_POLL_MS = 1000
const TOOLS_THAT_ASK_THE_USER = ['ask_user_question', 'exit_plan_mode']

/** Starts the syncs that send this machine's turns and announce its work. session-sync reads the rest from the logs. */
export class Pushes {
  #program
  #inbox
  #status
  /** @type {Map<string, Turn>} */
  #turns = new Map()
  /**
   * The sessions whose turn has ended while a subagent or a job goes on, each with the time at which the turn ended.
   * @type {Map<string, number>}
   */
  #inBackground = new Map()
  /** @type {Harness.Context | undefined} */
  #ctx

  /**
   * @param {import('./program.mjs').Program} program
   * @param {import('./inbox.mjs').Inbox} inbox
   * @param {import('./status.mjs').LiveStatus} status
   */
  constructor(program, inbox, status) {
    this.#status = status
    this.#program = program
    this.#inbox = inbox
  }

  /** The sessions in which a turn, a subagent or a job is under way. */
  get workingIds() {
    return [...new Set([...this.#turns.keys(), ...this.#inBackground.keys()])]
  }

  /**
   * Sync a session and serve its shares whenever a turn ends, or an event such as a new title comes between turns.
   * @param {Harness.Context} ctx
   */
  afterChanges(ctx) {
    this.#ctx = ctx
    ctx.on('session/event', (session, event) => {
      if (session.header.origin === 'subagent') {
        if (event.type === 'turn/start') this.#beginSubagentTurn(ctx, session)
      } else if (event.type === 'turn/start') this.#beginTurn(ctx, session)
      else if (event.type === 'turn/end') this.#endTurn(ctx, session)
      else if (this.#turns.has(session.id)) this.#trackWaits(ctx, session, event)
      else if (this.#program.config.pushAfter?.includes(event.type)) this.#flushAndPush(ctx, session)
    })
    ctx.effect(() => {
      const timer = setInterval(() => this.#pushEndedBackgroundWork(ctx), BACKGROUND_POLL_MS).unref()
      return () => clearInterval(timer)
    })
  }

  /**
   * Sync whenever the user pins, unpins, archives or unarchives a synced session.
   * @param {Harness.Context} ctx
   */
  afterPinOrArchive(ctx) {
    ctx.on('domain/changed', ({ domain, table }) => {
      if (domain !== 'workspace' || table !== '') return
      setImmediate(() => {
        if (havePinsOrArchiveChanged(ctx.workspaceRegistry, this.#program.view)) this.#program.push()
      })
    })
  }

  /**
   * Tell the other machine soon that the user has taken the session over. The same push announces the new turn.
   * @param {string} sessionId
   */
  afterTakeover(sessionId) {
    setTimeout(() => {
      const session = this.#ctx?.sessions.get(sessionId)
      if (this.#ctx && session && this.#turns.has(sessionId)) this.#announce(this.#ctx, session)
      else this.#program.push()
    }, ANNOUNCE_TAKEOVER_AFTER_MS)
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Harness.Session} session
   */
  #beginTurn(ctx, session) {
    const timer = setTimeout(() => this.#announce(ctx, session), ANNOUNCE_AFTER_MS).unref()
    this.#turns.set(session.id, { pushes: 0, waits: new Set(), wasWaiting: false, timer })
  }

  /**
   * Treat a subagent's turn as background work if its session is idle, as when the user has prompted the subagent.
   * @param {Harness.Context} ctx
   * @param {Harness.Session} subagent
   */
  #beginSubagentTurn(ctx, subagent) {
    const sessionId = rootSessionOf(ctx, subagent.id)
    if (this.#turns.has(sessionId) || this.#inBackground.has(sessionId) || !this.#program.isSelected(sessionId)) return
    this.#inBackground.set(sessionId, Date.now())
    const pushIfStillAtWork = () => this.#inBackground.has(sessionId) && this.#program.push()
    setTimeout(() => ctx.sessions.flush(subagent).then(pushIfStillAtWork, pushIfStillAtWork), ANNOUNCE_AFTER_MS).unref()
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Harness.Session} session
   */
  #endTurn(ctx, session) {
    clearTimeout(this.#turns.get(session.id)?.timer)
    this.#turns.delete(session.id)
    if (this.#program.isSelected(session.id) && hasBackgroundWork(ctx, session.id)) {
      this.#inBackground.set(session.id, this.#inBackground.get(session.id) ?? Date.now())
    } else {
      this.#inBackground.delete(session.id)
    }
    this.#saveJobs(ctx)
    this.#flushAndPush(ctx, session)
  }

  /**
   * Announce the turn again if it has begun or stopped waiting for the user, and stays so for a while.
   * @param {Harness.Context} ctx
   * @param {Harness.Session} session
   * @param {Harness.SessionEvent} event
   */
  #trackWaits(ctx, session, { type, seq, data, sourceEventSeqs = [] }) {
    const turn = /** @type {Turn} */ (this.#turns.get(session.id))
    const waitsBefore = turn.waits.size
    if (type === 'approval/asked') turn.waits.add(data.id)
    if (type === 'approval/decided') turn.waits.delete(data.id)
    if (type === 'tool/call' && TOOLS_THAT_ASK_THE_USER.includes(String(data.name))) turn.waits.add(seq)
    if (type === 'tool/result') for (const callSeq of sourceEventSeqs) turn.waits.delete(callSeq)
    // Until the first announcement, its timer is running, and it will say whatever holds by then.
    if (turn.waits.size === waitsBefore || turn.pushes === 0) return
    clearTimeout(turn.timer)
    if (turn.waits.size > 0 !== turn.wasWaiting && turn.pushes < MAX_ANNOUNCEMENTS) {
      turn.timer = setTimeout(() => this.#announce(ctx, session), ANNOUNCE_AFTER_MS).unref()
    }
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Harness.Session} session
   */
  #announce(ctx, session) {
    const turn = this.#turns.get(session.id)
    if (!turn || !this.#program.isSelected(session.id)) return
    clearTimeout(turn.timer)
    turn.pushes += 1
    turn.wasWaiting = turn.waits.size > 0
    const push = () => this.#program.push()
    ctx.sessions.flush(session).then(push, push)
  }

  /**
   * Sync if a session's subagents and jobs have ended without starting a turn, as when the user has stopped them.
   * @param {Harness.Context} ctx
   */
  #pushEndedBackgroundWork(ctx) {
    const endedIds = [...this.#inBackground.keys()].filter((id) => !this.#turns.has(id) && !hasBackgroundWork(ctx, id))
    if (endedIds.length === 0) return
    for (const sessionId of endedIds) {
      this.#inBackground.delete(sessionId)
      this.#status.noteChange(sessionId)
    }
    this.#saveJobs(ctx)
    this.#program.push()
  }

  /** @param {Harness.Context} ctx */
  #saveJobs(ctx) {
    this.#inbox.saveJobs(Object.fromEntries([...this.#inBackground].filter(([id]) => hasRunningJob(ctx, id))))
  }

  /**
   * @param {Harness.Context} ctx
   * @param {Harness.Session} session
   */
  #flushAndPush(ctx, session) {
    const isSynced = this.#program.isSelectedOrFollowed(session)
    const isShared = this.#program.isShared(session.id)
    if (!(isSynced || isShared)) return
    const noteChange = () => this.#program.isSelected(session.id) && this.#status.noteChange(session.id)
    noteChange()
    const push = () => {
      if (isSynced) this.#program.push()
      noteChange()
      // A sync also serves the shares, but only after the repository has answered.
      if (isShared) this.#program.serveShares()
    }
    // The event is not on disk until the session has been flushed.
    ctx.sessions.flush(session).then(push, push)
  }
}

/**
 * Return whether a synced session was pinned, unpinned, archived or unarchived since session-sync last ran.
 * @param {Harness.WorkspaceRegistry} registry
 * @param {FileContent<Python.CompanionView>} view
 */
function havePinsOrArchiveChanged(registry, { selected = [], archived = [], pinned = [] }) {
  const archivedNow = new Set(registry.archivedSessionIds)
  const pinnedNow = new Set(registry.pinnedSessionIds)
  return (
    selected.some((id) => archivedNow.has(id)) ||
    selected.some((id) => pinnedNow.has(id) !== pinned.includes(id)) ||
    archived.some((id) => !archivedNow.has(id))
  )
}
