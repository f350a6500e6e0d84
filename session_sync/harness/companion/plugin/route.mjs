// The page's way to session-sync. The harness lets only its owner's browser reach this route.
const COMMANDS = {
  add: (id) => ['add', '--json', '--', id],
  remove: (id) => ['remove', '--json', '--', id],
  sync: () => ['sync', '--json'],
  records: (id) => ['logs', '--json', '--', id],
  allow: (id) => ['allow', '--json', '--', id],
  follow: (folder) => ['add', '--json', '--follow', folder ? `--workspace=${folder}` : '--all'],
  unfollow: (folder) => ['unfollow', '--json', ...(folder ? ['--', folder] : ['--all'])],
  both: (id) => ['resolve', '--json', '--', id],
  mine: (id) => ['resolve', '--json', '--keep', 'mine', '--', id],
  theirs: (id) => ['resolve', '--json', '--keep', 'theirs', '--', id],
  // Without a terminal and without --yes, this only says what would be published.
  preview: (id) => ['share', 'create', '--json', '--allow-import', '--', id],
  publish: (id) => ['share', 'create', '--json', '--allow-import', '--yes', '--', id],
  links: () => ['share', 'list', '--json'],
  admit: (id, viewer) => ['share', 'approve', '--json', '--', id, viewer],
  deny: (id, viewer) => ['share', 'deny', '--json', '--', id, viewer],
  unshare: (id) => ['share', 'stop', '--json', '--', id],
}
const LOOK_FOR_NEWCOMERS_MS = 5000

export function serveBrowser(ctx, program, handover, inbox) {
  let servedAt = 0
  async function fetch(request) {
    const { act, id, viewer, isSharing, known, language, missing } = await request.json()
    handover.language = String(language).slice(0, 2)
    if (missing) inbox.missing.add('parts of the page')
    if (act === 'focus' || (act === 'typing' && program.isSelected(id))) handover.checkEarly()
    if ((isSharing || act === 'focus') && program.shares.length && Date.now() - servedAt > LOOK_FOR_NEWCOMERS_MS) {
      servedAt = Date.now()
      program.serve()
    }
    let result
    if (act === 'rules') {
      const workspaces = ctx.get('workspaceRegistry')?.list() ?? []
      result = { folder: workspaces.find((each) => each.sessionIds.includes(id))?.path }
    }
    if (Object.hasOwn(COMMANDS, act)) {
      result = (await program.run(...COMMANDS[act](String(id), String(viewer)))) ?? { error: { code: 'no-program' } }
      if (result.error?.code === 'busy') program.push()
    }
    const { ids: _, ...board } = program.board
    return Response.json({
      result,
      isConnected: true,
      board: board.stamp === known ? undefined : board,
      health: program.health,
      shares: program.shares,
      unchecked: handover.unchecked,
    })
  }
  ctx.connection.fetch.register({ path: '/api/session-sync', methods: ['POST'], requestBody: 'buffered', fetch })
}
