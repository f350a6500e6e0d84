// The parts of the harness's plugin interface that the companion and the guard use. They are written by hand from its
// source. An optional member is one that some supported release lacks.

declare namespace Harness {
  /** A plugin's access to the harness. A service is a property only after `inject` has asked for it. */
  interface Context extends Services {
    /** The URL of the profile's folder. */
    baseUrl: string
    logger?: { warn?(message: string): void }
    /** Return a service without waiting for it. Every profile that can open a session has `agents`. */
    get(name: 'agents'): Services['agents']
    get<Name extends keyof Services>(name: Name): Services[Name] | undefined
    /** Call `setUp` as soon as all the services exist, which may be never. */
    inject(services: (keyof Services)[], setUp: (ctx: Context) => void): void
    provide(name: string, service: object): void
    /** Run `setUp` now, and the function that it returns when the plugin is unloaded. */
    effect(setUp: () => () => void): void
    on<Name extends keyof Events>(name: Name, listener: Events[Name], options?: { prepend: boolean }): void
    emit(name: 'api-session/added', row: SidebarRow): void
    waterfall(
      name: 'workspace/session-activity',
      query: { sessionId: string },
      fallback: () => Promise<unknown[]>,
    ): Promise<unknown[]>

    // The harness does not offer the remaining members to plugins.
    fiber: { entry: { parent: { tree: { import<Name extends keyof Packages>(name: Name): Promise<Packages[Name]> } } } }
    registry: { values(): Iterable<{ fibers: Iterable<{ _disposables: Iterable<Disposer> }> }> }
  }

  interface Services {
    agents: {
      get(sessionId: string): Agent | undefined
      list(): Agent[]
      create(...args: unknown[]): Promise<AgentHandle>
      resume(options: { resumeSessionId: string; parentAgent?: Agent }, ...args: unknown[]): Promise<AgentHandle>
    }
    connection: {
      fetch: {
        register(route: {
          path: string
          methods: string[]
          requestBody: string
          fetch(request: Request): Promise<Response>
        }): void
      }
    }
    jobs: { list(owner: Agent | string): { ownerSession?: string; owner?: string; status: string }[] }
    loader: { await(): Promise<void> }
    sessionController: {
      follow(request: { address: { sessionId: string } }, signal: AbortSignal): AsyncIterable<unknown>
      list(query: object, signal: AbortSignal): Promise<{ items: SidebarRow[] }>
    }
    sessionPersistence: { open(sessionId: string, mode: 'read'): Promise<OpenLog> }
    sessionProjectionCache: ProjectionCache
    sessions: { get(id: string): Session | undefined; flush(session: Session): Promise<unknown> }
    /** A guard refuses a call by returning the reason. */
    tools: { guard(guard: (call: ToolCall) => string | undefined): void }
    /** The harness does not offer these two members to plugins. */
    typertGateway: {
      dispatchRpc(endpoint: string, payload: { args?: CallArguments } | undefined, ...args: unknown[]): Promise<unknown>
      pendingRemoteEvents?: Map<string, { frame: { agentId: string } }>
    }
    workingDirectory: { get(session: Session): string }
    workspaceRegistry: WorkspaceRegistry
  }

  interface Events {
    'agent/disposed'(event: { agent: Agent }): void
    'agent/pre-step'(step: unknown, next: () => Promise<ListenerResult>): Promise<ListenerResult>
    'api-session/removed'(sessionId: string): void
    'domain/changed'(change: { domain: string; table: string }): void
    'session/event'(session: Session, event: SessionEvent): void
    'tools/post-execute'(
      call: ToolCall,
      result: { isError: boolean; value: unknown },
      next: () => Promise<ListenerResult>,
    ): Promise<ListenerResult>
  }

  interface Packages {
    '@deepseek-ai/dsh-llm': { APP_IDENTITY?: { version: string } }
    '@deepseek-ai/dsh-session': { SESSION_FORMAT_VERSION: number; KNOWN_SESSION_EVENT_TYPES: Iterable<string> }
  }

  interface Session {
    id: string
    header: { cwd: string; origin?: string; parentSession?: string }
  }

  /** An agent runs one open session, and has that session's id. */
  interface Agent {
    id: string
    status: string
    session: Session
    inbox: { nextTurn: QueuedMessage[]; nextStep: QueuedMessage[] }
  }

  interface QueuedMessage {
    source: { kind: string }
    content: { text?: string }[]
  }

  interface SessionEvent {
    type: string
    seq: number
    data: { id?: string; name?: string }
    sourceEventSeqs?: number[]
  }

  /** The arguments of the page's calls that say which session a call is for. */
  interface CallArguments {
    /** A slash command, as it was typed. */
    line?: string
    agentId?: string
    request?: { sessionId?: string; parentSessionId?: string; action?: { kind: string } }
    eventId?: string
    outcome?: { kind: string }
  }

  interface AgentHandle {
    agent: Agent
    dispose(): Promise<void>
  }

  interface Disposer {
    (): Promise<void>
    [metadata: symbol]: { label: string } | undefined
  }

  interface OpenLog {
    header: Session['header']
    inheritedEventCount: number
    /** Return an object that holds the events or, in some releases, the list of events itself. */
    read(): Promise<{ events?: unknown[] }>
    close(): Promise<void>
  }

  interface ProjectionCache {
    table?: { delete(sessionId: string): Promise<unknown> }
    coldSnapshot(header: Session['header'], inheritedEventCount: number, events: object): unknown
    cachedSnapshot?(header: Session['header'], inheritedEventCount?: number): unknown
  }

  interface SidebarRow {
    sessionId: string
  }

  interface Workspace {
    path: string
    sessionIds: string[]
    attachSession(id: string): Promise<void>
    detachSession(id: string): Promise<void>
    insertSessionBefore(id: string, beforeId: string): Promise<void>
  }

  interface WorkspaceRegistry {
    archivedSessionIds: string[]
    pinnedSessionIds?: string[]
    list(): Workspace[]
    resolveByPath(folder: string): Promise<Workspace | undefined>
    create(folder: string, title: string): Promise<Workspace>
    archiveSession(id: string): Promise<void>
    unarchiveSession?(id: string): Promise<void>
    // Harness 0.1.5 lacks these two, and session-sync does not ask it to pin.
    pinSession(id: string): Promise<void>
    unpinSession(id: string): Promise<void>
    // These three are private, and are used only on harness 0.1.5.
    enqueueOperation(operation: () => Promise<void>): Promise<void>
    requireState(): { archivedSessionIds: string[] }
    setState(state: { archivedSessionIds: string[] }): Promise<void>
  }

  interface ToolCall {
    name: string
    arguments: Record<string, unknown>
    agent: Agent
  }

  type ListenerResult = { kind: 'reject' } | { kind: 'accept'; value: unknown }

  interface GlobValue {
    paths: string[]
  }

  interface GrepValue {
    matches: { path: string }[]
  }
}
