// The guard is the harness plugin that confines a viewer's turn. It holds no policy: it puts every step and tool call
// to decider.py, and treats anything but an explicit yes as a no.
import { spawnSync } from 'node:child_process'

/**
 * @typedef {object} GuardConfig The configuration that confined.py writes.
 * @property {string[]} argv The command that runs the decider.
 * @property {number} timeoutMs
 */
/**
 * @typedef {object} Decision The decider's answer to one question.
 * @property {boolean} [allow]
 * @property {string} [refusal] The reason why the answer is no.
 * @property {string[]} [paths] Those of a search's hits that the viewer may see.
 */

export const name = 'session-sync-guard'
export const inject = ['tools', 'workingDirectory']

const DEFAULT_REFUSAL = 'the share gave no permission'
const MAX_ANSWER_BYTES = 64 * 1024 * 1024

/**
 * Make the harness ask the decider before each step and each tool call, and after each write and each search.
 * @param {Harness.Context} ctx
 * @param {GuardConfig} config
 */
export function apply(ctx, config) {
  /** @param {Python.Question} question */
  const ask = (question) => askDecider(config, question)

  /**
   * Return a question about a tool call, with the fields that all such questions have.
   * @param {Python.Question['kind']} kind
   * @param {Harness.ToolCall} call
   * @returns {Python.Question}
   */
  const questionAbout = (kind, call) => ({ kind, tool: call.name, cwd: ctx.workingDirectory.get(call.agent.session) })

  /**
   * Return those of a search's hits that the viewer may see. A refusal leaves none.
   * @param {Harness.ToolCall} call
   * @param {string[]} paths
   */
  const visiblePaths = (call, paths) => {
    const decision = ask({ ...questionAbout('hits', call), paths: [...new Set(paths)] })
    return new Set(decision.paths)
  }

  let stepCount = 0
  ctx.on('agent/pre-step', async (_step, next) => {
    stepCount += 1
    const { refusal } = ask({ kind: 'step', step: stepCount })
    return refusal ? { kind: 'reject' } : next()
  })

  ctx.tools.guard((call) => ask({ ...questionAbout('call', call), arguments: call.arguments }).refusal)

  ctx.on(
    'tools/post-execute',
    async (call, result, next) => {
      if (call.name === 'write' || call.name === 'edit') {
        ask({ ...questionAbout('wrote', call), paths: [/** @type {string} */ (call.arguments.file_path)] })
      }
      if (result.isError) return next()
      // A search is allowed for a whole folder, so its hits are checked one by one.
      if (call.name === 'glob') {
        const value = /** @type {Harness.GlobValue} */ (result.value)
        const visible = visiblePaths(call, value.paths)
        return { kind: 'accept', value: { ...value, paths: value.paths.filter((path) => visible.has(path)) } }
      }
      if (call.name === 'grep') {
        const { matches } = /** @type {Harness.GrepValue} */ (result.value)
        const paths = matches.map((match) => match.path)
        const visible = visiblePaths(call, paths)
        return { kind: 'accept', value: { matches: matches.filter((match) => visible.has(match.path)) } }
      }
      return next()
    },
    { prepend: true },
  )

  // confined.py makes the harness's server depend on this service, so nothing starts without the guard.
  ctx.provide('sessionSyncGuard', {})
}

/**
 * Run the decider and return its decision. If the decider fails in any way, the decision is a refusal.
 * @param {GuardConfig} config
 * @param {Python.Question} question
 * @returns {Decision}
 */
function askDecider({ argv, timeoutMs }, question) {
  try {
    const { status, stdout } = spawnSync(argv[0], argv.slice(1), {
      input: JSON.stringify(question),
      encoding: 'utf8',
      timeout: timeoutMs,
      killSignal: 'SIGKILL',
      maxBuffer: MAX_ANSWER_BYTES,
    })
    if (status !== 0) return { refusal: DEFAULT_REFUSAL }
    /** @type {Decision} */
    const decision = JSON.parse(stdout)
    return decision.allow === true ? decision : { refusal: decision.refusal ?? DEFAULT_REFUSAL }
  } catch {
    return { refusal: DEFAULT_REFUSAL }
  }
}
