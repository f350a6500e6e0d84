// The short message that reports the outcome of an action, and then goes away by itself.

/**
 * @param {TextKey} key
 * @param {object} [values] The values of the text's placeholders.
 */
function showToast(key, values) {
  updateState({ toast: { key, values } })
}

/** @param {HarnessPage.Props} props */
function OutcomeToast({ t }) {
  const { toast } = usePageState()
  if (!toast) return null
  const onDone = () => updateState({ toast: undefined })
  return h(ui.Toast, { key: toast.key, text: t(toast.key, toast.values), onDone })
}
