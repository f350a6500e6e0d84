// Takes session-sync's requests, which arrive as files in a folder named after this process.
import { rmSync, watch } from 'node:fs'
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { FOLDER } from './program.mjs'

const POLL_MS = 250
const INBOX = join(FOLDER, 'hosts', String(process.pid))

export const BUSY = new Error('the session is at work')

export class Inbox {
  // The features that are off, for `doctor`.
  missing = new Set()
  expected = () => []
  #written = ''
  #watcher
  #queue = Promise.resolve()

  // Returns the function that stops listening.
  listen(carryOut) {
    let isWaiting = false
    const look = () => {
      if (isWaiting) return
      isWaiting = true
      this.#queue = this.#queue.then(() => {
        isWaiting = false
        return this.#serve(carryOut, look).catch(() => {})
      })
    }
    const timer = setInterval(look, POLL_MS).unref()
    return () => {
      clearInterval(timer)
      isWaiting = true
      this.#watcher?.close()
      try {
        rmSync(INBOX, { recursive: true, force: true })
      } catch {}
    }
  }

  async #serve(carryOut, look) {
    const files = await readdir(INBOX).catch(() => this.#open(look))
    for (const file of files.filter((each) => each.endsWith('.request'))) {
      const stem = join(INBOX, file.slice(0, -'.request'.length))
      // Taking it by rename settles the race with a sender that gives up.
      await rename(`${stem}.request`, `${stem}.taken`)
      const requests = JSON.parse(await readFile(`${stem}.taken`, 'utf8'))
      const answered = answer(stem, requests, carryOut)
      // A check waits for any sync that is at work, and that sync may be waiting for its own requests.
      if (requests[0]?.op === 'check') answered.catch(() => {})
      else await answered
    }
    await this.#noteMissing()
  }

  // Not recursive all the way: once the companion is removed, its folder must not come back.
  async #open(look) {
    await mkdir(join(FOLDER, 'hosts'), 0o700).catch(() => {})
    await mkdir(INBOX, 0o700)
    this.#written = ''
    this.#watcher?.close()
    this.#watcher = watch(INBOX, { persistent: false }, look).on('error', () => {})
    return []
  }

  async #noteMissing() {
    const names = [...new Set([...this.missing, ...this.expected()])]
    if (names.join() === this.#written) return
    this.#written = names.join()
    await rm(join(INBOX, 'missing'), { recursive: true, force: true })
    await mkdir(join(INBOX, 'missing'))
    for (const name of names) await writeFile(join(INBOX, 'missing', name), '')
  }
}

async function answer(stem, requests, carryOut) {
  const declined = []
  for (const request of requests) {
    try {
      await carryOut(request)
    } catch (error) {
      declined.push({ request, reason: `${error?.message ?? error}`, is_busy: error === BUSY })
    }
  }
  await writeFile(`${stem}.tmp`, JSON.stringify(declined))
  await rename(`${stem}.tmp`, `${stem}.answer`)
  await rm(`${stem}.taken`)
}
