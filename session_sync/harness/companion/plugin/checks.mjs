// Runs `session-sync hook before`, which fetches newer turns and finds out what other machines are doing.

/**
 * @typedef {object} Check One run of the hook. It covers all selected sessions, so callers can share it.
 * @property {number} startedAt
 * @property {Promise<void>} finished
 * @property {boolean} [hasSucceeded]
 */

/** The longest time for which opening or prompting a session waits for a check. */
const CHECK_TIMEOUT_MS = 3000
/**
 * The time for which a check that was started early stands in for a new one. Another machine announces its turn after
 * three seconds, so a longer time would let two prompts that are five seconds apart miss each other.
 */
const EARLY_CHECK_VALID_MS = 1500
/** After the user has typed, checks are repeated for this long, so that a fresh one is ready for the prompt. */
const TYPING_LASTS_MS = 5000
const REPEAT_WHILE_TYPING_MS = 1000
/** Checks leave at least this gap, in which a waiting push can take the run lock. */
const SHORTEST_GAP_MS = 250
const REPEAT_WHILE_WATCHING_MS = 6000
/** A tab that nobody is using is checked less often, unless it waits for work on another machine. */
const REPEAT_WHILE_UNUSED_MS = 60_000

/** Decides when a check runs, and whether a prompt has to wait for one. */
export class Checks {
  #program
  /** @type {Check | undefined} */
  #running
  /**
   * The last successful check that ran because the user was about to prompt.
   * @type {Check | undefined}
   */
  #early
  #lastStartedAt = 0
  #typingUntil = 0
  #isRepeating = false
  /**
   * By session, the time at which it was last used without a successful check.
   * @type {Map<string, number>}
   */
  #uncheckedAt = new Map()

  /** @param {import('./program.mjs').Program} program */
  constructor(program) {
    this.#program = program
  }

  /** The sessions that were used without a check since the last successful sync. */
  get uncheckedSessionIds() {
    const syncedAt = Date.parse(this.#program.health.last_success ?? '') || 0
    return [...this.#uncheckedAt].filter(([, usedAt]) => usedAt > syncedAt).map(([sessionId]) => sessionId)
  }

  /**
   * Check now, because the user is about to prompt. While they type, keep checking.
   * @param {{isTyping: boolean}} activity
   */
  async checkEarly({ isTyping }) {
    if (isTyping) this.#typingUntil = Date.now() + TYPING_LASTS_MS
    if (this.#isRepeating) return
    this.#isRepeating = true
    do {
      const check = this.#running ?? this.#start()
      await check.finished
      this.#early = check.hasSucceeded ? check : undefined
      if (!check.hasSucceeded || Date.now() >= this.#typingUntil) break
      await sleep(Math.max(check.startedAt + REPEAT_WHILE_TYPING_MS - Date.now(), SHORTEST_GAP_MS))
    } while (Date.now() < this.#typingUntil)
    this.#isRepeating = false
  }

  /**
   * Check if it is time to, because a tab is visible.
   * @param {string} sessionId The session that the tab shows, if any.
   * @param {{isUsed: boolean}} tab
   */
  keepWatching(sessionId, { isUsed }) {
    const isAwaited = Boolean(this.#program.view.unsettled?.[sessionId]?.running)
    const isWatched = isAwaited || (isUsed && this.#program.isSelected(sessionId))
    const pauseMs = isWatched ? REPEAT_WHILE_WATCHING_MS : REPEAT_WHILE_UNUSED_MS
    if (!this.#running && Date.now() - this.#lastStartedAt >= pauseMs) this.#start()
  }

  /**
   * Wait a short time for a check, unless an early check stands in for it.
   * @param {string} sessionId The session to record as unchecked, unless the check succeeds in time.
   */
  async waitForCheck(sessionId) {
    if (this.#hasFreshEarlyCheck()) return
    // A check that is overdue may hang on a network that has come back since. A new run makes it give up.
    const running = this.#running
    const check = running && Date.now() - running.startedAt < CHECK_TIMEOUT_MS ? running : this.#start()
    await waitAtMost(CHECK_TIMEOUT_MS, check.finished)
    if (!check.hasSucceeded) this.#uncheckedAt.set(sessionId, Date.now())
  }

  /** Note that the user has sent what they typed, so that the next prompt needs a check of its own. */
  forgetEarlyCheck() {
    this.#early = undefined
    this.#typingUntil = 0
  }

  /** On a slow connection a check is never young, but while checks are repeated no fresher one could be had. */
  #hasFreshEarlyCheck() {
    const validMs = this.#isRepeating && Date.now() < this.#typingUntil ? TYPING_LASTS_MS : EARLY_CHECK_VALID_MS
    return this.#early !== undefined && Date.now() - this.#early.startedAt < validMs
  }

  #start() {
    /** @type {Check} */
    const check = {
      startedAt: Date.now(),
      finished: this.#program.run('hook', 'before').then((output) => {
        const result = /** @type {Python.PromptCheck | undefined} */ (output)
        check.hasSucceeded = result?.isChecked
        if (this.#running === check) this.#running = undefined
        if (result?.shouldPush) this.#program.push()
      }),
    }
    this.#running = check
    this.#lastStartedAt = check.startedAt
    return check
  }
}

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds).unref())
}

/**
 * Wait until the promise settles or the time is up, whichever comes first.
 * @param {number} milliseconds
 * @param {Promise<void>} promise
 */
async function waitAtMost(milliseconds, promise) {
  let timer
  const timeout = new Promise((resolve) => {
    timer = setTimeout(resolve, milliseconds)
  })
  await Promise.race([promise, timeout])
  clearTimeout(timer)
}
