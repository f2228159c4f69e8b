"""The order in which R sorts text: the root collation of ICU, which English locales use."""

import unicodedata

_SYMBOLS = "\t\n _-–—,;:!?.'’\"()[]{}@*/\\&#%`^°+±<=>|~−≤≥$€"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304"
# Letters that Unicode does not decompose, but that sort with their base letters.
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe"})


def get_collation_key(label: object) -> tuple[list[int], list[int], str, str]:
    """Compare by base characters (symbols, then digits, then letters), then by accents, then lower case first."""
    text = str(label)
    if text.isascii() and text.isalnum():
        return list(text.lower().encode()), [-1] * len(text), text.swapcase(), text
    base_weights: list[int] = []
    accent_weights: list[int] = []
    for character in unicodedata.normalize("NFKD", text.casefold()):
        if unicodedata.combining(character):
            accent_weights.append(_ACCENTS.index(character) if character in _ACCENTS else ord(character))
            continue
        for base in character.translate(_BASE_LETTERS):
            base_weights.append(_SYMBOLS.index(base) - len(_SYMBOLS) if base in _SYMBOLS else ord(base))
            accent_weights += [-1] if base == character else [-1, _ACCENTS.index("\u0338")]
    return base_weights, accent_weights, text.swapcase(), text
