// The parts of the harness's browser interface that our page code uses. They are written by hand from its source.

interface Window {
  __ModuleLoader__: {
    load(module: { id: string; factory: (loadLibrary: HarnessPage.LibraryLoader) => HarnessPage.Plugin }): void
  }
}

declare namespace HarnessPage {
  interface Libraries {
    react: typeof React
    '@deepseek-ai/dsh-client-ui-primitives': Components
  }

  type LibraryLoader = <Name extends keyof Libraries>(name: Name) => Libraries[Name]

  interface Plugin {
    inject?: string[]
    apply(context: Context): void
  }

  interface Context {
    /** Run `setUp` now, and the function that it returns when the plugin is unloaded. */
    effect(setUp: () => () => void): void
    get(service: 'uiWorkspace'): { openSession(id: string): void } | undefined
    locale: {
      bind(namespace: string): Translate
      getLocale(): { active: string }
      register(namespace: string, texts: Record<'en' | 'zh', Record<string, string>>): () => void
    }
    slots: {
      entries?(slot: string): { options: { id?: string }; store?: { create(): { actions?: SettingsActions } } }[]
      inject(slot: string, register: () => () => void): void
      register(
        options: { name: string; id: string; order: number; locale: string; label(): string },
        component: (props: never) => React.ReactNode,
      ): () => void
    }
  }

  interface SettingsActions {
    close(): void
    openSection?(id: string): void
  }

  /** A release of the harness may lack any of these, so main.js looks before it registers a component of ours. */
  interface Components {
    Button: React.ComponentType<
      React.AriaAttributes & {
        size: 'sm'
        variant: 'ghost' | 'outline' | 'primary'
        icon?: React.ReactNode
        disabled?: boolean
        onClick(): void
      }
    >
    Menu: React.ComponentType<{
      open: boolean
      anchor: React.ReactNode
      items: { id: string; label: string }[]
      portal: boolean
      onSelect(id: string): void
      onClose(): void
    }>
    MenuItemButton: React.ComponentType<{ icon: React.ReactNode; separatorBefore: boolean; onSelect(): void }>
    Modal: React.ComponentType<{ open: boolean; title: string; closeLabel: string; className: string; footer?: React.ReactNode; onClose(): void }>
    Toast: React.ComponentType<{ text: string; holdMs: number; onDone(): void }>
    Input?: React.ComponentType<React.InputHTMLAttributes<HTMLInputElement>>
    Switch?: React.ComponentType<{ checked: boolean; label: string; onChange(): void }>
    [icon: `Icon${string}`]: React.ComponentType<{ size: number }> | undefined
  }

  /** The props that a component gets in any slot. */
  interface Props {
    t: Translate
  }

  interface FooterProps extends Props {
    /** Whether the sidebar is unfolded. */
    wide: boolean
  }

  interface SessionProps extends Props {
    sessionId: string
  }

  interface MenuItemProps extends SessionProps {
    useMenuOpenState(): [boolean, (isOpen: boolean) => void]
  }

  interface InputDockProps extends SessionProps {
    useInput<Value>(select: (input: { draft: string }) => Value): Value
    inputActions: { setDraft(text: string): void }
    useSession<Value>(select: (session: { openState: string; blank?: boolean }) => Value): Value
  }
}

/** The page's texts in each language, by their English. setup.py takes them from the message catalogue. */
declare const WORDS: Record<'en' | 'zh', Record<string, string>>

/** The harness's translator. It fills in each {field}. The text must be a literal, so that it can be extracted. */
type Translate = (english: string, facts?: object) => string

/** The content of style.css. */
declare const STYLES: string
