// What the page and the web host send each other through route.mjs.
// After an upgrade, a tab and its web host may run different releases of the companion, so these names must stay.
// The `Python` namespace is generated from the msgspec structs by contrib/generate_types.py.

/** The content of a JSON file of session-sync's, with its file stamp. It is empty if the file cannot be read. */
type FileContent<Content> = Partial<Content> & { stamp?: string }

/** What a person can be shown. The web host has it as Python wrote it, and the page gets it as words. */
type UnwordedText = string | Python.Message | Python.Joined | Python.Command

/** A value as the page gets it: each text in it is a string, and an object with a remedy lists its commands. */
type Worded<Value> = Value extends { text_type: string }
  ? string
  : Value extends { remedy: unknown }
    ? { [Key in keyof Value]: Worded<Value[Key]> } & { commands?: Pick<Python.Command, 'line' | 'arguments'>[] }
    : { [Key in keyof Value]: Worded<Value[Key]> }

declare namespace Route {
  /** An action for which the web host runs session-sync. */
  type Command =
    | 'add'
    | 'remove'
    | 'sync'
    | 'records'
    | 'allow'
    | 'follow'
    | 'unfollow'
    | 'both'
    | 'mine'
    | 'theirs'
    | 'continue'
    | 'worktree'
    | 'undo'
    | 'read-mine'
    | 'read-theirs'
    | 'preview'
    | 'publish'
    | 'links'
    | 'admit'
    | 'deny'
    | 'unshare'

  /** An action that has a result. `rules` only looks up the folder of a session's workspace. */
  type Action = Command | 'rules'

  interface Request {
    /** The action to carry out, or what the user has just done. A request without it only asks for the status. */
    act?: Action | 'focus' | 'typing'
    /** The session, share or folder that `act` is about. */
    id?: string
    /** The fingerprint of the viewer to admit or deny. */
    viewer?: string
    /** The stamp of the companion view that the page already has. */
    known?: string
    language?: string
    /** The session that the tab shows, while the tab is visible. */
    shown?: string
    /** Whether the share dialog is open. */
    isSharing?: boolean
    /** Whether some of our page code cannot work in this harness. */
    missing?: boolean
  }

  interface Status {
    /** Whether the web host has answered at least once. */
    isConnected?: boolean
    board: FileContent<Python.CompanionView>
    health: FileContent<Python.Health>
    shares: Python.ShareSummary[]
    /** The sessions that were used without a check for newer turns. */
    unchecked: string[]
  }

  /** A response leaves `board` out if the page already has the current one. */
  type Response = Omit<Status, 'board'> & Partial<Pick<Status, 'board'>> & { result?: Result; returnedPrompts?: string }

  /** The error of a command. `no-program` means that the command could not be run. */
  type CommandError = Python.Diagnostic | { code: 'no-program'; message?: undefined; remedy?: undefined }

  /**
   * The parts of the commands' `--json` output that the page uses.
   * The commands build these objects as dicts, so the keys here and in `ListedShare` are not checked against Python.
   */
  interface Result {
    error?: CommandError
    /** From `logs SESSION`. */
    records?: Python.Transfer[]
    /** From `resolve`. */
    kept?: Python.KeptSession[]
    /** From `show`. */
    items?: Python.Item[]
    /** From `share list`. */
    shares?: ListedShare[]
    /** From `share approve`, `share deny` and `share stop`: whether the relay has been told. */
    published?: boolean
    /** From the action `rules`. */
    folder?: string
  }

  interface ListedShare {
    id: string
    session: string
    state: string
    link: string
  }
}
