// What the page and the web host send each other through route.mjs.
// After an upgrade, a tab and its web host may run different releases of the companion, so these names must stay.
// The `Python` namespace is generated from the msgspec structs by contrib/generate_types.py.

/** The content of a JSON file of session-sync's, with its file stamp. It is empty if the file cannot be read. */
type FileContent<Content> = Partial<Content> & { stamp?: string }

/** What a person can be shown. The web host has it as Python wrote it, and the page gets it as words. */
type UnwordedText = string | Python.Message | Python.Joined | Python.Command

/** A value as the page gets it: each text in it is a string, and each action is a signed token. */
type Worded<Value> = Value extends { text_type: string } | { commands: unknown }
  ? string
  : { [Key in keyof Value]: Worded<Value[Key]> }

declare namespace Route {
  interface Request {
    /** The token of a button's action. A request without it only asks for the status. */
    action?: string
    /** What the action takes from the user. */
    value?: string
    /** Whether the action only fetches a dialog, and so cannot change the status. */
    isRefresh?: boolean
    /** What the user has just done. */
    act?: 'focus' | 'typing'
    /** The session in which the user is typing. */
    id?: string
    /** The stamp of the model that the page already has. */
    known?: string
    language?: string
    isVisible?: boolean
    /** Whether the user has used the tab a moment ago. */
    isUsed?: boolean
    /** The session that the tab shows, while the tab is visible. */
    shown?: string
    /** Whether a dialog is open that shows join requests. */
    isSharing?: boolean
    /** Whether some of our page code cannot work in this harness. */
    missing?: boolean
  }

  interface Status {
    stamp: string
    /** This is null if session-sync could not be run. A response leaves it out if the page has the current one. */
    model?: Python.PageModel | null
    lastSuccess: string
    /** The selected sessions that are at work here. */
    working: string[]
    /** The selected sessions that have changed since the model was built, or whose sync is running. */
    sending: string[]
    /** The sessions that were used without a check for newer turns. */
    unchecked: string[]
  }

  type Response = Status & { outcome?: Python.Outcome; returnedPrompts?: string }
}
