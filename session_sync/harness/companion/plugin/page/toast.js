// The short message that reports the outcome of an action, and then goes away by itself.

/** @param {(t: Translate) => string} wordToast Returns the toast's text. It is called when the toast is drawn. */
function showToast(wordToast) {
  updateState({ toast: wordToast })
}

/** @param {HarnessPage.Props} props */
function OutcomeToast({ t }) {
  const { toast } = usePageState()
  if (!toast) return null
  const onDone = () => updateState({ toast: undefined })
  const text = toast(t)
  return h(ui.Toast, { key: text, text, onDone })
}
