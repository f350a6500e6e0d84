// Registers our part of the harness's page: menu entries, marks, a banner, a page in the settings, and dialogs.
//
// The harness serves a plugin's page code as one script. setup.py therefore joins the files of this folder into
// client.js, inside one function and with this file last. The files share their top-level names and import nothing.
// The top level of the other files may only declare things, so that their order does not matter.

const NAMESPACE = 'session-sync'

/**
 * @typedef {object} SlotEntry
 * @property {string} slot The harness's name for the place in the page.
 * @property {(props: never) => import('react').ReactNode} component
 * @property {(keyof HarnessPage.Components)[]} needs The harness's components without which ours is left out.
 * @property {string} [id]
 */

/**
 * Return our components, each with the slot in which the harness shows it.
 * @returns {SlotEntry[]}
 */
function slotEntries() {
  /** @type {SlotEntry} */
  const menu = ui.MenuItemButton
    ? { slot: 'sidebar.workspaces.session.menu.item', component: SidebarMenuItems, needs: [] }
    : { slot: 'conversation.session.header.actions', component: HeaderMenu, needs: ['Menu', 'Button'] }
  return [
    menu,
    { slot: 'sidebar.session.row.leading', component: SessionMark, needs: [] },
    { slot: 'sidebar.session.row.hover', component: SessionHoverLine, needs: [] },
    { slot: 'sidebar.footer.action', component: StatusDot, needs: [] },
    { slot: 'settings.section', component: SettingsPage, needs: ['Button'], id: SETTINGS_SECTION_ID },
    { slot: 'conversation.input.dock', component: Banner, needs: ['Button'] },
    { slot: 'conversation.input.dock', component: TypingWatcher, needs: [] },
    { slot: 'conversation.input.dock', component: BrokenStreamWatcher, needs: [] },
    { slot: 'conversation.input.dock', component: ShownSessionWatcher, needs: [] },
    { slot: 'shell.overlay', component: OwnSettingsDialog, needs: ['Button', 'Modal'] },
    { slot: 'shell.overlay', component: OpenDialogs, needs: ['Button', 'Modal'] },
    { slot: 'shell.overlay', component: UrgentNotice, needs: ['Button', 'Modal'] },
    { slot: 'shell.overlay', component: OutcomeToast, needs: ['Toast'] },
  ]
}

/**
 * Register our texts and components with the harness, and start to poll the web host.
 * @param {HarnessPage.Context} context
 */
function startPage(context) {
  setHarnessContext(context)
  updateState({ dismissed: loadDismissed() })
  harness.effect(() => harness.locale.register(NAMESPACE, WORDS))
  harness.effect(addStyles)
  harness.effect(watchUserPresence)
  for (const { slot, component, needs, id = `${NAMESPACE}-${component.name}` } of slotEntries()) {
    if (needs.every((name) => ui[name])) {
      const options = { name: slot, id, order: 500, locale: NAMESPACE, label: () => translate('Sync') }
      harness.slots.inject(slot, () => harness.slots.register(options, component))
    } else {
      notifyHost({ missing: true })
    }
  }
}

/** Tell the web host, for `doctor`, that our page code has failed. This works without anything from the harness. */
function reportPageFailure() {
  /** @type {Route.Request} */
  const request = { missing: true }
  fetch(ROUTE, { method: 'POST', body: JSON.stringify(request) }).catch(() => {})
}

/**
 * Return our plugin, or one that does nothing if the harness lacks a library.
 * No error may get out of this function or of `apply`, because the harness would replace the whole page with it.
 * @param {HarnessPage.LibraryLoader} loadLibrary
 * @returns {HarnessPage.Plugin}
 */
function createPlugin(loadLibrary) {
  try {
    loadLibraries(loadLibrary)
  } catch {
    reportPageFailure()
    return { apply() {} }
  }
  return {
    inject: ['slots', 'locale'],
    apply: (context) => {
      try {
        startPage(context)
      } catch {
        reportPageFailure()
      }
    },
  }
}

// The id must be the name in package.json.
window.__ModuleLoader__.load({ id: 'session-sync-companion', factory: createPlugin })
