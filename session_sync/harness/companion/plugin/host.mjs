// Sets up the companion's features in the harness's process.
// Each feature needs services that only some profiles have, and stays off without them.
import { Checks } from './checks.mjs'
import { Handover } from './handover.mjs'
import { Inbox } from './inbox.mjs'
import { Operations } from './operations.mjs'
import { Program } from './program.mjs'
import { Pushes } from './pushes.mjs'
import { loadReporter, saveReport } from './report.mjs'
import { registerPageRoute } from './route.mjs'
import { LiveStatus } from './status.mjs'

const OLDEST_LOG_FORMAT = 3

/**
 * Save the harness's report about itself, and start the features unless the harness is too old.
 * @param {Harness.Context} root
 */
export async function start(root) {
  const inbox = new Inbox()
  /** @type {(() => Python.HarnessReport) | undefined} */
  let currentReport
  try {
    currentReport = await loadReporter(root)
    await saveReport(root, currentReport())
  } catch {
    inbox.failedFeatures.add('reporting its release')
  }
  // An older harness has no session that can be synced, and its methods may not be the ones that we wrap.
  if (currentReport && currentReport().format < OLDEST_LOG_FORMAT) return
  // Other plugins can add event types as they load, so the report is saved again once all have loaded.
  const allPluginsLoaded = root.get('loader')?.await()
  allPluginsLoaded?.then(() => currentReport && saveReport(root, currentReport())).catch(() => {})
  startFeatures(root, inbox)
}

/**
 * @param {Harness.Context} root
 * @param {Inbox} inbox
 */
function startFeatures(root, inbox) {
  const program = new Program()
  const checks = new Checks(program)
  const status = new LiveStatus(program)
  const pushes = new Pushes(program, inbox, status)
  const handover = new Handover(program, checks, pushes)
  const operations = new Operations(program, handover)

  /**
   * Set a feature up as soon as the harness provides its services. If that fails, `doctor` shows the feature's name.
   * @param {string} name
   * @param {(keyof Harness.Services)[]} services
   * @param {(ctx: Harness.Context) => void} setUp
   */
  function addFeature(name, services, setUp) {
    root.inject(services, (ctx) => {
      try {
        setUp(ctx)
      } catch {
        inbox.failedFeatures.add(name)
      }
    })
  }

  addFeature('sending after a turn', ['sessions'], (ctx) => pushes.afterChanges(ctx))
  addFeature('retrying shares', ['sessions'], (ctx) => ctx.effect(() => program.retryShares()))
  addFeature('checking on opening', ['agents'], (ctx) => handover.checkBeforeResuming(ctx))
  addFeature('checking before a prompt', ['typertGateway'], (ctx) => handover.checkBeforeCalls(ctx))
  addFeature('updating open tabs', ['sessionController', 'sessions'], (ctx) => operations.keepTabsAlive(ctx))
  addFeature('sending pins and archive marks', ['workspaceRegistry'], (ctx) => pushes.afterPinOrArchive(ctx))
  addFeature('the menu', ['connection'], (ctx) =>
    registerPageRoute(ctx, { program, handover, checks, pushes, status, inbox }),
  )
  addFeature('requests', ['workspaceRegistry', 'sessionPersistence', 'sessions'], (ctx) => {
    ctx.effect(() => inbox.listen((request) => operations[request.op](ctx, request)))
    // A feature whose service this harness lacks is never set up, so no error reports it.
    inbox.unavailableFeatures = () => [
      ...(ctx.get('typertGateway') ? [] : ['checking before a prompt']),
      ...(ctx.get('sessionController') ? [] : ['updating open tabs']),
    ]
  })
}
