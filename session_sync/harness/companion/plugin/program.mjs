// Starts session-sync, and reads the files in which session-sync writes its status.
import { spawn } from 'node:child_process'
import { readFileSync, realpathSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const COMPANION_FOLDER = dirname(fileURLToPath(import.meta.url))

// session-sync inherits only these variables from the harness, because the harness also loads variables from the .env
// file of whatever project it starts in.
const INHERITED_VARIABLES =
  /^(HOME|USER|LOGNAME|LANG|LC_.*|TZ|TMPDIR|SSH_AUTH_SOCK|XDG_RUNTIME_DIR|DBUS_SESSION_BUS_ADDRESS|SESSION_SYNC_(TOKEN.*|KEY)|SYSTEMROOT|USERPROFILE|USERNAME|(LOCAL)?APPDATA|PROGRAMDATA|COMSPEC|PATHEXT|TEMP|WINE.*)$/i

const SHORTEST_RETRY_MS = 3000
const LONGEST_RETRY_MS = 120_000

/** The session-sync program, as the companion sees it: the commands that it runs, and the files that it writes. */
export class Program {
  /**
   * The content of each file that was read, by path.
   * @type {Map<string, {stamp: string}>}
   */
  #fileCache = new Map()
  #runningPushes = 0
  /** The time at which `push` was last called. */
  lastPushAt = 0

  get isPushing() {
    return this.#runningPushes > 0
  }

  /** @returns {FileContent<Python.CompanionConfig>} */
  get config() {
    return this.#readJson(join(COMPANION_FOLDER, 'config.json'))
  }

  /**
   * The companion view, with the selected sessions also as a set for quick look-ups.
   * @returns {FileContent<Python.CompanionView & {selectedIds: Set<string>}>}
   */
  get view() {
    return this.#readJson(this.config.board, (view) => ({ ...view, selectedIds: new Set(view.selected) }))
  }

  /** @returns {FileContent<Python.Health>} */
  get health() {
    return this.#readJson(this.config.health)
  }

  get shares() {
    return this.#sharingStatus.shares ?? []
  }

  /** @returns {FileContent<Python.SharingStatus>} */
  get #sharingStatus() {
    return this.#readJson(this.config.sharing)
  }

  /**
   * Serve the shares again, less and less often, for as long as a relay has not heard of a stop or a revocation.
   * Return the function that stops the retries.
   */
  retryShares() {
    let pauseMs = SHORTEST_RETRY_MS
    let nextRetryAt = 0
    const timer = setInterval(() => {
      if (!this.#sharingStatus.relay_behind?.length) {
        pauseMs = SHORTEST_RETRY_MS
        nextRetryAt = 0
      } else if (Date.now() >= nextRetryAt) {
        this.serveShares()
        nextRetryAt = Date.now() + pauseMs
        pauseMs = Math.min(pauseMs * 2, LONGEST_RETRY_MS)
      }
    }, SHORTEST_RETRY_MS).unref()
    return () => clearInterval(timer)
  }

  /**
   * Return whether the session is shared, or is a viewer's fork of a shared session.
   * @param {string} sessionId
   */
  isShared(sessionId) {
    return this.shares.some((share) => share.session === sessionId || share.forks.includes(sessionId))
  }

  /** @param {string} sessionId */
  isSelected(sessionId) {
    return this.view.selectedIds?.has(sessionId) === true
  }

  /**
   * Return whether the session is selected, or a rule may select it at the next sync.
   * @param {Harness.Session} session
   */
  isSelectedOrFollowed({ id, header }) {
    if (this.isSelected(id)) return true
    const { follows: followedFolders = [], unfollowed = [] } = this.view
    if (followedFolders.length === 0 || unfollowed.includes(id)) return false
    // The rule for all workspaces has the empty string as its folder.
    if (followedFolders.includes('') || this.view.follows_projects) return true
    try {
      return followedFolders.includes(realpathSync.native(header.cwd))
    } catch {
      return false
    }
  }

  /** Start a sync in the background. It outlives the harness, and waits by itself for another run to end. */
  push() {
    this.lastPushAt = Date.now()
    const child = this.#spawn(['hook', 'after'], 'ignore')
    if (!child) return
    this.#runningPushes += 1
    child.once('close', () => {
      this.#runningPushes -= 1
    })
  }

  /** Start a run in the background that publishes the shares and picks up what their viewers have sent. */
  serveShares() {
    this.#spawn(['share', 'serve', '--background'], 'ignore')
  }

  /**
   * Run a command of session-sync. Return the JSON that it prints, or undefined if it could not run or printed none.
   * The messages in it are ids and facts, which wording.mjs can word.
   * @param {string[]} args
   * @returns {Promise<unknown>}
   */
  run(...args) {
    return this.runWithInput(undefined, ...args)
  }

  /**
   * Run a command as `run` does, with a value as JSON on its standard input, where no other process can see it.
   * @param {unknown} input
   * @param {string[]} args
   * @returns {Promise<unknown>}
   */
  runWithInput(input, ...args) {
    return new Promise((resolve) => {
      const child = this.#spawn(args, 'pipe', input === undefined ? 'ignore' : 'pipe')
      if (!child?.stdout) return resolve(undefined)
      child.stdin?.on('error', () => {}).end(JSON.stringify(input))
      const stdout = /** @type {import('node:net').Socket} */ (child.stdout)
      let output = ''
      child.on('error', () => resolve(undefined))
      stdout.setEncoding('utf8').on('data', (chunk) => {
        output += chunk
        // The JSON is one line, after which the process has nothing more to do, so we do not wait for its exit.
        if (output.endsWith('\n')) resolve(parseJsonOrUndefined(output))
      })
      stdout.on('close', () => resolve(undefined)).unref?.()
    })
  }

  /**
   * Start session-sync as a detached process. Return the process, or undefined if it could not be started.
   * @param {string[]} args
   * @param {'ignore' | 'pipe'} stdout
   * @param {'ignore' | 'pipe'} stdin
   */
  #spawn(args, stdout, stdin = 'ignore') {
    try {
      const { program, environment } = this.config
      if (!program) return undefined
      const inherited = Object.entries(process.env).filter(([name]) => INHERITED_VARIABLES.test(name))
      const child = spawn(program[0], [...program.slice(1), ...args], {
        cwd: dirname(COMPANION_FOLDER),
        env: { ...environment, ...Object.fromEntries(inherited), SESSION_SYNC_UNWORDED_JSON: '1' },
        detached: true,
        windowsHide: true,
        stdio: [stdin, stdout, 'ignore'],
      })
      child.on('error', () => {}).unref()
      return child
    } catch {
      return undefined
    }
  }

  /**
   * Return the object in a JSON file, with the file's stamp added. A missing or unreadable file gives an empty object.
   * The file is parsed again only when its stamp has changed.
   * @template Content
   * @param {string | undefined} path
   * @param {(parsed: Content) => Content} [prepare] Adds values that are worth caching with the content.
   * @returns {FileContent<Content>}
   */
  #readJson(path, prepare = (parsed) => parsed) {
    if (!path) return {}
    try {
      const { ino, mtimeMs, size } = statSync(path)
      const stamp = `${ino} ${mtimeMs} ${size}`
      if (this.#fileCache.get(path)?.stamp !== stamp) {
        const content = prepare(JSON.parse(readFileSync(path, 'utf8')))
        this.#fileCache.set(path, { ...content, stamp })
      }
      return /** @type {FileContent<Content>} */ (this.#fileCache.get(path))
    } catch {
      return {}
    }
  }
}

/**
 * @param {string} text
 * @returns {unknown}
 */
function parseJsonOrUndefined(text) {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}
