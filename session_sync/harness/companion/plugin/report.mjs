// Writes down what this harness says about itself, so that session-sync gives it only logs that it can read.
import { mkdir, rename, writeFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { COMPANION_FOLDER } from './program.mjs'

const REPORTS_FOLDER = join(COMPANION_FOLDER, 'reports')

/**
 * Import the packages that describe the harness, and return a function that makes a current report from them.
 * @param {Harness.Context} root
 * @returns {Promise<() => Python.HarnessReport>}
 */
export async function loadReporter(root) {
  // The harness's packages cannot be found from our folder, so its own loader imports them.
  const loader = root.fiber.entry.parent.tree
  const [session, llm] = await Promise.all([
    loader.import('@deepseek-ai/dsh-session'),
    loader.import('@deepseek-ai/dsh-llm'),
  ])
  return () => ({
    release: llm.APP_IDENTITY?.version ?? '',
    format: session.SESSION_FORMAT_VERSION,
    eventTypes: [...session.KNOWN_SESSION_EVENT_TYPES],
  })
}

/**
 * Write the report atomically, to a file that is named after the harness's profile.
 * @param {Harness.Context} root
 * @param {Python.HarnessReport} report
 */
export async function saveReport(root, report) {
  const profileName = basename(fileURLToPath(root.baseUrl))
  const file = join(REPORTS_FOLDER, `${profileName}.json`)
  const temporaryFile = `${file}.${process.pid}.tmp`
  // This is not recursive, because our folder must not come back once the companion is removed.
  await mkdir(REPORTS_FOLDER, 0o700).catch(() => {})
  await writeFile(temporaryFile, JSON.stringify(report), { mode: 0o600 })
  await rename(temporaryFile, file)
}
