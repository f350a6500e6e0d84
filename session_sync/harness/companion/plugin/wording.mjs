// Words session-sync's messages, which are ids and facts, in the page's language. It mirrors i18n/messages.py.
import { readFileSync } from 'node:fs'

const FULL_WIDTH_PUNCTUATION = /[。，：；？！）]$/
// This matches a space that touches Chinese punctuation or parts two Chinese characters, as in i18n/spacing.py.
const NEEDLESS_SPACE =
  /(?<=[。，、：；？！（）“”]) (?!\s)|(?<!\s) (?=[。，、：；？！（）“”])|(?<=[\u3400-\u9fff]) (?=[\u3400-\u9fff])/g

/** @typedef {{words: string, isFromTemplate?: boolean}} Piece */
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
  const pieces = piecesOf(text, language)
  const words = pieces.map((piece) => piece.words).join('')
  if (language !== 'zh') return words
  // Titles, paths and commands stay as they are, and count as Latin words.
  const masked = pieces.map((piece) => (piece.isFromTemplate ? piece.words : 'x'.repeat(piece.words.length))).join('')
  const needless = new Set(Array.from(masked.matchAll(NEEDLESS_SPACE), (match) => match.index))
  return words.replace(/ /g, (space, index) => (needless.has(index) ? '' : space))
}

/**
 * Return the words of a part of session-sync's JSON if it is a text, and any other part as it is.
 * @param {unknown} part
 * @param {string} language
 */
export function worded(part, language) {
  const isText = part instanceof Object && 'text_type' in part
  return isText ? inLanguage(/** @type {UnwordedText} */ (part), language) : part
}

/**
 * @param {UnwordedText | number} text
 * @param {string} language
 * @returns {Piece[]}
 */
function piecesOf(text, language) {
  if (typeof text !== 'object') return [{ words: String(text) }]
  if (text.text_type === 'command') return [{ words: text.line }]
  return text.text_type === 'joined' ? piecesOfJoined(text, language) : piecesOfMessage(text, language)
}

/**
 * @param {Python.Message} message
 * @param {string} language
 * @returns {Piece[]}
 */
function piecesOfMessage({ id, facts = {} }, language) {
  const templates = templatesOf(id) ?? templatesOf(unknownMessage().id)
  const forms = templates?.[language] ?? templates?.en ?? [id]
  const template = forms[facts.count === 1 ? 0 : forms.length - 1]
  // After the split, every second part is the name of a field.
  return template
    .split(/\{(\w+)\}/)
    .flatMap((part, index) =>
      index % 2 ? piecesOf(facts[part] ?? '', language) : [{ words: part, isFromTemplate: true }],
    )
}

/**
 * @param {Python.Joined} text
 * @param {string} language
 */
function piecesOfJoined({ separator, parts }, language) {
  /** @type {Piece[]} */
  const pieces = []
  for (const [index, part] of parts.entries()) {
    const lastWords = pieces.filter((piece) => piece.words).pop()?.words ?? ''
    // Chinese punctuation includes its own spacing, so no space follows it.
    const isSpaced = separator === ' ' && FULL_WIDTH_PUNCTUATION.test(lastWords)
    if (index && !isSpaced) pieces.push(...piecesOf(separator, language))
    pieces.push(...piecesOf(part, language))
  }
  return pieces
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
