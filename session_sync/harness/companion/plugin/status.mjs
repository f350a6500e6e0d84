// Keeps the page model current, and sends again what could not be sent. session-sync decides what the model says.
import { statSync } from 'node:fs'

/** A sync that has not ended after this long may hang on a network that has come back. A new one makes it give up. */
const SEND_AGAIN_AFTER_MS = 5000
const LOOK_AT_LOGS_EVERY_MS = 3000
const BUILD_AGAIN_AFTER_A_FAILURE_MS = 60_000

/** The status of this machine, as an open page needs it. Nothing here runs while no page asks. */
export class LiveStatus {
  #program
  /** @type {Python.PageModel | undefined} */
  #model
  #builtFrom = ''
  #validUntil = 0
  /** @type {Promise<void> | undefined} */
  #building
  /** The number of changes that no file of session-sync's shows, such as the end of a turn. */
  #changeCount = 0
  /**
   * The sessions whose change the model may not show yet, each with the `#changeCount` of that change.
   * @type {Map<string, number>}
   */
  #sending = new Map()
  /**
   * The size of each watched file when it was last looked at.
   * @type {Map<string, number | undefined>}
   */
  #sizes = new Map()
  #lookedAtLogsAt = 0
  /** This differs whenever the model does. */
  stamp = ''

  /** @param {import('./program.mjs').Program} program */
  constructor(program) {
    this.#program = program
  }

  get model() {
    return this.#model
  }

  get sendingIds() {
    return [...this.#sending.keys()]
  }

  /**
   * Note that a session has changed, or, without an id, that anything may have.
   * @param {string} [sessionId]
   */
  noteChange(sessionId) {
    this.#changeCount += 1
    if (sessionId) this.#sending.set(sessionId, this.#changeCount)
  }

  /**
   * Notice the turns that another program, such as a headless run, has added to a session.
   * @param {string[]} workingIds The sessions that this web host is writing to itself.
   */
  lookAtLogsIfDue(workingIds) {
    if (!this.#model || Date.now() - this.#lookedAtLogsAt < LOOK_AT_LOGS_EVERY_MS) return
    this.#lookedAtLogsAt = Date.now()
    const before = this.#sizes
    this.#sizes = new Map()
    for (const [sessionId, paths] of Object.entries(this.#model.watched)) {
      if (!paths || workingIds.includes(sessionId)) continue
      for (const path of paths) {
        const size = statSync(path, { throwIfNoEntry: false })?.size
        if (before.has(path) && before.get(path) !== size) this.noteChange()
        this.#sizes.set(path, size)
      }
    }
  }

  /** Build the model again if it is out of date. The promise settles once the model shows every earlier change. */
  async update() {
    await this.#building
    const hasSendingEnded = this.#sending.size > 0 && !this.#program.isPushing
    if (this.#inputs() === this.#builtFrom && Date.now() < this.#validUntil && !hasSendingEnded) return
    this.#building ??= this.#build().finally(() => {
      this.#building = undefined
    })
    await this.#building
  }

  /** Start a sync if something is still to be sent, and the last one began long enough ago. */
  sendAgainIfDue() {
    const { isPushing, lastPushAt } = this.#program
    const isOverdue = isPushing && this.#sending.size > 0
    const pauseMs = isOverdue ? SEND_AGAIN_AFTER_MS : (this.#model?.retry_seconds ?? 0) * 1000
    if (pauseMs && Date.now() - lastPushAt >= pauseMs) this.#program.push()
  }

  async #build() {
    const [inputs, changeCount, wasPushing] = [this.#inputs(), this.#changeCount, this.#program.isPushing]
    const model = /** @type {Python.PageModel | undefined} */ (await this.#program.run('hook', 'page'))
    this.#model = model?.overall ? model : undefined
    this.#builtFrom = inputs
    this.#validUntil = this.#model?.valid_until ?? Date.now() + BUILD_AGAIN_AFTER_A_FAILURE_MS
    this.stamp = `${Date.now()}`
    // The first look only notes the sizes, so it should come soon after the model has read the logs.
    if (this.#sizes.size === 0) this.lookAtLogsIfDue([])
    for (const [sessionId, changedAt] of this.#sending) {
      if (!wasPushing && changedAt <= changeCount) this.#sending.delete(sessionId)
    }
  }

  /** Return a string that changes with everything that the model is built from. A sync that finds nothing does not. */
  #inputs() {
    const { last_success, failure, untold } = this.#program.health
    const files = (this.#program.config.pageInputs ?? []).map((path) => {
      const status = statSync(path, { throwIfNoEntry: false })
      return status && [status.ino, status.mtimeMs, status.size]
    })
    return JSON.stringify([files, Boolean(last_success), failure?.message, untold, this.#changeCount])
  }
}
