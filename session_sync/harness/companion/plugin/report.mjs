// Writes down what this harness says about itself, so that session-sync gives it only logs that it can read.
import { mkdir, rename, writeFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { FOLDER } from './program.mjs'

const REPORTS = join(FOLDER, 'reports')

export async function describeHarness(root) {
  // The harness's packages cannot be found from our folder, so its own loader imports them.
  const load = (name) => root.fiber.entry.parent.tree.import(`@deepseek-ai/${name}`)
  const [session, llm] = await Promise.all([load('dsh-session'), load('dsh-llm')])
  return () => ({
    release: llm.APP_IDENTITY?.version ?? '',
    format: session.SESSION_FORMAT_VERSION,
    eventTypes: [...session.KNOWN_SESSION_EVENT_TYPES],
  })
}

export async function saveReport(root, report) {
  const file = join(REPORTS, `${basename(fileURLToPath(root.baseUrl))}.json`)
  const temporary = `${file}.${process.pid}.tmp`
  // This is not recursive, because our folder must not come back once the companion is removed.
  await mkdir(REPORTS, 0o700).catch(() => {})
  await writeFile(temporary, JSON.stringify(report), { mode: 0o600 })
  await rename(temporary, file)
}
