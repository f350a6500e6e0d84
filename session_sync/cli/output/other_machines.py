"""Says what other machines are doing in a session, and what became of work that two machines did at once."""

from session_sync.cli.output.render import Block, Styled
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.model.work import RunningElsewhere, Split, SplitReason, Waiting
from session_sync.text.formatting import ago, local_time


def running_summary(running: RunningElsewhere) -> Text:
    """Return another machine's work in a few words, for a table."""
    if running.waiting in (Waiting.APPROVAL, Waiting.ANSWER):
        return tr("waits for you on {host}", host=running.host)
    return tr("running on {host}", host=running.host)


def work_advice(view: SessionView, name: Text) -> list[Block]:
    """Explain that another machine is at work in the session `name` or has taken it over, or else return []."""
    if view.taken_over_by:
        message = tr("You have continued {session} on {host}.", session=name, host=view.taken_over_by)
        return [Styled(message, "yellow"), _when_the_split_comes()]
    if view.code == Code.SPLIT_WAITING:
        message = tr("{session} was also continued on {host}.", session=name, host=view.detail)
        return [Styled(message, "yellow"), _when_the_split_comes()]
    if not (running := view.running):
        return []
    last_heard = tr("{host} was last heard from {ago}.", host=running.host, ago=ago(running.last_heard))
    return [
        Styled(tr("{session}: {work}", session=name, work=running_sentence(running)), "yellow"),
        sentences(last_heard, tr("If you go on here before its turn has arrived, the session splits in two.")),
    ]


def split_sentence(split: Split, name: Text, new_label: str) -> Text:
    """Say why the session `name` was split, and where each machine's turns are. The new session has `new_label`."""
    causes = {
        SplitReason.RESOLVED: tr("The conflict in {session} was resolved on another machine.", session=name),
        SplitReason.TAKEOVER: tr("{session} was continued on two machines at once.", session=name),
        SplitReason.INTERRUPTED: tr(
            "A turn of {session} was cut off on {host}, and the session went on without it.",
            session=name,
            host=split.moved_host,
        ),
    }
    if split.goes_on == split.new:
        outcome = tr(
            "The conversation goes on in {new}, with {host}'s turns. Nothing is lost.",
            new=new_label,
            host=split.moved_host,
        )
    else:
        outcome = tr(
            "{host}'s side is now the separate session {new}. Nothing is lost.", new=new_label, host=split.moved_host
        )
    return sentences(causes[split.reason], outcome)


def _when_the_split_comes() -> Text:
    return tr(
        "Once the harness here has ended its work and closed the session, the two sides become separate sessions."
    )


def running_sentence(running: RunningElsewhere) -> Text:
    host, time = running.host, local_time(running.since)
    return {
        None: tr("{host} has been running a turn since {time}.", host=host, time=time),
        Waiting.APPROVAL: tr("{host} has been waiting for your approval since {time}.", host=host, time=time),
        Waiting.ANSWER: tr("{host} has been waiting for your answer since {time}.", host=host, time=time),
        Waiting.SUBAGENT: tr("{host} has had a subagent at work since {time}.", host=host, time=time),
        Waiting.JOB: tr("{host} has had a background job running since {time}.", host=host, time=time),
    }[running.waiting]
