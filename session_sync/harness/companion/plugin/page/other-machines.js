// Says what another computer is doing in a session, and what became of work that two computers did at once.

const SPLIT_SHOWN_FOR_MS = 30 * 24 * 3600_000
const DISMISSED_SPLITS_KEY = 'session-sync.dismissed-splits'
const MAX_DISMISSED_SPLITS = 50

/**
 * @param {Python.RunningElsewhere} running
 * @param {Translate} t
 */
function runningText({ host, since, waiting }, t) {
  const facts = { host, time: shortTime(since) }
  const texts = {
    turn: t('{host} has been running a turn since {time}.', facts),
    approval: t('{host} has been waiting for your approval since {time}.', facts),
    answer: t('{host} has been waiting for your answer since {time}.', facts),
    subagent: t('{host} has had a subagent at work since {time}.', facts),
    job: t('{host} has had a background job running since {time}.', facts),
  }
  return texts[waiting ?? 'turn']
}

/**
 * @param {Python.RunningElsewhere} running
 * @param {Translate} t
 */
function lastHeardText({ host, last_heard }, t) {
  const facts = { host, time: shortTime(last_heard) }
  return t('{host} was last heard from at {time}. Its turn appears here once it has ended.', facts)
}

/**
 * Return a time of day, with its date unless that is today.
 * @param {string | number} moment
 */
function shortTime(moment) {
  const date = new Date(moment)
  /** @type {Intl.DateTimeFormatOptions} */
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: 'short', day: 'numeric' }
  return date.toLocaleString(activeLanguage(), { ...day, hour: '2-digit', minute: '2-digit', hourCycle: 'h23' })
}

/**
 * Return the session's newest split, as either of its two sessions, unless it is old or the user has dismissed it.
 * @param {PageState} state
 * @param {string} sessionId
 */
function recentSplitOf({ board, dismissedSplits }, sessionId) {
  const splits = (board.splits ?? []).filter((split) => [split.original, split.new].includes(sessionId))
  const [newest] = splits.sort((one, other) => other.at - one.at)
  const isShown = newest && Date.now() - newest.at < SPLIT_SHOWN_FOR_MS && !dismissedSplits.includes(newest.new)
  return isShown ? newest : undefined
}

/**
 * Return the id of the other one of a split's two sessions.
 * @param {Python.Split} split
 * @param {string} sessionId
 */
function otherSessionOf(split, sessionId) {
  return sessionId === split.new ? split.original : split.new
}

/** @returns {string[]} */
function loadDismissedSplits() {
  return JSON.parse(localStorage.getItem(DISMISSED_SPLITS_KEY) ?? '[]')
}

/** @param {Python.Split} split */
function dismissSplit(split) {
  const dismissedSplits = [...loadDismissedSplits(), split.new].slice(-MAX_DISMISSED_SPLITS)
  localStorage.setItem(DISMISSED_SPLITS_KEY, JSON.stringify(dismissedSplits))
  updateState({ dismissedSplits })
}

/**
 * Say why a session was split, whose turns it has, and where the others are.
 * @param {PageState} state
 * @param {Python.Split} split
 * @param {string} sessionId
 * @param {Translate} t
 */
function splitText({ board }, split, sessionId, t) {
  const causes = {
    resolved: t('The conflict is resolved.'),
    takeover: t('You went on at one computer while the other was at work.'),
    interrupted: t('A turn was cut off on {host}, and the conversation went on without it.', {
      host: split.moved_host,
    }),
  }
  const isNew = sessionId === split.new
  const hosts = {
    here: isNew ? split.moved_host : split.other_host,
    there: isNew ? split.other_host : split.moved_host,
  }
  const outcome = board.archived?.includes(otherSessionOf(split, sessionId))
    ? t('This session has {here}’s turns. Those from {there} are in an archived session.', hosts)
    : t('This session has {here}’s turns. Those from {there} are in a separate session.', hosts)
  return t('{first} {second}', { first: causes[split.reason], second: outcome })
}

/** @param {string} host @param {Translate} t */
function takenOverText(host, t) {
  return t('You have continued this session on {host}. The work here becomes a separate session when it ends.', {
    host,
  })
}

/**
 * Warn that the shown session was taken over. This is a dialog, because an approval or a question hides the banner.
 * @param {HarnessPage.Props} props
 */
function TakenOverDialog({ t }) {
  const { board, shownSessionId = '' } = usePageState()
  const session = board.unsettled?.[shownSessionId]
  const [acknowledged, setAcknowledged] = react.useState('')
  const warning = board.refusals?.[shownSessionId]?.key
  if (!session?.taken_over_by || acknowledged === `${shownSessionId} ${warning}`) return null
  const onClose = () => setAcknowledged(`${shownSessionId} ${warning}`)
  const content = h(
    'div',
    { style: { fontSize: 13 } },
    h('p', null, takenOverText(session.taken_over_by, t)),
    h('p', null, t('Whatever you approve or answer here still runs on this computer’s files.')),
    h(ui.Button, { size: 'sm', variant: 'outline', onClick: onClose }, t('Got it')),
  )
  const title = t('Continued on {host}', { host: session.taken_over_by })
  return h(ui.Modal, { open: true, title, closeLabel: t('Close'), onClose }, content)
}
