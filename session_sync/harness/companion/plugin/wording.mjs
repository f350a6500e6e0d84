// Words session-sync's messages, which are ids and facts, in the page's language. It mirrors i18n/messages.py.
import { readFileSync } from 'node:fs'

const FULL_WIDTH_PUNCTUATION = /[。，：；？！）]$/

/** @typedef {Record<string, {en: string[]} & Partial<Record<string, string[]>>>} Templates */

/**
 * The templates of each message by id and language, once they have been read. A message with a plural has several.
 * @type {Templates | undefined}
 */
let templatesById

/**
 * Return the message with this English template, which must be a literal, so that it can be extracted.
 * @param {string} english
 * @param {Python.Message['facts']} [facts]
 * @returns {Python.Message}
 */
export function tr(english, facts) {
  const [id = ''] = Object.entries(templatesById ?? readTemplates()).find(([, { en }]) => en[0] === english) ?? []
  return { text_type: 'message', id, facts }
}

/**
 * Return the words of a text in a language such as `en` or `zh`.
 * @param {UnwordedText | number} text
 * @param {string} language
 * @returns {string}
 */
export function inLanguage(text, language) {
  if (typeof text !== 'object') return String(text)
  if (text.text_type === 'command') return text.line
  return text.text_type === 'joined' ? wordJoined(text, language) : wordMessage(text, language)
}

/**
 * Return a value as JSON, with words in the place of every text in it.
 * Each object that has a remedy also gets `commands`, the commands in that remedy, for the page's buttons.
 * @param {unknown} value
 * @param {string} language
 */
export function toWordedJson(value, language) {
  return JSON.stringify(value, (_, part) => {
    if (part?.text_type) return inLanguage(part, language)
    return part?.remedy ? { ...part, commands: commandsIn(part.remedy) } : part
  })
}

/**
 * @param {UnwordedText | number | undefined} text
 * @returns {Pick<Python.Command, 'line' | 'arguments'>[]}
 */
function commandsIn(text) {
  if (typeof text !== 'object') return []
  if (text.text_type === 'command') return [{ line: text.line, arguments: text.arguments }]
  return (text.text_type === 'joined' ? text.parts : Object.values(text.facts ?? {})).flatMap(commandsIn)
}

/**
 * @param {Python.Message} message
 * @param {string} language
 * @returns {string}
 */
function wordMessage({ id, facts = {} }, language) {
  const templates = templatesOf(id) ?? templatesOf(unknownMessage().id)
  const forms = templates?.[language] ?? templates?.en ?? [id]
  const template = forms[facts.count === 1 ? 0 : forms.length - 1]
  return template.replace(/\{(\w+)\}/g, (_, field) => inLanguage(facts[field] ?? '', language))
}

/**
 * @param {Python.Joined} text
 * @param {string} language
 */
function wordJoined(text, language) {
  const separator = inLanguage(text.separator, language)
  const [first = '', ...others] = text.parts.map((part) => inLanguage(part, language))
  let words = first
  for (const part of others) {
    // Chinese punctuation includes its own spacing, so no space follows it.
    words += separator === ' ' && FULL_WIDTH_PUNCTUATION.test(words) ? part : separator + part
  }
  return words
}

function unknownMessage() {
  return tr('(Another release of session-sync recorded this. Sync again to see it.)')
}

/**
 * Return a message's templates. An unknown id has the file read again, because an upgrade may have replaced it.
 * @param {string} id
 */
function templatesOf(id) {
  return templatesById?.[id] ?? readTemplates()[id]
}

function readTemplates() {
  /** @type {Templates} */
  const templates = JSON.parse(readFileSync(new URL('templates.json', import.meta.url), 'utf8'))
  templatesById = templates
  return templates
}
