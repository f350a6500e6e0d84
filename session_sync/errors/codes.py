"""Defines the error and status codes that scripts can rely on. `docs/reference/codes.md` says what each means."""

from enum import StrEnum, auto


class Code(StrEnum):
    """A code is the stable name of something that can go wrong or delay work, or of a viewer's progress."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        """Make `auto()` derive a member's value from its name: BAD_KEY becomes "bad-key".

        `Enum` calls this method, and passes the other arguments, which are not needed here.
        """
        return name.lower().replace("_", "-")

    @classmethod
    def _missing_(cls, value: object) -> "Code":
        """Map an unrecognised value to UNKNOWN, because a share's owner may run a newer release."""
        return cls.UNKNOWN

    @property
    def is_transient(self) -> bool:
        """Tell whether the error may go away by itself, as when the network is down.

        A sync with `--quiet` reports such an error only after the error has lasted for a while.
        """
        return self in (Code.REMOTE_UNREACHABLE, Code.RELAY_UNREACHABLE)

    @property
    def is_push_refusal(self) -> bool:
        """Tell whether the remote refused a push. Such a remote may still let us read."""
        return self in (Code.PUSH_REJECTED, Code.SIGN_IN_FAILED)

    @property
    def is_informational(self) -> bool:
        """Tell whether the warning is only informational. A sync with `--quiet` never reports such a warning."""
        return self in (Code.HOST_RUNNING, Code.HOST_REFUSED, Code.PROFILE_NOT_SYNCED, Code.WORK_LEFT_BEHIND)

    @property
    def happens_once(self) -> bool:
        """Tell whether the warning reports a one-time event, which no later run detects again."""
        return self in (
            Code.REGISTRY_REPLACED,
            Code.ADD_LEFT_BEHIND,
            Code.ROLLED_BACK,
            Code.OVERTAKEN,
            Code.MACHINE_CLONED,
            Code.WORK_LEFT_BEHIND,
        )

    @property
    def waits_for_the_owner(self) -> bool:
        """Tell whether a viewer who gets this code has to wait for the share's owner or their machine."""
        return self in (Code.REQUEST_WAITING, Code.OWNER_OFFLINE, Code.OWNER_BUSY, Code.STILL_RUNNING)

    NONE = ""
    UNKNOWN = auto()

    # Command-line input
    AMBIGUOUS_SESSION = auto()
    AMBIGUOUS_SHARE = auto()
    AMBIGUOUS_VIEWER = auto()
    AMBIGUOUS_WORKSPACE = auto()
    ARCHIVED = auto()
    BAD_BRANCH = auto()
    BAD_EXPIRY = auto()
    BAD_TIME = auto()
    UNKNOWN_TURN = auto()
    BAD_FILE = auto()
    BAD_INTERVAL = auto()
    BAD_KEY = auto()
    BAD_LINK = auto()
    BAD_NAME = auto()
    BAD_OPERATION = auto()
    BAD_PROMPT = auto()
    BAD_REMOTE = auto()
    BAD_SETTING = auto()
    BAD_SHARE_FILE = auto()
    NEEDS_CONFIRMATION = auto()
    NO_SUCH_FOLDER = auto()
    NOT_SELECTED = auto()
    NOTHING_NAMED = auto()
    OVERRIDDEN = auto()
    SUBAGENT = auto()
    TWO_FORMATS = auto()
    UNKNOWN_COPY = auto()
    UNKNOWN_RULE = auto()
    UNKNOWN_SESSION = auto()
    TOO_MANY_FOLDERS = auto()
    UNKNOWN_SETTING = auto()
    UNKNOWN_SHARE = auto()
    UNKNOWN_VIEWER = auto()
    UNKNOWN_WORKSPACE = auto()

    # This machine
    AUTHORITY_UNREADABLE = auto()
    BUG = auto()
    BUSY = auto()
    CHANGES_UNREADABLE = auto()
    DEADLINE = auto()
    WORKER_KILLED = auto()
    DISABLED = auto()
    DISK_FULL = auto()
    DOES_NOT_START = auto()
    FILE_ERROR = auto()
    FILE_TOO_NEW = auto()
    HEALTH_UNREADABLE = auto()
    JOINED_UNREADABLE = auto()
    KEY_UNREADABLE = auto()
    MACHINE_CLONED = auto()
    NAME_TAKEN = auto()
    NOT_SET_UP = auto()
    SELECTION_UNREADABLE = auto()
    SETTINGS_UNREADABLE = auto()
    STATE_UNREADABLE = auto()
    TIMER_UNREADABLE = auto()
    TOKENS_UNREADABLE = auto()

    # The harness
    COMPANION = auto()
    COMPANION_CANNOT_SYNC = auto()
    FORMAT = auto()
    HOME_CHANGED = auto()
    HOME_MISSING = auto()
    HOST_REFUSED = auto()
    HOST_RUNNING = auto()
    NO_COMPANION = auto()
    NO_HOME = auto()
    OLD_PLUGIN = auto()
    OTHER_HOMES = auto()
    PATCH_NOT_EDITED = auto()
    PATCH_UNREADABLE = auto()
    PROFILE_NOT_SYNCED = auto()
    REGISTRY_MISSING = auto()
    REGISTRY_REPLACED = auto()
    REGISTRY_UNREADABLE = auto()
    SESSIONS_ROOT_UNKNOWN = auto()
    WINDOWS_HOME = auto()

    # The connection to a remote
    BAD_NETWORK_SETTING = auto()
    CERTIFICATE_UNTRUSTED = auto()
    HOST_KEY_CHANGED = auto()
    HOST_KEY_UNKNOWN = auto()
    PROXY_REFUSED = auto()
    PUSH_REJECTED = auto()
    RATE_LIMITED = auto()
    REMOTE_CHANGED = auto()
    REMOTE_ERROR = auto()
    REMOTE_EXISTS = auto()
    REMOTE_MISSING = auto()
    REMOTE_MOVED = auto()
    REMOTE_STALLED = auto()
    REMOTE_UNREACHABLE = auto()
    REMOTE_UNSUPPORTED = auto()
    SIGN_IN_FAILED = auto()
    SSH_MISSING = auto()
    TOKEN_COMMAND_FAILED = auto()
    TOKEN_IN_THE_CLEAR = auto()

    # The repository
    ADD_LEFT_BEHIND = auto()
    BRANCH_EMPTIED = auto()
    CANNOT_MOVE = auto()
    ENCRYPTED = auto()
    ENCRYPTION_UNDECIDED = auto()
    ENCRYPTION_UNDONE = auto()
    FOREIGN_REPOSITORY = auto()
    KEY_MISSING = auto()
    KEY_WRONG = auto()
    NOT_ENCRYPTED = auto()
    OTHER_REPOSITORY = auto()
    OVERTAKEN = auto()
    PUBLIC_REPOSITORY = auto()
    PURGE_LEFT_BEHIND = auto()
    PURGE_REFUSED = auto()
    PURGE_WAITING = auto()
    RELAY_IS_SYNC_REMOTE = auto()
    REPOSITORY_DAMAGED = auto()
    REPOSITORY_TOO_NEW = auto()
    REPOSITORY_TOO_OLD = auto()
    ROLLED_BACK = auto()
    ROSTER_UNREADABLE = auto()
    TAMPERED = auto()

    # One session
    ARTIFACT = auto()
    CANNOT_RESOLVE = auto()
    COPIES = auto()
    DAMAGED = auto()
    FOLDER_MISSING = auto()
    IN_DATABASE = auto()
    IN_USE = auto()
    LOCKS_UNSEEN = auto()
    LOG = auto()
    MIXED_FORMATS = auto()
    NEWER_FORMAT = auto()
    NO_CONFLICT = auto()
    NO_WORKSPACE = auto()
    NOT_HERE = auto()
    NOT_RELEASED = auto()
    NOT_SYNCED_YET = auto()
    OPEN_ELSEWHERE = auto()
    HARNESS_UNKNOWN = auto()
    HELD_ELSEWHERE = auto()
    SAME_NAME = auto()
    OTHER_PROJECT = auto()
    PRESET_MISSING = auto()
    PROVIDER_MISSING = auto()
    REWRITTEN = auto()
    NOT_UPLOADED = auto()
    OLD_FORMAT = auto()
    OTHER_SESSION = auto()
    REQUIRED_SESSION = auto()
    SECRET = auto()
    SESSION_OPEN = auto()
    SEVERAL_WORKSPACES = auto()
    SPLIT_WAITING = auto()
    UNKNOWN_EVENT = auto()
    UNKNOWN_VERSION = auto()
    UNUSABLE_NAME = auto()

    # A project's checkout
    BASE_MISSING = auto()
    CANNOT_CARRY = auto()
    CHECKOUT_IN_USE = auto()
    GIT_FAILED = auto()
    NOT_CARRIED = auto()
    NOTHING_TO_UNDO = auto()
    ONLY_HERE = auto()
    WORK_LEFT_BEHIND = auto()

    # The timer
    BAD_PATH = auto()
    NO_SCHEDULER = auto()
    NO_TIMER = auto()
    NOT_FOR_CRON = auto()
    PROXY_LOGIN = auto()
    SCHEDULER_FAILED = auto()
    STALLED = auto()
    TIMER = auto()
    TIMER_CANNOT_SYNC = auto()
    TIMER_NOT_RUNNING = auto()

    # A share, for its owner
    CANNOT_SHARE = auto()
    GRANT_TOO_WIDE = auto()
    HELD = auto()
    HISTORY_KEPT = auto()
    NO_RELAY = auto()
    RELAY_SIGN_IN_FAILED = auto()
    RELAY_UNREACHABLE = auto()
    SERVED_ELSEWHERE = auto()
    SHARE_FULL = auto()
    SHARES_ACTIVE = auto()

    # A share, for a viewer
    ACCESS_REVOKED = auto()
    ANSWER_HELD = auto()
    ATTACHMENT_REFUSED = auto()
    CANCELLED = auto()
    FORK_BOUNDARY_INVALID = auto()
    FORK_ENFORCEMENT_FAILED = auto()
    FORK_LIMIT = auto()
    FORK_NOT_PERMITTED = auto()
    FORK_OPERATION_CONFLICT = auto()
    FORK_PREPARE_FAILED = auto()
    FORK_UNKNOWN_CHILD = auto()
    INTERRUPTED = auto()
    MODEL_KEY_MISSING = auto()
    NOT_REQUESTED = auto()
    NOTHING_TO_CANCEL = auto()
    OWNER_BUSY = auto()
    OWNER_OFFLINE = auto()
    OWNER_ON_WINDOWS = auto()
    PROMPT_HAS_SECRET = auto()
    QUEUE_FULL = auto()
    RELAY_TAMPERED = auto()
    REQUEST_NOT_DELIVERED = auto()
    REQUEST_REFUSED = auto()
    REQUEST_WAITING = auto()
    SDK_MISSING = auto()
    SHARE_EXPIRED = auto()
    SHARE_NOT_FOUND = auto()
    SHARE_NOT_WRITABLE = auto()
    SHARE_STOPPED = auto()
    SOURCE_UNAVAILABLE = auto()
    SOURCE_WRITE_UNAVAILABLE = auto()
    STEP_LIMIT = auto()
    STILL_RUNNING = auto()
    TURN_FAILED = auto()
    TURN_LIMIT = auto()
    TURN_TIMEOUT = auto()
    VIEWER_NOT_AUTHORIZED = auto()

    # The progress of a viewer's request
    ADMITTED = auto()
    ANSWERED = auto()
    DONE = auto()
    FORKED = auto()
    QUEUED = auto()
    RUNNING = auto()
    SENT = auto()
