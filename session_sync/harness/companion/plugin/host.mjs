// Puts the parts together. Each needs services that only some profiles have, and stays off without them.
import { Handover } from './handover.mjs'
import { Inbox } from './inbox.mjs'
import { Operations } from './operations.mjs'
import { Program } from './program.mjs'
import { describeHarness, saveReport } from './report.mjs'
import { serveBrowser } from './route.mjs'

const OLDEST_FORMAT = 3

export async function start(root) {
  const inbox = new Inbox()
  let describe
  try {
    describe = await describeHarness(root)
    await saveReport(root, describe())
  } catch {
    inbox.missing.add('reporting its release')
  }
  // An older harness has no session that can be synced, and its methods may not be the ones that we wrap.
  if (describe?.().format < OLDEST_FORMAT) return
  // Other plugins can add event types as they load.
  root
    .get('loader')
    ?.await()
    .then(() => saveReport(root, describe()))
    .catch(() => {})

  const program = new Program()
  const handover = new Handover(program)
  const operations = new Operations(program, handover)

  function feature(name, services, setUp) {
    root.inject(services, (ctx) => {
      try {
        setUp(ctx)
      } catch {
        inbox.missing.add(name)
      }
    })
  }

  feature('sending after a turn', ['sessions'], (ctx) => handover.pushAfterChanges(ctx))
  feature('retrying shares', ['sessions'], (ctx) => ctx.effect(() => program.retryShares()))
  feature('checking on opening', ['agents'], (ctx) => handover.checkBeforeResuming(ctx))
  feature('checking before a prompt', ['sessionController'], (ctx) => handover.checkBeforePrompts(ctx))
  feature('updating open tabs', ['sessionController', 'sessions'], (ctx) => operations.keepTabsAlive(ctx))
  feature('sending pins and archive marks', ['workspaceRegistry'], (ctx) => handover.pushMarks(ctx))
  feature('the menu', ['connection'], (ctx) => serveBrowser(ctx, program, handover, inbox))
  feature('requests', ['workspaceRegistry', 'sessionPersistence', 'sessions'], (ctx) => {
    ctx.effect(() => inbox.listen((request) => operations[request.op](ctx, request)))
    // A service that this harness lacks never turns up, which no error would tell.
    inbox.expected = () => (ctx.get('sessionController') ? [] : ['checking before a prompt', 'updating open tabs'])
  })
}
