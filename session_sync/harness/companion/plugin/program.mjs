// Starts session-sync, and reads the files in which it says how things stand.
import { spawn } from 'node:child_process'
import { readFileSync, realpathSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const FOLDER = dirname(fileURLToPath(import.meta.url))

// Only these come from the harness, which also loads variables from the .env file of whatever project it starts in.
const INHERITED =
  /^(HOME|USER|LOGNAME|LANG|LC_.*|TZ|TMPDIR|SSH_AUTH_SOCK|SESSION_SYNC_(TOKEN.*|KEY)|SYSTEMROOT|USERPROFILE|USERNAME|(LOCAL)?APPDATA|PROGRAMDATA|COMSPEC|PATHEXT|TEMP|WINE.*)$/i

const RETRY_SOONEST_MS = 3000
const RETRY_LATEST_MS = 120_000

export class Program {
  #files = new Map()

  get config() {
    return this.#read(join(FOLDER, 'config.json'))
  }

  get board() {
    return this.#read(this.config.board, (board) => ({ ...board, ids: new Set(board.selected) }))
  }

  get health() {
    return this.#read(this.config.health)
  }

  get shares() {
    return this.#read(this.config.sharing).shares ?? []
  }

  // Serves the shares again, less and less often, for as long as a relay has not heard of a stop or a revocation.
  retryShares() {
    let pause = RETRY_SOONEST_MS
    let due = 0
    const timer = setInterval(() => {
      if (!this.#read(this.config.sharing).relay_behind?.length) {
        pause = RETRY_SOONEST_MS
        due = 0
      } else if (Date.now() >= due) {
        this.serve()
        due = Date.now() + pause
        pause = Math.min(pause * 2, RETRY_LATEST_MS)
      }
    }, RETRY_SOONEST_MS).unref()
    return () => clearInterval(timer)
  }

  isShared(id) {
    return this.shares.some((share) => share.session === id || share.forks.includes(id))
  }

  isSelected(id) {
    return this.board.ids?.has(id) === true
  }

  // Whether the end of its turn may give session-sync something to send.
  isFollowed({ id, header }) {
    const { follows = [], unfollowed = [] } = this.board
    if (this.isSelected(id) || follows.length === 0 || unfollowed.includes(id)) return this.isSelected(id)
    try {
      return follows.includes('') || follows.includes(realpathSync.native(header.cwd))
    } catch {
      return false
    }
  }

  // The push outlives the harness, and waits by itself for a run that is at work.
  push() {
    this.#start(['hook', 'after'], 'ignore')
  }

  serve() {
    this.#start(['share', 'serve', '--background'], 'ignore')
  }

  // What the command prints as JSON, or nothing if it could not run.
  run(...args) {
    return new Promise((resolve) => {
      const child = this.#start(args, 'pipe')
      if (!child?.stdout) return resolve()
      let text = ''
      child.on('error', () => resolve())
      child.stdout.setEncoding('utf8').on('data', (more) => {
        text += more
        // The object is one line, and the process has nothing more to do.
        if (text.endsWith('\n')) resolve(parsed(text))
      })
      child.stdout.on('close', () => resolve()).unref?.()
    })
  }

  #start(args, output) {
    try {
      const { program, environment } = this.config
      const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name))
      const env = { ...environment, ...Object.fromEntries(inherited) }
      const options = { cwd: dirname(FOLDER), env, detached: true, windowsHide: true }
      const child = spawn(program[0], [...program.slice(1), ...args], {
        ...options,
        stdio: ['ignore', output, 'ignore'],
      })
      child.on('error', () => {}).unref()
      return child
    } catch {
      return undefined
    }
  }

  // A file that is missing or unreadable says nothing.
  #read(path, prepare = (content) => content) {
    try {
      const { ino, mtimeMs, size } = statSync(path)
      const stamp = `${ino} ${mtimeMs} ${size}`
      if (this.#files.get(path)?.stamp !== stamp) {
        this.#files.set(path, { stamp, content: { ...prepare(JSON.parse(readFileSync(path, 'utf8'))), stamp } })
      }
      return this.#files.get(path).content
    } catch {
      return {}
    }
  }
}

function parsed(text) {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}
