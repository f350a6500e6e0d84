// What the harness lends to our page code. These variables are set before any component renders.

/** @type {HarnessPage.Libraries['react']} */
let react
/** @type {typeof react.createElement} */
let h
/** @type {HarnessPage.Components} */
let ui
/** @type {HarnessPage.Context} */
let harness

/**
 * Load React and the harness's own components. This throws if the harness lacks either library.
 * @param {HarnessPage.LibraryLoader} loadLibrary The harness's `require`. Under that name, tsc would take this file
 *   for a module.
 */
function loadLibraries(loadLibrary) {
  react = loadLibrary('react')
  h = react.createElement
  ui = loadLibrary('@deepseek-ai/dsh-client-ui-primitives')
}

/** @param {HarnessPage.Context} context */
function setHarnessContext(context) {
  harness = context
}

/** Return the language that the page is shown in, such as `en` or `zh`. */
function activeLanguage() {
  return harness.locale.getLocale().active
}

/**
 * Return the CSS value of a colour of the harness's theme.
 * @param {string} name
 */
function themeColor(name) {
  return `var(--dsw-alias-${name})`
}

/**
 * Return one of our texts in the page's language, outside a component that has `t`.
 * @type {Translate}
 */
function translate(english, facts) {
  return harness.locale.bind(NAMESPACE)(english, facts)
}

/** Add our styles to the page. Return the function that removes them. */
function addStyles() {
  const style = Object.assign(document.createElement('style'), { textContent: STYLES })
  document.head.append(style)
  return () => style.remove()
}
