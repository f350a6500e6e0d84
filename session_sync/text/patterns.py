"""Defines patterns for running text, which rendering and searching share."""

import re

CJK = "\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\uac00-\ud7af\U00020000-\U0003ffff"
"""The ranges of Chinese, Japanese and Korean letters and punctuation, for use in a character class."""

_ASCII_PART = r"[-A-Za-z0-9._~:/?#@!$&'+,;=%]"
WEB_ADDRESS = re.compile(
    # Other letters belong to an address only where a part of it begins. Elsewhere the sentence goes on with them.
    rf"https?://(?:{_ASCII_PART}|\({_ASCII_PART}*+\)|(?<=[/=#])\w++){{1,2000}}(?<![.:?!',;])"
)
