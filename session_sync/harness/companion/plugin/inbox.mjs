// Receives session-sync's requests, which arrive as files in a folder that is named after this process's id.
// hosts.py writes NAME.request. We rename it to NAME.taken, carry it out, and write NAME.answer.
import { renameSync, rmSync, watch, writeFileSync } from 'node:fs'
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { COMPANION_FOLDER } from './program.mjs'

/** @typedef {(request: Python.HostRequest) => Promise<unknown>} RequestHandler Throws to decline the request. */

const POLL_MS = 250
const HOSTS_FOLDER = join(COMPANION_FOLDER, 'hosts')
const INBOX_FOLDER = join(HOSTS_FOLDER, String(process.pid))
const MISSING_FEATURES_FOLDER = join(INBOX_FOLDER, 'missing')

/** A handler throws this error to decline a request because the session is at work. */
export const SESSION_BUSY = new Error('the session is at work')

/** This web host's inbox folder. It also lists the features that are off, for `doctor`. */
export class Inbox {
  /**
   * The names of the features that could not be set up.
   * @type {Set<string>}
   */
  failedFeatures = new Set()
  /**
   * Returns the names of the features for which this harness lacks a service.
   * @type {() => string[]}
   */
  unavailableFeatures = () => []
  /** The names that were last written to the folder of missing features, joined with commas. */
  #savedFeatureNames = ''
  /** @type {import('node:fs').FSWatcher | undefined} */
  #watcher
  #scanQueue = Promise.resolve()
  #savedJobs = '{}'

  /**
   * Write down which sessions have a background job, for the sync that starts next. A harness without an inbox is not
   * a web host, and its jobs end with its turn.
   * @param {Record<string, number>} sinceBySession
   */
  saveJobs(sinceBySession) {
    const jobs = JSON.stringify(sinceBySession)
    if (jobs === this.#savedJobs) return
    try {
      writeFileSync(join(INBOX_FOLDER, 'jobs.tmp'), jobs)
      renameSync(join(INBOX_FOLDER, 'jobs.tmp'), join(INBOX_FOLDER, 'jobs.json'))
      this.#savedJobs = jobs
    } catch {}
  }

  /**
   * Pass each request that arrives to the handler. Return the function that stops listening and deletes the inbox.
   * @param {RequestHandler} handler
   */
  listen(handler) {
    let isScanQueued = false
    // Scans run one after another, and at most one waits in the queue.
    const queueScan = () => {
      if (isScanQueued) return
      isScanQueued = true
      this.#scanQueue = this.#scanQueue.then(() => {
        isScanQueued = false
        return this.#scan(handler, queueScan).catch(() => {})
      })
    }
    const timer = setInterval(queueScan, POLL_MS).unref()
    return () => {
      clearInterval(timer)
      // This keeps a late event of the watcher from queueing a scan.
      isScanQueued = true
      this.#watcher?.close()
      try {
        rmSync(INBOX_FOLDER, { recursive: true, force: true })
      } catch {}
    }
  }

  /**
   * Answer every request file in the inbox, and update the list of missing features. A missing inbox is created.
   * @param {RequestHandler} handler
   * @param {() => void} onChange Is called whenever something changes in a newly created inbox.
   */
  async #scan(handler, onChange) {
    /** @type {string[]} */
    let fileNames = []
    try {
      fileNames = await readdir(INBOX_FOLDER)
    } catch {
      await this.#createFolder(onChange)
    }
    for (const fileName of fileNames.filter((name) => name.endsWith('.request'))) {
      const stem = join(INBOX_FOLDER, fileName.slice(0, -'.request'.length))
      // Taking the file by renaming it settles the race with a sender that gives up.
      await rename(`${stem}.request`, `${stem}.taken`)
      /** @type {Python.HostRequest[]} */
      const requests = JSON.parse(await readFile(`${stem}.taken`, 'utf8'))
      const answered = answerRequests(stem, requests, handler)
      // A check is not awaited. It waits for any sync that is running, and that sync may wait for its own requests.
      if (requests[0]?.op === 'check') answered.catch(() => {})
      else await answered
    }
    await this.#saveMissingFeatures()
  }

  /**
   * Create the inbox and watch it for changes.
   * @param {() => void} onChange
   */
  async #createFolder(onChange) {
    // This is not recursive, because our folder must not come back once the companion is removed.
    await mkdir(HOSTS_FOLDER, 0o700).catch(() => {})
    await mkdir(INBOX_FOLDER, 0o700)
    this.#savedFeatureNames = ''
    this.#watcher?.close()
    this.#watcher = watch(INBOX_FOLDER, { persistent: false }, onChange).on('error', () => {})
  }

  /** Write an empty file for each feature that is off, named after the feature, if the list has changed. */
  async #saveMissingFeatures() {
    const names = [...new Set([...this.failedFeatures, ...this.unavailableFeatures()])]
    if (names.join() === this.#savedFeatureNames) return
    this.#savedFeatureNames = names.join()
    await rm(MISSING_FEATURES_FOLDER, { recursive: true, force: true })
    await mkdir(MISSING_FEATURES_FOLDER)
    for (const name of names) await writeFile(join(MISSING_FEATURES_FOLDER, name), '')
  }
}

/**
 * Carry out the requests of one file in order, and write the answer file, which lists those that were declined.
 * @param {string} stem The path of the request file, without its extension.
 * @param {Python.HostRequest[]} requests
 * @param {RequestHandler} handler
 */
async function answerRequests(stem, requests, handler) {
  /** @type {Python.DeclinedRequest[]} */
  const declined = []
  for (const request of requests) {
    try {
      await handler(request)
    } catch (error) {
      const reason = /** @type {Error | undefined} */ (error)?.message ?? error
      declined.push({ request, reason: `${reason}`, is_busy: error === SESSION_BUSY })
    }
  }
  await writeFile(`${stem}.tmp`, JSON.stringify(declined))
  await rename(`${stem}.tmp`, `${stem}.answer`)
  await rm(`${stem}.taken`)
}
