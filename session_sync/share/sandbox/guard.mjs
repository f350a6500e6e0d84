// Confines a viewer's turn. It holds no policy: every question goes to the Python decider, and
// anything but its explicit yes is a no.
import { spawnSync } from 'node:child_process'

export const name = 'session-sync-guard'
export const inject = ['tools', 'workingDirectory']

export function apply(ctx, { argv, timeoutMs }) {
  function ask(question) {
    try {
      const options = { input: JSON.stringify(question), encoding: 'utf8', timeout: timeoutMs, killSignal: 'SIGKILL' }
      const { status, stdout } = spawnSync(argv[0], argv.slice(1), { ...options, maxBuffer: 1 << 26 })
      const answer = status === 0 ? JSON.parse(stdout) : {}
      return answer.allow === true ? answer : { refusal: answer.refusal ?? 'the share gave no permission' }
    } catch {
      return { refusal: 'the share gave no permission' }
    }
  }
  const about = (call) => ({ tool: call.name, cwd: ctx.workingDirectory.get(call.agent.session) })

  let steps = 0
  ctx.on('agent/pre-step', async (_step, next) =>
    ask({ kind: 'step', step: ++steps }).refusal ? { kind: 'reject' } : next(),
  )

  ctx.tools.guard((call) => ask({ kind: 'call', ...about(call), arguments: call.arguments }).refusal)

  ctx.on(
    'tools/post-execute',
    async (call, result, next) => {
      if (call.name === 'write' || call.name === 'edit')
        ask({ kind: 'wrote', ...about(call), paths: [call.arguments.file_path] })
      if (result.isError || (call.name !== 'grep' && call.name !== 'glob')) return next()
      // A search is allowed for a whole folder, so its hits are checked one by one.
      const paths = call.name === 'glob' ? result.value.paths : result.value.matches.map((match) => match.path)
      const shown = new Set(ask({ kind: 'hits', ...about(call), paths: [...new Set(paths)] }).paths)
      const value =
        call.name === 'glob'
          ? { ...result.value, paths: paths.filter((path) => shown.has(path)) }
          : { matches: result.value.matches.filter((match) => shown.has(match.path)) }
      return { kind: 'accept', value }
    },
    { prepend: true },
  )

  // The harness's server is made to depend on this, so without the guard nothing starts.
  ctx.provide('sessionSyncGuard', {})
}
