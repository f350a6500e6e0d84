// The short message that reports the outcome of an action, and then goes away by itself.

const TOAST_MS_PER_CHARACTER = 45
const SHORTEST_TOAST_MS = 3000

/** @param {string} text */
function showToast(text) {
  updateState({ toast: text.replaceAll('`', '') })
}

function OutcomeToast() {
  const { toast } = usePageState()
  if (!toast) return null
  const holdMs = Math.max(SHORTEST_TOAST_MS, toast.length * TOAST_MS_PER_CHARACTER)
  return h(ui.Toast, { key: toast, text: toast, holdMs, onDone: () => updateState({ toast: undefined }) })
}
