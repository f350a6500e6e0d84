// Tells what goes on in a session apart from its own turns.

/**
 * Return whether the session has a running job, or a subagent at any depth that is running or has such a job.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 */
export function hasBackgroundWork(ctx, sessionId) {
  return hasRunningJob(ctx, sessionId) || subagentsOf(ctx, sessionId).some(({ status }) => status === 'running')
}

/**
 * Return whether the session or one of its subagents has a background job that has not ended.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 */
export function hasRunningJob(ctx, sessionId) {
  const agent = ctx.get('agents').get(sessionId)
  const jobs = ctx.get('jobs')
  if (!agent || !jobs) return false
  return [agent, ...subagentsOf(ctx, sessionId)].some((owner) =>
    // Harness 0.1.5 takes the agent and names a job's owner in `ownerSession`. Later releases use the id and `owner`.
    [...jobs.list(owner), ...jobs.list(owner.id)].some(
      (job) => (job.ownerSession ?? job.owner) === owner.id && ['running', 'stopping'].includes(job.status),
    ),
  )
}

/**
 * Return the id of the session that a subagent belongs to. Any other id is returned as it is.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 * @returns {string}
 */
export function rootSessionOf(ctx, sessionId) {
  const header = ctx.get('agents').get(sessionId)?.session.header
  return header?.origin === 'subagent' && header.parentSession ? rootSessionOf(ctx, header.parentSession) : sessionId
}

/**
 * Return the session's open subagents, at every depth.
 * @param {Harness.Context} ctx
 * @param {string} sessionId
 * @returns {Harness.Agent[]}
 */
function subagentsOf(ctx, sessionId) {
  const children = ctx
    .get('agents')
    .list()
    .filter(({ session }) => session.header.origin === 'subagent' && session.header.parentSession === sessionId)
  return children.flatMap((child) => [child, ...subagentsOf(ctx, child.id)])
}
